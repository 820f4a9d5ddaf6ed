"""What `--grammar-backend toolrail` selects."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sglang.srt.constrained import base_grammar_backend as base
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from toolrail.constraint import compile_regex, compile_schema
from toolrail.constraint.tokens import index_of
from toolrail.runtimes.interface import RollbackMatcher
from toolrail.runtimes.remote.envelope import Rebuild, open_envelope
from toolrail.runtimes.sglang.grammar import Grammar
from toolrail.runtimes.sglang.tag import PREFIX, envelope_in
from toolrail.vocabulary import Vocabulary

ANY_JSON = "$$ANY$$"


def create_backend(
    rebuild: Rebuild, _: Any, tokenizer: Any, vocab_size: int, eos_ids: Collection[int] | None
) -> Any:
    flags = get_serving()
    if flags.constrained_json_disable_any_whitespace or flags.constrained_json_max_whitespace_cnt:
        raise ValueError("Toolrail bounds whitespace itself: leave out --constrained-json-*")
    backend = Backend(rebuild, tokenizer, vocab_size, eos_ids)
    if not flags.reasoning_parser:
        return backend
    # SGLang lets a model reason before its answer only under its own backends.
    parser = ReasoningParser(flags.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    return ReasonerGrammarBackend(backend, parser, tokenizer, flags.enable_strict_thinking)


class Backend(XGrammarGrammarBackend):  # type: ignore[misc]
    """Our turns, JSON Schemas and regular expressions. EBNF and other tags are left to XGrammar."""

    def __init__(
        self, rebuild: Rebuild, tokenizer: Any, vocab_size: int, eos_ids: Collection[int] | None
    ) -> None:
        super().__init__(tokenizer, vocab_size, list(eos_ids) if eos_ids else None)
        self._vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self._open = partial(open_envelope, vocabulary=self._vocabulary, rebuild=rebuild)
        index_of(self._vocabulary)  # Builds the token trie ahead.

    def dispatch_json(self, key_string: str) -> Any:
        schema = {} if key_string == ANY_JSON else key_string
        return self._grammar("json", lambda: compile_schema(schema, self._vocabulary).matcher())

    def dispatch_regex(self, key_string: str) -> Any:
        return self._grammar("regex", lambda: compile_regex(key_string, self._vocabulary).matcher())

    def dispatch_structural_tag(self, key_string: str) -> Any:
        if not key_string.startswith(PREFIX):
            return super().dispatch_structural_tag(key_string)
        return self._grammar("structural_tag", lambda: self._open(envelope_in(key_string)))

    def compile_framed_grammar(self, grammar: Any, frame: Any) -> Any:
        is_ours = isinstance(grammar, Grammar)  # XGrammar can't embed those.
        return None if is_ours else super().compile_framed_grammar(grammar, frame)

    def _grammar(self, kind: str, compile: Callable[[], RollbackMatcher]) -> Any:
        try:
            return Grammar(compile(), self._vocabulary, base.GrammarStats(dispatch_type=kind))
        except ValueError as error:
            return base.InvalidGrammarObject(str(error))
