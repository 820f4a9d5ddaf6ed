"""The one thing that samplers ask of a model: the next token's distribution after some tokens."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Model = Callable[[list[list[int]]], Any]
"""From token lists, the prompt included, to log-probabilities or logits [lists, vocabulary].

Lists are distinct, and mostly extend those of the call before by one token. So a model can keep
its caches to itself, and resampling or backing up needs no further interface.
"""


class Predictor:
    """A model, a prompt and a temperature. It checks what the model returns."""

    def __init__(
        self, model: Model, prompt: Sequence[int], vocabulary_size: int, temperature: float = 1.0
    ) -> None:
        if not 0 < temperature < math.inf:
            raise ValueError(f"temperature must be above 0 and finite, not {temperature}")
        self._model = model
        self.prompt = _token_ids(prompt)
        self._size = vocabulary_size
        self._temperature = temperature
        self.predictions = 0

    def after(self, outputs: Sequence[Sequence[int]]) -> list[Floats]:
        """Normalised log-probabilities, one row for each output."""
        rows = self._model([[*self.prompt, *output] for output in outputs])
        rows = np.asarray(rows.detach().cpu().double() if hasattr(rows, "detach") else rows)
        if rows.ndim != 2 or len(rows) != len(outputs) or not rows.size:
            raise ValueError(
                f"the model must return [{len(outputs)}, {self._size}] log-probabilities for "
                f"{len(outputs)} token lists, not an array of shape {list(rows.shape)}"
            )
        self.predictions += len(outputs)
        return [self._normalised(row) for row in rows]

    def _normalised(self, row: NDArray[Any]) -> Floats:
        if not row.max() < np.inf:
            raise ValueError("the model's log-probabilities hold NaN or +inf")
        # Models pad their output layer, and tokenizers add tokens that models never learnt.
        logits = np.full(self._size, -np.inf)
        logits[: len(row)] = row[: self._size]
        logits /= self._temperature
        total = log_sum(logits)
        return logits - total if total > -np.inf else logits


def _token_ids(prompt: Any) -> list[int]:
    try:
        if getattr(prompt, "ndim", 1) == 1:
            return [operator.index(token) for token in prompt]
    except TypeError:
        pass
    raise TypeError(
        "prompt must be one flat sequence of token ids, such as tokenizer.encode(text), "
        f"not {reprlib.repr(prompt)}"
    )


def generator_for(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else operator.index(seed) % 2**64)


def log_sum(logs: Floats) -> float:
    peak = float(logs.max(initial=-np.inf))
    return peak if peak == -np.inf else peak + math.log(np.exp(logs - peak).sum())


def draw(logs: Floats, rng: np.random.Generator, count: int = 1) -> list[int]:
    """Indices in proportion to `exp(logs)`, of which at least one must be positive."""
    return pick(logs, rng.random(count))


def pick(logs: Floats, quantiles: Floats) -> list[int]:
    cumulative = np.exp(logs - logs.max()).cumsum()
    points = np.minimum(quantiles * cumulative[-1], np.nextafter(cumulative[-1], 0))
    indices: list[int] = cumulative.searchsorted(points, side="right").tolist()
    return indices
