"""Estimates with 95% intervals: Wilson's for a rate, otherwise a seeded bootstrap over items."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolrail.files import Json

Z = 1.959963984540054
RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2_000_000

Means = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float

    def map(self, increasing: Callable[[float], float]) -> Estimate:
        return Estimate(increasing(self.value), increasing(self.low), increasing(self.high))


def fields(**estimates: Estimate | None) -> Json:
    """As summaries hold them: `name`, and `name_interval`. Both are null if nothing was counted."""
    found: Json = {}
    for name, each in estimates.items():
        found[name] = each and each.value
        found[f"{name}_interval"] = each and [each.low, each.high]
    return found


def estimate_in(summary: Json, name: str) -> Estimate | None:
    """The reverse of `fields`."""
    value = summary.get(name)
    return None if value is None else Estimate(value, *summary[f"{name}_interval"])


def rate(outcomes: Iterable[bool]) -> Estimate | None:
    listed = list(outcomes)
    return wilson(sum(listed), len(listed))


def wilson(successes: float, total: int) -> Estimate | None:
    if not total:
        return None
    share, spread = successes / total, Z * Z / total
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    low, high = (0.0 if share == 0 else centre - half), (1.0 if share == 1 else centre + half)
    return Estimate(share, low, high)


def bootstrap(items: ArrayLike, statistic: Callable[..., Means]) -> Estimate | None:
    """Each item is a row, resampled whole. `statistic` takes the mean of each column."""
    table = np.asarray(items, dtype=np.float64)
    if not len(table):
        return None
    # Drawing counts of the distinct rows is the same, and its cost doesn't grow with the items.
    rows, counts = np.unique(table.reshape(len(table), -1), axis=0, return_counts=True)
    random, batch = np.random.default_rng(0), max(_DRAWS_AT_ONCE // len(rows), 1)
    sizes = [min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch)]
    sums = [random.multinomial(len(table), counts / len(table), size) @ rows for size in sizes]
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*(counts @ rows / len(table))))
        values = statistic(*(np.concatenate(sums).T / len(table)))
    if not math.isfinite(value):
        return None
    low, high = np.percentile(values[np.isfinite(values)], [2.5, 97.5])
    return Estimate(value, float(low), float(high))


def mean(values: ArrayLike) -> Estimate | None:
    """Given each item's difference between two conditions, this is the paired comparison."""
    return bootstrap(values, lambda average: average)


def mcnemar(gains: int, losses: int) -> float:
    """The exact two-sided p-value, from the items that went up and those that went down."""
    changed = gains + losses
    tail = sum(math.comb(changed, k) for k in range(min(gains, losses) + 1))
    return min(2 * tail / (1 << changed), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, adjusted for being looked at together."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(highest, 1.0)
    return adjusted


def paired(before: Mapping[str, float], after: Mapping[str, float]) -> Json:
    """The change in the items' scores, each already averaged over its seeds."""
    changes = [round(after[item] - before[item], 12) for item in before]
    gains, losses = sum(each > 0 for each in changes), sum(each < 0 for each in changes)
    counts = {"items": len(changes), "gains": gains, "losses": losses}
    # Where nothing changed the bootstrap has no width, and only `changed` bounds the effect.
    estimates = fields(difference=mean(changes), changed=wilson(gains + losses, len(changes)))
    return {**estimates, **counts, "p_value": mcnemar(gains, losses)}


def adjust(comparisons: Sequence[Json]) -> None:
    """Add Holm's p-value to each result of `paired` in one family."""
    for each, p_value in zip(comparisons, holm([c["p_value"] for c in comparisons]), strict=True):
        each["holm_p_value"] = p_value


def item_means(scores: Iterable[tuple[str, float]]) -> dict[str, float]:
    grouped: dict[str, list[float]] = {}
    for item, score in scores:
        grouped.setdefault(item, []).append(score)
    return {item: sum(listed) / len(listed) for item, listed in grouped.items()}


def item_rate(scores: Mapping[str, float]) -> Estimate | None:
    """An item's repeats are not independent, so each item counts once."""
    return wilson(sum(scores.values()), len(scores))


def percentiles(values: Sequence[float]) -> Json | None:
    if not values:
        return None
    p50, p90, p99 = np.percentile(values, [50, 90, 99]).tolist()
    return {"mean": sum(values) / len(values), "p50": p50, "p90": p90, "p99": p99}
