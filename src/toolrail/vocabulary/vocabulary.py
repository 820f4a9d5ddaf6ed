"""The vocabulary: all that a constraint needs to know about a tokenizer."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence


class Vocabulary:
    """The bytes of each token, by id.

    Any of the `end_tokens` ends the output. `control_tokens` are markup, such as `<tool_call>`:
    their entry in `tokens` is their spelling, and they never count as text. Masks never allow an
    empty token, unless it is an end token.
    """

    __slots__ = (
        "__weakref__",
        "_controls",
        "_end_tokens",
        "_leading_space",
        "_model_name",
        "_template",
        "_tokens",
    )

    def __init__(
        self, tokens: Sequence[bytes], end_tokens: Iterable[int], control_tokens: Iterable[int] = ()
    ) -> None:
        self._tokens = _checked_tokens(tokens)
        self._end_tokens = _checked_ids("end_tokens", end_tokens, len(self._tokens))
        self._controls = frozenset(_checked_ids("control_tokens", control_tokens, len(self)))
        self._leading_space = False  # Whether the tokenizer puts a space before what it encodes.
        self._template: str | None = None  # With the name, it tells the model's format.
        self._model_name = ""
        if not self._end_tokens:
            raise ValueError("end_tokens is empty, so no output could ever finish")

    @classmethod
    def from_tokenizer(
        cls, source: object, *, end_tokens: Iterable[int] | None = None
    ) -> Vocabulary:
        """Read a tokenizer object, a Hugging Face hub id, a folder or a file.

        Objects may come from transformers, tokenizers, tiktoken or sentencepiece. Files may be
        tokenizer.json, tiktoken ranks, Tekken or SentencePiece, and need no other package.
        `end_tokens` replaces those that the tokenizer and its model's configuration name.
        """
        from toolrail.vocabulary.sources import read_source

        table = read_source(source)
        if end_tokens is None:
            end_tokens = table.end_tokens or table.guess_end_tokens()
        vocabulary = cls(table.as_list(), end_tokens, table.controls)
        vocabulary._controls |= frozenset(vocabulary.end_tokens)
        vocabulary._leading_space = table.leading_space
        vocabulary._template, vocabulary._model_name = table.template, table.model_name
        return vocabulary

    @property
    def token_bytes(self) -> tuple[bytes, ...]:
        return self._tokens

    @property
    def control_tokens(self) -> frozenset[int]:
        return self._controls

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return self._end_tokens

    def __len__(self) -> int:
        return len(self._tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens, end_tokens={self._end_tokens}>"


def _checked_tokens(tokens: Sequence[bytes]) -> tuple[bytes, ...]:
    if isinstance(tokens, str | bytes | dict | set) or not isinstance(tokens, Iterable):
        raise TypeError(
            f"tokens must be a list of bytes indexed by token id, not {type(tokens).__name__}; "
            "for a tokenizer, use Vocabulary.from_tokenizer"
        )
    checked = tuple(tokens)
    if not checked:
        raise ValueError("tokens is empty")
    for token, spelling in enumerate(checked):
        if not isinstance(spelling, bytes):
            raise TypeError(f"token {token} must be bytes, not {type(spelling).__name__}")
    return checked


def _checked_ids(name: str, ids: Iterable[int], size: int) -> tuple[int, ...]:
    try:
        checked = tuple(dict.fromkeys(map(operator.index, ids)))
    except TypeError:
        raise TypeError(f"{name} must be a list of token ids, not {ids!r:.60}") from None
    for token in checked:
        if not 0 <= token < size:
            raise ValueError(f"{name} has id {token}, outside a vocabulary of {size} tokens")
    return checked
