"""How far the judge agrees with the user's labels, and what its verdicts are worth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from toolrail.evals.statistics import Estimate, Means, bootstrap, fields, rate
from toolrail.files import Json, read_records
from toolrail.tune.judge.prompt import Comparison

Verdicts = tuple[float | None, float | None]
"""The score of `a` when it came first and when it came second; None where it can't be read."""

_WINNERS = {"a": 1, "tie": 0, "b": -1}
_BEYOND_LUCK = 1.28  # Standard deviations. A coin gets so far about one time in ten.


class _Label(BaseModel):
    version: Literal[1] = 1
    prompt: Annotated[str, Field(min_length=1)] | Annotated[list[Json], Field(min_length=1)]
    a: str
    b: str
    label: Annotated[Literal["a", "b", "tie"], BeforeValidator(lambda v: str(v).strip().lower())]


@dataclass(frozen=True, slots=True)
class Calibration:
    summary: Json
    narrow_win: float
    """How often the labels side with an answer that won once and tied once."""
    clear_win: float
    beats_chance: bool

    def apply(self, score: float) -> float:
        scale = [1 - self.clear_win, 1 - self.narrow_win, 0.5, self.narrow_win, self.clear_win]
        return scale[round(4 * score)]


def read_labels(path: Path) -> tuple[list[Comparison], list[int]]:
    """The comparisons, and each one's winner: 1 for `a`, -1 for `b` and 0 for a tie."""
    labels = [label for _, label in read_records(path, _Label.model_validate)]
    comparisons = []
    for each in labels:
        asked = each.prompt
        messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
        comparisons.append(Comparison(messages, each.a, each.b))
    return comparisons, [_WINNERS[each.label] for each in labels]


def calibrate(
    comparisons: Sequence[Comparison], labels: Sequence[int], verdicts: Sequence[Verdicts]
) -> Calibration:
    leads = np.array([sum(0.5 if v is None else v for v in pair) - 1 for pair in verdicts])
    judged, labelled = np.sign(leads), np.array(labels)
    readable = np.array([None not in pair for pair in verdicts])
    longer = np.sign([len(each.a) - len(each.b) for each in comparisons])

    def sided_with(margin: float) -> float:
        """One tie is added, so that a few labels can't make a verdict certain."""
        outcomes = (1 + judged * labelled)[np.abs(leads) == margin] / 2
        return max(float(outcomes.sum() + 0.5) / (len(outcomes) + 1), 0.5)

    def prefers_longer(winners: Means) -> Estimate | None:
        return rate((winners == longer)[winners * longer != 0].tolist())

    clear = sided_with(1)
    narrow = min(sided_with(0.5), clear)
    estimates = fields(
        agreement=rate(((judged == labelled) & readable).tolist()),
        kappa=_kappa(judged, labelled),
        consistency=rate(first is not None and first == second for first, second in verdicts),
        judge_prefers_longer=prefers_longer(judged),
        labels_prefer_longer=prefers_longer(labelled),
    )
    summary = {"labels": len(labels), **estimates, "narrow_win": narrow, "clear_win": clear}
    sides = judged * labelled  # A sign test, on the pairs where both name a winner.
    is_no_coin = sides.sum() > _BEYOND_LUCK * np.sqrt(np.abs(sides).sum())
    beats_chance = is_no_coin and clear > 0.5 and summary["agreement"] > 1 / len(_WINNERS)
    return Calibration(summary, narrow, clear, bool(beats_chance))


def _kappa(judged: Means, labelled: Means) -> Estimate | None:
    """Cohen's: agreement, less what the two sides' habits would give by chance."""

    def statistic(agreed: Means, *shares: Means) -> Means:
        chance = np.sum(np.multiply(shares[:3], shares[3:]), axis=0)
        return np.asarray((agreed - chance) / (1 - chance))

    columns = [side == winner for side in (judged, labelled) for winner in _WINNERS.values()]
    return bootstrap(np.column_stack([judged == labelled, *columns]), statistic)
