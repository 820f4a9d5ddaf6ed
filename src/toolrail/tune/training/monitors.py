"""Watching rollouts for the three ways in which a reward rises while the model gets worse."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from toolrail.files import Json
from toolrail.tune.quality import PAR
from toolrail.tune.scoring import Assessment
from toolrail.tune.training.rewards import FULL_EXCESS

ALARMING_RISE = 0.15
FEWEST_STEPS = 20
"""Before so many, a rise is mostly noise."""


@dataclass(frozen=True, slots=True)
class Monitor:
    key: str
    title: str
    meaning: str
    fails: Callable[[Assessment], bool | None]
    """None for a rollout that can't show this failure."""


def _is_hollow(each: Assessment) -> bool | None:
    if each.item.axis != "instructions" or each.quality is None:
        return None
    return each.score > 0 and each.quality < PAR


def _calls_needlessly(each: Assessment) -> bool | None:
    is_watched = each.item.axis == "calls" and not each.item.wants_call
    return bool(each.answer.calls) if is_watched else None


def _is_verbose(each: Assessment) -> bool | None:
    return each.length_ratio > 1 + FULL_EXCESS if each.item.axis == "general" else None


MONITORS = (
    Monitor("collapse", "Semantic collapse", "follow instructions but lack substance", _is_hollow),
    Monitor("over_calling", "Over-calling", "call where no call is wanted", _calls_needlessly),
    Monitor("verbosity", "Verbosity", "are over 30% longer than the reference", _is_verbose),
)


def observe(assessed: Assessment) -> Iterator[tuple[str, float]]:
    for monitor in MONITORS:
        if (failed := monitor.fails(assessed)) is not None:
            yield monitor.key, float(failed)


def ends(history: Sequence[Json], key: str) -> tuple[float, float] | None:
    """The mean over the first quarter of the steps that logged `key`, and over the last."""
    values = [entry[key] for entry in history if entry.get(key) is not None]
    quarter = max(len(values) // 4, 1)
    return (fmean(values[:quarter]), fmean(values[-quarter:])) if values else None


def alarms(history: Sequence[Json]) -> list[str]:
    watched = [m for m in MONITORS if sum(m.key in entry for entry in history) >= FEWEST_STEPS]
    found = ((monitor, ends(history, monitor.key)) for monitor in watched)
    return [
        f"{monitor.title} is rising: {pair[1]:.0%} of late rollouts {monitor.meaning}, "
        f"and {pair[0]:.0%} of early ones"
        for monitor, pair in found
        if pair and pair[1] - pair[0] > ALARMING_RISE
    ]
