"""A matcher, in the shape of vLLM's `StructuredOutputGrammar`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolrail.runtimes.interface import RollbackMatcher
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("vllm.toolrail")  # vLLM sets up logging for its own names only.


class Grammar:
    """An exception here would stop the whole engine, so a matcher that breaks is contained:
    from then on it refuses every token, upon which vLLM fails that one request.
    """

    def __init__(self, matcher: RollbackMatcher, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._words = (len(vocabulary) + 31) // 32
        self._accepted = 0
        self._broken = False

    def accept_tokens(self, request_id: str, tokens: Sequence[int]) -> bool:
        taken = self._advance(tokens)
        if taken < len(tokens):
            self._undo(taken)
        return taken == len(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        taken = self._advance(tokens)
        self._undo(taken)
        if taken < len(tokens):
            log.debug("Cut a draft from %d tokens to %d", len(tokens), taken)
        return tokens[:taken]

    def rollback(self, num_tokens: int) -> None:
        log.debug("Rolled back %d drafted tokens", num_tokens)
        self._undo(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        row = _as_array(bitmask)[batch_index]
        try:
            self._fill(row)
        except Exception:
            self._break()
            row[:] = -1  # The sampler needs some token, though none will be accepted.

    def is_terminated(self) -> bool:
        return self._matcher.finished

    def reset(self) -> None:
        self._undo(self._accepted)

    def _fill(self, row: NDArray[np.int32]) -> None:
        # A model's output layer is often wider than its vocabulary, and sometimes narrower.
        if len(row) == self._words:
            self._matcher.fill_mask(row)
        elif len(row) > self._words:
            self._matcher.fill_mask(row[: self._words])
            row[self._words :] = 0
        else:
            self._matcher.fill_mask(mask := np.zeros(self._words, np.int32))
            row[:] = mask[: len(row)]

    def _advance(self, tokens: Sequence[int]) -> int:
        """Accept tokens up to the first that is refused, and count them."""
        start = self._accepted
        try:
            for token in tokens:
                if self._broken or not self._matcher.accept(token):
                    break
                self._accepted += 1
        except Exception:
            self._break()
        return self._accepted - start

    def _undo(self, count: int) -> None:
        self._matcher.rollback(count)
        self._accepted -= count

    def _break(self) -> None:
        if not self._broken:
            log.exception("A matcher failed, and its request will too")
        self._broken = True


@lru_cache(maxsize=1)
def _as_array(bitmask: Any) -> NDArray[np.int32]:
    """vLLM keeps one tensor for all steps, and indexing a tensor costs more than most masks."""
    array: NDArray[np.int32] = bitmask.numpy()
    return array
