"""Lark, GBNF and regex grammars, through llguidance."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING

from toolrail.chat.conversation import Grammar
from toolrail.chat.errors import RequestError
from toolrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

ESCAPE = re.compile(rb"\\(.)")


def start_grammar(grammar: Grammar, vocabulary: Vocabulary, quote: bytes, owner: str) -> LLMatcher:
    """A matcher for text written raw or, given `quote`, inside a string literal with escapes."""
    return _start(grammar, _tokenizer(vocabulary, quote), owner)


def grammar_error(grammar: Grammar, text: str) -> str | None:
    """Why `text` is not in the grammar, if it isn't."""
    matcher = _start(grammar, _byte_tokenizer(), "The grammar")
    data = list(text.encode(errors="replace"))
    if (matched := matcher.try_consume_tokens(data)) < len(data):
        return f"the text leaves the grammar at byte {matched}"
    return None if matcher.is_accepting() else "the text ends before the grammar does"


def _start(grammar: Grammar, tokenizer: LLTokenizer, owner: str) -> LLMatcher:
    llguidance = _llguidance()
    try:
        kind = "regex" if grammar.syntax == "regex" else "grammar"
        source = llguidance.grammar_from(kind, grammar.definition)
        matcher: LLMatcher = llguidance.LLMatcher(tokenizer, source, log_level=0)
        # One mask, on a copy, exposes a grammar that parses but matches nothing.
        (trial := matcher.deep_copy()).compute_bitmask()
        problem = trial.get_error()
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        raise RequestError(f"{owner} can't be compiled: {problem[:500]}", code="invalid_grammar")
    return matcher


def _llguidance() -> ModuleType:
    try:
        import llguidance
    except ImportError:
        message = "Grammars need an extra on the server: pip install 'toolrail[grammar]'"
        raise RequestError(message, code="missing_extra") from None
    return llguidance


@lru_cache(maxsize=4)
def _tokenizer(vocabulary: Vocabulary, quote: bytes) -> LLTokenizer:
    texts = [
        b"" if token in vocabulary._controls else unescaped(spelling, quote)
        for token, spelling in enumerate(vocabulary._tokens)
    ]
    return _wrap(texts, vocabulary.end_tokens[0])


@cache
def _byte_tokenizer() -> LLTokenizer:
    return _wrap([*(bytes([byte]) for byte in range(256)), b""], end_token=256)


def unescaped(spelling: bytes, quote: bytes) -> bytes:
    """What a token adds to a string literal's value; nothing if it can't stand whole inside one."""
    if not quote:
        return spelling
    if not re.fullmatch(rb"(?:[^\\%b\x00-\x1f]|\\[\\nrt%b])*" % (quote, quote), spelling):
        return b""
    controls = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
    return ESCAPE.sub(lambda escape: controls.get(escape[1], escape[1]), spelling)


def _wrap(texts: Sequence[bytes], end_token: int) -> LLTokenizer:
    llguidance = _llguidance()
    wrapped = llguidance.TokenizerWrapper(_GreedyTokenizer(texts, end_token))
    tokenizer: LLTokenizer = llguidance.LLTokenizer(wrapped)
    return tokenizer


class _GreedyTokenizer:
    """The tokenizer that llguidance asks for. It encodes only the text that a grammar forces."""

    def __init__(self, texts: Sequence[bytes], end_token: int) -> None:
        self.tokens = [b"" if text.startswith(b"\xff") else text for text in texts]  # Reserved.
        self.tokens[end_token] = b"<end>"
        self.eos_token_id = end_token
        self.bos_token_id = None
        self.special_token_ids = [end_token]
        self._ids = {text: token for token, text in enumerate(self.tokens) if token != end_token}
        self._longest = max(map(len, self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        tokens, start = [], 0
        while start < len(text):
            ends = range(min(len(text), start + self._longest), start, -1)
            if (end := next((e for e in ends if text[start:e] in self._ids), None)) is None:
                break
            tokens.append(self._ids[text[start:end]])
            start = end
        return tokens
