"""Rejection sampling that remembers its failures.

An attempt follows the model with no mask, and stops at its first illegal token. Every prefix that
it passed then has all its illegal continuations subtracted, so later attempts draw from the model
conditioned on what is known to fail. Whichever attempt succeeds is an exact sample.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from toolrail.sampling.model import Floats, Predictor, draw, log_sum
from toolrail.sampling.prefixes import NO_MASS, NextTokens, Prefix

Scope = Literal["call", "turn"]


@dataclass(slots=True)
class _Known:
    """A prefix that an attempt has reached. The masses are logarithms."""

    prefix: Prefix
    step: float = 0.0
    """The probability of its last token."""
    alive: float = 0.0
    """The share of its continuations that is not known to fail."""
    untried: float | None = None
    """The mass of the legal next tokens that are not in `children`; None before a first visit."""
    children: dict[int, _Known] = field(default_factory=dict)

    def masses(self) -> Floats:
        tried = (child.step + child.alive for child in self.children.values())
        return np.array([*tried, self.untried])


class Retry:
    def __init__(
        self, predictor: Predictor, rng: np.random.Generator, scope: Scope, attempts: int
    ) -> None:
        """`attempts` bounds each call, or with the scope `turn`, the whole output."""
        self._predictor = predictor
        self._rng = rng
        self._by_call = scope == "call"
        self._attempts = attempts
        self.rejections = 0
        self.fell_back = False

    def run(self, prefix: Prefix) -> Iterator[Prefix]:
        """Yield ever longer prefixes, each past taking back, up to the whole output."""
        while not prefix.stopped:
            outside = self._by_call and not prefix.reader.in_call
            prefix = self._masked(prefix) if outside else self._stretch(prefix)
            yield prefix

    def _stretch(self, start: Prefix) -> Prefix:
        root = _Known(start)
        for _ in range(self._attempts):
            if whole := self._attempt(root):
                return whole
            self.rejections += 1
            if root.alive == -np.inf:
                raise ValueError(NO_MASS)
        self.fell_back = True
        prefix = self._masked(start)
        while not self._is_whole(prefix):
            prefix = self._masked(prefix)
        return prefix

    def _is_whole(self, prefix: Prefix) -> bool:
        return prefix.stopped or (self._by_call and prefix.ends_call)

    def _attempt(self, root: _Known) -> Prefix | None:
        path = [root]
        while child := self._tried_child(path[-1]) or self._new_child(path[-1]):
            if self._is_whole(child.prefix):
                return child.prefix
            path.append(child)
        for known in reversed(path):
            known.alive = log_sum(known.masses())
        return None

    def _tried_child(self, known: _Known) -> _Known | None:
        """Retracing an earlier attempt takes no prediction."""
        if not known.children:
            return None
        return [*known.children.values(), None][draw(known.masses(), self._rng)[0]]

    def _new_child(self, known: _Known) -> _Known | None:
        options = self._next_tokens(known.prefix)
        if known.untried is None and self._rng.random() >= math.exp(options.log_mass):
            known.untried = options.log_mass
            return None
        scores = options.scores
        scores[list(known.children)] = -np.inf
        [index] = draw(scores, self._rng)
        known.children[index] = _Known(options.take(index), float(scores[index]))
        scores[index] = -np.inf
        known.untried = log_sum(scores)
        return known.children[index]

    def _masked(self, prefix: Prefix) -> Prefix:
        options = self._next_tokens(prefix)
        if options.log_mass == -np.inf:
            raise ValueError(NO_MASS)
        return options.take(draw(options.scores, self._rng)[0])

    def _next_tokens(self, prefix: Prefix) -> NextTokens:
        return NextTokens(prefix, self._predictor.after([prefix.tokens])[0])
