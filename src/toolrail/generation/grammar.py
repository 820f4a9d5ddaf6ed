"""Lark, GBNF and regex grammars, through llguidance."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from toolrail.chat.conversation import Grammar
from toolrail.chat.errors import RequestError
from toolrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

Mask = NDArray[np.int32]

# Forcing would hold the model to one tokenisation of each stretch of fixed text.
NO_FORCING = '\n%llguidance {"no_forcing": true}\n'
BYTES = [bytes([byte]) for byte in range(256)]


class GrammarText:
    """Follows text in a grammar, written raw or, given `quote`, inside a string literal."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary, quote: bytes, owner: str) -> None:
        self._view = _view(vocabulary, quote)
        self._matcher = _start(grammar, self._view.tokenizer, owner)
        self._in_escape = False

    def fork(self) -> GrammarText:
        fork = copy.copy(self)
        fork._matcher = self._matcher.deep_copy()
        return fork

    @property
    def is_complete(self) -> bool:
        return not self._in_escape and self._matcher.is_accepting()

    def mask(self) -> Mask:
        view, escapes = self._view, self._escapes()
        if self._in_escape:
            return mask_of(list(escapes), len(view.texts))
        allowed = np.frombuffer(self._matcher.compute_bitmask(), np.int32)
        mask: Mask = allowed[: len(view.writable)] & view.writable
        if escapes and view.backslash is not None:
            mask |= mask_of([view.backslash], len(view.texts))
        if self._matcher.is_error() or not (mask.any() or self.is_complete):
            cause = self._matcher.get_error()[:500] or "the model has no token for what comes next"
            raise RequestError(f"The grammar can't be followed: {cause}", code="invalid_grammar")
        return mask

    def take(self, token: int) -> bytes | None:
        """Advance, and return what the token adds to the text; None if it can't come next."""
        view = self._view
        if self._in_escape:
            text = self._escapes()[token]
            self._in_escape = False
            self._matcher.consume_token(len(view.texts) + text[0])
            return text
        if token == view.backslash and self._escapes():
            self._in_escape = True
            return b""
        taken = view.texts[token] and self._matcher.try_consume_tokens([token])
        return view.texts[token] if taken else None

    def _escapes(self) -> dict[int, bytes]:
        """The tokens that may follow a lone backslash here, and what they then stand for."""
        first_byte = len(self._view.texts)
        return {
            token: text
            for token, text in self._view.escapes.items()
            if self._matcher.validate_tokens([first_byte + text[0]])
        }


def grammar_error(grammar: Grammar, text: str) -> str | None:
    """Why `text` is not in the grammar, if it isn't."""
    matcher = _start(grammar, _byte_tokenizer(), "The grammar")
    data = list(text.encode(errors="replace"))
    if (matched := matcher.try_consume_tokens(data)) < len(data):
        return f"the text leaves the grammar at byte {matched}"
    return None if matcher.is_accepting() else "the text ends before the grammar does"


def mask_of(tokens: Sequence[int], size: int) -> Mask:
    flags = np.zeros((size + 31) // 32 * 32, np.uint8)
    flags[list(tokens)] = 1
    return np.packbits(flags, bitorder="little").view(np.int32)


class _View:
    """A vocabulary by what each token adds to the text; nothing if it can't stand in it whole."""

    def __init__(self, vocabulary: Vocabulary, quote: bytes) -> None:
        meanings = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\", quote: quote}
        whole = re.compile(rb"(?:[^\\%b\x00-\x1f]|\\[\\nrt%b])*" % (quote, quote))

        def text_of(token: int, spelling: bytes) -> bytes:
            # llguidance takes a token that starts with 0xFF for a special one.
            if token in vocabulary.control_tokens or spelling.startswith(b"\xff"):
                return b""
            if not quote:
                return spelling
            unescaped = re.sub(rb"\\(.)", lambda escape: meanings.get(escape[1], b""), spelling)
            return unescaped if whole.fullmatch(spelling) else b""

        self.texts = [text_of(*entry) for entry in enumerate(vocabulary.token_bytes)]
        self.writable = mask_of([t for t, text in enumerate(self.texts) if text], len(self.texts))
        self.tokenizer = _tokenizer(self.texts)
        ids = {s: t for t, s in enumerate(vocabulary.token_bytes) if len(s) == 1} if quote else {}
        self.backslash = ids.get(b"\\")
        self.escapes = {ids[letter]: text for letter, text in meanings.items() if letter in ids}


_view = lru_cache(maxsize=6)(_View)


@cache
def _byte_tokenizer() -> LLTokenizer:
    return _tokenizer([])


def _tokenizer(texts: Sequence[bytes]) -> LLTokenizer:
    """The tokens, then every byte, then an end token."""
    end = len(texts) + len(BYTES)
    source = _ByteEncoder(
        tokens=[*texts, *BYTES, b"<end>"],
        eos_token_id=end,
        bos_token_id=None,
        special_token_ids=[end],
    )
    llguidance = _llguidance()
    tokenizer: LLTokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(source))
    return tokenizer


class _ByteEncoder(SimpleNamespace):
    def __call__(self, text: bytes) -> list[int]:
        return [self.eos_token_id - len(BYTES) + byte for byte in text]


def _start(grammar: Grammar, tokenizer: LLTokenizer, owner: str) -> LLMatcher:
    try:
        matcher: LLMatcher = _llguidance().LLMatcher(tokenizer, _as_lark(grammar), log_level=0)
        # One mask, on a copy, exposes a grammar that parses but matches nothing.
        (trial := matcher.deep_copy()).compute_bitmask()
        problem = trial.get_error()
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        raise RequestError(f"{owner} can't be compiled: {problem[:500]}", code="invalid_grammar")
    return matcher


def _as_lark(grammar: Grammar) -> str:
    grammar_from = _llguidance().grammar_from
    if grammar.syntax == "lark":
        return f"{grammar_from('grammar', grammar.definition)}{NO_FORCING}"
    (converted,) = json.loads(grammar_from("regex", grammar.definition))["grammars"]
    return f"{converted['lark_grammar']}{NO_FORCING}"


def _llguidance() -> ModuleType:
    try:
        import llguidance
    except ImportError:
        message = "Grammars need an extra on the server: pip install 'toolrail[grammar]'"
        raise RequestError(message, code="missing_extra") from None
    return llguidance
