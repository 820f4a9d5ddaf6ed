"""The reward of each axis, with the fixes for semantic collapse and for verbosity."""

from __future__ import annotations

import math

from toolrail.tune.quality import PAR
from toolrail.tune.scoring import Assessment
from toolrail.tune.training.settings import Train

FREE_EXCESS, FULL_EXCESS = 0.1, 0.3


def reward(assessed: Assessment, settings: Train) -> float:
    match assessed.item.axis:
        case "instructions" if settings.instructions.quality_gate:
            return gated(assessed.score, assessed.quality)
        case "general" if settings.general.length_penalty:
            return length_penalised(assessed.score, assessed.length_ratio)
    return assessed.score


def gated(verified: float, quality: float | None) -> float:
    """Following instructions earns a bonus if the answer has substance, and a fine if not."""
    if not verified or quality is None:
        return verified
    return verified + 1 if quality >= PAR else verified - 0.5


def length_penalised(score: float, length_ratio: float) -> float:
    """An answer may be 10% longer than the reference. By 30% it has lost its whole score."""
    excess = (length_ratio - 1 - FREE_EXCESS) / (FULL_EXCESS - FREE_EXCESS)
    return score * (1 - math.copysign(min(max(excess, 0), 1), score))
