"""A matcher, in the shape of SGLang's `BaseGrammarObject`."""

from __future__ import annotations

import logging
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject, GrammarStats
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

from toolrail.runtimes.interface import RollbackMatcher
from toolrail.runtimes.remote.matcher import ContainedMatcher
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("toolrail")


class Grammar(BaseGrammarObject):  # type: ignore[misc]
    # One grammar of a batch does these for all, and the others may be XGrammar's.
    allocate_vocab_mask = staticmethod(XGrammarGrammarBackend.allocate_vocab_mask)
    move_vocab_mask = staticmethod(XGrammarGrammarBackend.move_vocab_mask)
    apply_vocab_mask = staticmethod(XGrammarGrammarBackend.apply_vocab_mask)

    def __init__(
        self, matcher: RollbackMatcher, vocabulary: Vocabulary, stats: GrammarStats
    ) -> None:
        super().__init__()
        self.grammar_stats = stats
        self._vocabulary = vocabulary
        self._contained = ContainedMatcher(matcher, vocabulary, log)

    def accept_token(self, token: int) -> None:
        """A scheduler that overlaps its steps may sample once more after the end."""
        if not self.is_terminated() and not self.try_accept_tokens([token]):
            raise ValueError(f"token {token} breaks the request's constraint")

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if (is_accepted := self._contained.accept_all(tokens)) and tokens:
            self.current_token = tokens[-1]
        return is_accepted

    def rollback(self, k: int) -> None:
        self._contained.rollback(k)

    def is_terminated(self) -> bool:
        return self._contained.matcher.finished

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        self._contained.fill(vocab_mask.numpy()[idx])

    def copy(self) -> Grammar:
        """SGLang caches a grammar before its first token, and copies it for each request."""
        stats = GrammarStats(dispatch_type=self.grammar_stats.dispatch_type, is_cache_hit=True)
        return Grammar(self._contained.matcher.fork(), self._vocabulary, stats)
