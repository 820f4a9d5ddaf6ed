"""A matcher for a job whose tokens are already decided, and only their probabilities are wanted."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class Script:
    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens = tokens
        self._position = 0

    @property
    def finished(self) -> bool:
        return self._position == len(self.tokens)

    def fill_mask(self, mask: NDArray[np.int32]) -> None:
        token = self.tokens[self._position]
        mask[:] = 0
        mask.view(np.uint32)[token >> 5] = 1 << (token & 31)

    def accept(self, token: int) -> bool:
        allowed = not self.finished and token == self.tokens[self._position]
        self._position += allowed
        return allowed

    def fork(self) -> Script:
        return copy.copy(self)

    def rollback(self, n: int = 1) -> None:
        self._position -= n
