"""Tokens to classes and back: the only part of a parallel draw that grows with the vocabulary.

Nearly all tokens are plain text and share one class. That one is reduced with dense, vectorised
operations, and only the few thousand others are gathered and grouped.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.tensors import max_by

_CPU_CHUNK = 1 << 17
"""Logits. So many stay in a core's cache from one operation to the next."""


class TokenClasses:
    def __init__(self, class_of: Tensor) -> None:
        self.class_of = class_of
        self._sizes = class_of.bincount()
        self._largest = int(self._sizes.argmax())
        self._others = (class_of != self._largest).nonzero().squeeze(1)
        self._class_of_others = class_of[self._others]
        self._only_largest = (class_of == self._largest).log()
        tokens = torch.arange(len(class_of), device=class_of.device)
        self._member = torch.empty_like(self._sizes).scatter_(0, class_of, tokens)

    def weigh(self, logits: Tensor, scale: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Each class's total and best logit, from [rows, tokens] times `scale` to [rows, classes].

        Totals are exact to the precision of `dtype` however far apart the classes lie.
        """
        others = logits.gather(1, self._others.expand(len(logits), -1)).to(dtype)
        groups = self._class_of_others.expand_as(others)
        peaks = max_by(others, self._class_of_others, len(self._sizes))
        shares = _shares(others, peaks.nan_to_num(neginf=0.0).gather(1, groups), scale)
        sums = torch.zeros_like(peaks).scatter_add_(1, groups, shares)
        for rows in chunks(logits):
            largest = logits[rows].to(dtype, copy=True).add_(self._only_largest)
            peaks[rows, self._largest] = peak = largest.amax(1)
            shares = _shares(largest, peak.nan_to_num_(neginf=0.0)[:, None], scale)
            sums[rows, self._largest] = shares.sum(1)
        check_finite(peaks)
        best = peaks.double() * scale
        return best + sums.double().log_(), best

    def draw(
        self, logits: Tensor, classes: Tensor, temperature: float, rng: np.random.Generator
    ) -> Tensor:
        """For each row of logits, a token of that row's class."""
        tokens, dtype = self._member[classes], torch.promote_types(logits.dtype, torch.float32)
        has_choice, is_largest = self._sizes[classes] > 1, classes == self._largest
        if len(rows := (has_choice & ~is_largest).nonzero().squeeze(1)):
            scores = logits[rows[:, None], self._others].to(dtype)
            scores.masked_fill_(self._class_of_others != classes[rows, None], -torch.inf)
            tokens[rows] = self._others[draw(scores, temperature, rng)]
        if len(rows := (has_choice & is_largest).nonzero().squeeze(1)):
            for chunk in torch.split(rows, rows_at_once(logits)):
                scores = logits.index_select(0, chunk).to(dtype).add_(self._only_largest)
                tokens[chunk] = draw(scores, temperature, rng)
        return tokens


def draw(scores: Tensor, temperature: float, rng: np.random.Generator) -> Tensor:
    """An index into the last dimension of log-weights; at temperature 0, the best."""
    if not temperature:
        if scores.device.type == "cpu":  # NumPy's is vectorised, and ten times as fast.
            return torch.from_numpy(scores.numpy().argmax(-1))
        return scores.argmax(-1)
    return pick(_shares(scores.clone(), scores.amax(-1, keepdim=True), 1 / temperature), rng)


def pick(shares: Tensor, rng: np.random.Generator) -> Tensor:
    """An index into the last dimension, in proportion to its share."""
    totals = shares.cumsum(-1, dtype=torch.float64)
    # From (0, 1], so that the search never lands on an index of weight zero.
    uniform = torch.from_numpy(1 - rng.random((*shares.shape[:-1], 1))).to(shares.device)
    return torch.searchsorted(totals, uniform * totals[..., -1:]).squeeze(-1)


def check_finite(peaks: Tensor) -> None:
    if not (peaks < torch.inf).all():
        raise ValueError("the logits hold NaN or +inf")


def rows_at_once(logits: Tensor) -> int:
    return max(_CPU_CHUNK // logits.shape[1] if logits.device.type == "cpu" else len(logits), 1)


def chunks(logits: Tensor) -> Iterator[slice]:
    size = rows_at_once(logits)
    return (slice(start, start + size) for start in range(0, len(logits), size))


def _shares(scores: Tensor, peaks: Tensor, scale: float) -> Tensor:
    """In place. On a CPU, `exp` is several times as slow as `exp2` where it underflows."""
    return scores.sub_(peaks).mul_(scale / math.log(2)).exp2_()
