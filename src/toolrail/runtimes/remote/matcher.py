"""A matcher inside an engine, where an exception would stop every request."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from toolrail.runtimes.interface import RollbackMatcher
from toolrail.runtimes.sampler import Mask
from toolrail.vocabulary import Vocabulary


class ContainedMatcher:
    """Once its matcher breaks it refuses every token, upon which the engine fails one request."""

    def __init__(
        self, matcher: RollbackMatcher, vocabulary: Vocabulary, log: logging.Logger
    ) -> None:
        self.matcher = matcher
        self.accepted = 0
        self._words = (len(vocabulary) + 31) // 32
        self._log = log
        self._broken = False

    def accept_all(self, tokens: Sequence[int]) -> bool:
        """Or none of them."""
        taken = self.advance(tokens)
        if taken < len(tokens):
            self.rollback(taken)
        return taken == len(tokens)

    def advance(self, tokens: Sequence[int]) -> int:
        """Accept tokens up to the first that is refused, and count them."""
        start = self.accepted
        try:
            for token in tokens:
                if self._broken or not self.matcher.accept(token):
                    break
                self.accepted += 1
        except Exception:
            self._break()
        return self.accepted - start

    def rollback(self, count: int) -> None:
        self.matcher.rollback(count)
        self.accepted -= count

    def fill(self, row: Mask) -> None:
        try:
            self._fill(row)
        except Exception:
            self._break()
            row[:] = -1  # The sampler needs some token, though none will be accepted.

    def _fill(self, row: Mask) -> None:
        # A model's output layer is often wider than its vocabulary, and sometimes narrower.
        if len(row) == self._words:
            self.matcher.fill_mask(row)
        elif len(row) > self._words:
            self.matcher.fill_mask(row[: self._words])
            row[self._words :] = 0
        else:
            self.matcher.fill_mask(mask := np.zeros(self._words, np.int32))
            row[:] = mask[: len(row)]

    def _break(self) -> None:
        if not self._broken:
            self._log.exception("A matcher failed, and its request will too")
        self._broken = True
