"""How likely each candidate is: a log-linear model of its clues, which goes on learning."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from itertools import repeat
from pathlib import Path

Candidates = dict[int, list[str]]
"""Tokens that may come next, each with the clues that speak for it or against it."""

WEIGHTS = Path(__file__).with_name("weights.json")
"""Where learning starts. `benchmarks/fit_drafts.py` writes it."""
LEARNING_RATE = 0.02
MAX_SCORE = 30


class Chances:
    """A clue names a circumstance and never quotes the text, so all clients can share them."""

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        self.weights = dict(json.loads(WEIGHTS.read_bytes()) if weights is None else weights)

    def of(self, candidates: Candidates) -> dict[int, float]:
        """What is left of 1 is the chance of a token that is no candidate."""
        weight, zeros = self.weights.get, repeat(0.0)
        odds = {
            token: math.exp(min(sum(map(weight, clues, zeros)), MAX_SCORE))
            for token, clues in candidates.items()
        }
        total = 1 + sum(odds.values())
        return {token: each / total for token, each in odds.items()}

    def learn(self, candidates: Candidates, chosen: int, rate: float = LEARNING_RATE) -> None:
        for token, chance in self.of(candidates).items():
            step = rate * ((token == chosen) - chance)
            for clue in candidates[token]:
                self.weights[clue] = self.weights.get(clue, 0.0) + step
