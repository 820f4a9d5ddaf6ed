"""Which positions of a drawn output are kept, and which are masked again.

Any part of one valid output can be completed, so no schedule can break validity.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from toolrail.sampling.candidates import Candidates

Schedule = Callable[["Candidates"], Iterable[int]]
"""Returns the positions to commit, at least one."""


def _top(candidates: Candidates, scores: Tensor, count: int = 0) -> list[int]:
    """Of equals the leftmost, where equal allows for rounding: forced tokens all score about 1."""
    order = np.argsort(-np.round(scores.tolist(), 5), kind="stable")
    return [candidates.positions[row] for row in order[: max(count, candidates.quota)]]


def _random(candidates: Candidates) -> list[int]:
    chosen = candidates.rng.choice(candidates.positions, candidates.quota, replace=False)
    return [int(position) for position in chosen]


def _confidence(candidates: Candidates) -> list[int]:
    return _top(candidates, candidates.probabilities())


def _probability(candidates: Candidates) -> list[int]:
    """Conditioning can be sure of a token that the model doubts. This leaves those for later."""
    return _top(candidates, candidates.model_probabilities())


def _entropy(candidates: Candidates) -> list[int]:
    marginals = candidates.marginals()
    return _top(candidates, marginals.clamp_min(1e-30).log_().mul_(marginals).sum(1))


def _margin(candidates: Candidates) -> list[int]:
    likeliest = candidates.marginals().topk(2).values
    return _top(candidates, likeliest[:, 0] - likeliest[:, 1])


def _threshold(threshold: float, candidates: Candidates) -> list[int]:
    """By the model's own probability: a forced token's marginal is 1, whatever the model thinks."""
    chances = candidates.model_probabilities()
    return _top(candidates, chances, int((chances > threshold).sum()))


_RANKED = {
    "random": _random,
    "confidence": _confidence,
    "probability": _probability,
    "entropy": _entropy,
    "margin": _margin,
}
SCHEDULES = (*_RANKED, "threshold")


@dataclass(frozen=True, slots=True)
class Remasking:
    steps: int
    block: int | None = None
    schedule: str | Schedule = "confidence"
    threshold: float = 0.9

    def __post_init__(self) -> None:
        for name, count in (("steps", self.steps), ("block", self.block)):
            if count is not None and operator.index(count) < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        if not callable(self.schedule) and self.schedule not in SCHEDULES:
            names = ", ".join(SCHEDULES)
            raise ValueError(f"unknown schedule {self.schedule!r}; choose from {names}")
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, not {self.threshold}")

    def active(self, masked: Sequence[int], length: int) -> tuple[int, int, int]:
        """The first unfinished block: its number, how many masks it has, and its share of steps."""
        size = self.block or length
        number = masked[0] // size
        share, extra = divmod(self.steps, math.ceil(length / size))
        masks = sum(position // size == number for position in masked)
        return number, masks, share + (number < extra)

    def choose(self, candidates: Candidates) -> list[int]:
        schedule = self.schedule
        if isinstance(schedule, str):
            if candidates.quota == len(candidates.positions):
                return candidates.positions
            schedule = _RANKED.get(schedule) or partial(_threshold, self.threshold)
        chosen = set(map(operator.index, schedule(candidates)))
        if not chosen or not chosen.issubset(candidates.positions):
            raise ValueError(
                f"a schedule must return some of the positions {candidates.positions}, "
                f"not {sorted(chosen)}"
            )
        return sorted(chosen)
