"""One figure of all stages: their rewards, and the three monitors."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from toolrail.files import Json, write_atomically
from toolrail.tune.training.monitors import MONITORS
from toolrail.tune.training.settings import STAGES, StageName

Histories = Mapping[StageName, Sequence[Json]]
_COLOURS = dict(zip(STAGES, ["#555555", "#0072b2", "#d55e00", "#009e73", "#999999"], strict=True))
_AMOUNTS = {"loss": "Supervised loss", "reward": "Mean reward"}
_SHARES = {
    "equal_groups": "Groups that teach nothing\nall their rewards are equal",
    **{monitor.key: f"{monitor.title}\nrollouts that {monitor.meaning}" for monitor in MONITORS},
}


def plot(histories: Histories, path: Path) -> None:
    figure = Figure(figsize=(13, 7))
    margins = {"left": 0.05, "right": 0.98, "bottom": 0.08, "top": 0.92, "hspace": 0.45}
    panels = figure.subplots(2, 3, gridspec_kw=margins).flat
    for axes, (key, title) in zip(panels, (_AMOUNTS | _SHARES).items(), strict=True):
        axes.set_title(title, fontsize=10, loc="left", y=1)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        if key in _SHARES:
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        _draw(axes, histories, key)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    write_atomically(path, image.getvalue())


def _draw(axes: Axes, histories: Histories, key: str) -> None:
    for stage, history in histories.items():
        if points := [(entry["step"], entry[key]) for entry in history if key in entry]:
            steps, values = zip(*points, strict=True)
            reach = len(values) // 10
            smooth = [fmean(values[max(n - reach, 0) : n + reach + 1]) for n in range(len(values))]
            axes.plot(steps, values, ".", color=_COLOURS[stage], alpha=0.35, markersize=4)
            axes.plot(steps, smooth, color=_COLOURS[stage], label=stage)
    if axes.lines:
        axes.legend(frameon=False, fontsize=9)
    else:
        axes.text(0.5, 0.5, "nothing measured", ha="center", transform=axes.transAxes)
