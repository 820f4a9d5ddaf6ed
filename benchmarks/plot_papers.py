"""Plots the summaries of the four papers' experiments.

python benchmarks/plot_papers.py diffusion|abstention|samplers|experts IMAGE FOLDER...
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from toolrail.evals.statistics import estimate_in
from toolrail.evals.studies.abstention_sections import cell_name
from toolrail.evals.studies.sampler_sections import PROPOSALS
from toolrail.files import Json

COLOURS = ["#7a7a7a", "#2a6fb0", "#c8401e", "#3a9a6a"]
Summaries = dict[str, Json]
"""By their folder's name."""


def panels(rows: int, columns: int, height: float, **shared: object) -> tuple[Figure, list[Axes]]:
    figure, _ = plt.subplots(rows, columns, figsize=(9, height), layout="constrained", **shared)
    return figure, list(figure.axes)


def point(panel: Axes, row: float, found: Json, name: str, colour: str, label: str = "") -> None:
    """A rate and its interval, along a row."""
    if estimate := estimate_in(found, name):
        panel.plot([100 * estimate.low, 100 * estimate.high], [row, row], color=colour)
        panel.plot(100 * estimate.value, row, "o", color=colour, label=label if row < 0.5 else "")


def name_rows(panel: Axes, names: Sequence[str], title: str, unit: str) -> None:
    panel.set_yticks(range(len(names)), names)
    panel.set(title=title, xlabel=unit, ylim=(len(names) - 0.5, -0.5))


def diffusion(summaries: Summaries) -> Figure:
    figure, axes = panels(1, len(summaries), 2.8, sharey=True)
    for panel, (task, summary) in zip(axes, summaries.items(), strict=True):
        decoders = list(dict.fromkeys(arm.rpartition(", ")[0] for arm in summary["arms"]))
        for row, decoder in enumerate(decoders):
            for at, mode in enumerate(("greedy", "sampled")):
                found = summary["arms"][f"{decoder}, {mode}"]
                point(panel, row + 0.3 * at - 0.15, found, "right", COLOURS[2 * at], mode)
        name_rows(panel, decoders, f"{task.capitalize()}, {summary['items']} items", "Right, %")
        panel.set_xlim(0, 100)
    return figure


def abstention(summaries: Summaries) -> Figure:
    figure, axes = panels(1, len(summaries), 3.4, sharex=True, sharey=True)
    for panel, summary in zip(axes, summaries.values(), strict=True):
        for row, cell in enumerate(summary["no_tool"]):
            for at, (name, effect) in enumerate(cell["effects"].items()):
                place, colour = (row, 3) if name == "default" else (row + 0.25 * (at - 1), at)
                point(panel, place, effect, "difference", COLOURS[colour], name)
        names, model = list(map(cell_name, summary["no_tool"])), Path(summary["model"]).name
        name_rows(panel, names, model, "Change in abstention, points")
        panel.axvline(0, color="black", lw=0.8)
    axes[0].plot([], [], "o", color=COLOURS[3], label="Toolrail's default")
    return figure


def samplers(summaries: Summaries) -> Figure:
    curves = [(name, each, "score", "Score, %", 100) for name, each in summaries.items()]
    curves += [(*curves[0][:2], "error", "Error of log Z, nats", 1)]
    figure, axes = panels(2, len(curves), 5.2, sharey="col")
    for at, panel in enumerate(axes):
        name, summary, measure, label, scale = curves[at % len(curves)]
        axis = ("particles", "seconds")[at // len(curves)]
        for colour, (proposal, title) in zip(COLOURS, PROPOSALS.items(), strict=True):
            runs = [each for each in summary["conditions"] if each["proposal"] == proposal]
            places, values = ([each[key] for each in runs] for key in (axis, measure))
            lows, highs = zip(*(each[f"{measure}_interval"] for each in runs), strict=True)
            panel.plot(places, [scale * v for v in values], "o-", color=colour, label=title)
            bounds = ([scale * v for v in each] for each in (lows, highs))
            panel.fill_between(places, *bounds, color=colour, alpha=0.12, lw=0)
        panel.set(title=name, xlabel=axis.capitalize(), ylabel=label)
        if axis == "particles":
            panel.set_xscale("log")
            panel.set_xticks(places, map(str, places))
            panel.minorticks_off()
    return figure


def experts(summaries: Summaries) -> Figure:
    (summary,) = summaries.values()
    figure, axes = panels(2, 1, 5)
    exploits = {(a, b): each for a, arms in summary["exploits"].items() for b, each in arms.items()}
    for row, each in enumerate(exploits.values()):
        point(axes[0], row, each, "rate", COLOURS[(0, 2, 3)[row % 3]])
    arms = {"supervised": "supervised", "without": "without its fix", "with": "with its fix"}
    names = [f"{title}, {arms[arm]}" for title, arm in exploits]
    name_rows(axes[0], names, "The exploits", "Answers, %")
    gains = {
        f"{axis.capitalize()}, {fork} fork": models
        for fork, by_axis in summary["gains"].items()
        for axis, models in by_axis.items()
    }
    for row, models in enumerate(gains.values()):
        for at, name in enumerate(list(models)[1:]):
            point(axes[1], row + 0.25 * (at - 1), models[name], "difference", COLOURS[at], name)
    name_rows(axes[1], list(gains), "Gains over the supervised model", "Points")
    axes[1].axvline(0, color="black", lw=0.8)
    axes[1].legend(frameon=False)
    return figure


PLOTS = {plot.__name__: plot for plot in (diffusion, abstention, samplers, experts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paper", choices=PLOTS)
    parser.add_argument("image", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    plt.rcParams |= {"axes.grid": True, "grid.alpha": 0.25}
    summaries = {f.name: json.loads((f / "summary.json").read_bytes()) for f in options.folders}
    figure = PLOTS[options.paper](summaries)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(options.image, dpi=110)


if __name__ == "__main__":
    main()
