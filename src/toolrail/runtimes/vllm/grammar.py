"""A matcher, in the shape of vLLM's `StructuredOutputGrammar`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from toolrail.runtimes.interface import RollbackMatcher
from toolrail.runtimes.remote.matcher import ContainedMatcher
from toolrail.runtimes.sampler import Mask
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("vllm.toolrail")  # vLLM sets up logging for its own names only.


class Grammar:
    def __init__(self, matcher: RollbackMatcher, vocabulary: Vocabulary) -> None:
        self._contained = ContainedMatcher(matcher, vocabulary, log)

    def accept_tokens(self, request_id: str, tokens: Sequence[int]) -> bool:
        return self._contained.accept_all(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        taken = self._contained.advance(tokens)
        self._contained.rollback(taken)
        if taken < len(tokens):
            log.debug("Cut a draft from %d tokens to %d", len(tokens), taken)
        return tokens[:taken]

    def rollback(self, num_tokens: int) -> None:
        log.debug("Rolled back %d drafted tokens", num_tokens)
        self._contained.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        self._contained.fill(_as_array(bitmask)[batch_index])

    def is_terminated(self) -> bool:
        return self._contained.matcher.finished

    def reset(self) -> None:
        self._contained.rollback(self._contained.accepted)


@lru_cache(maxsize=1)
def _as_array(bitmask: Any) -> Mask:
    """vLLM keeps one tensor for all steps, and indexing a tensor costs more than most masks."""
    array: Mask = bitmask.numpy()
    return array
