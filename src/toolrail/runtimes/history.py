"""Prompt look-up: what followed the present ending earlier in the same job."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

MAX_MATCH = 32  # Bytes of context compared.
MAX_PLACES = 1024  # Earlier places ranked: the latest ones.


class History:
    """A job's prompt and output, searchable by bytes.

    Matching bytes rather than tokens lets `"Paris` continue as ` Paris` did in the user's text.
    """

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self._spellings = spellings
        self._tokens: list[int] = []
        self._text = bytearray(MAX_MATCH)
        self._ends = np.zeros(0, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def last(self) -> int:
        return self._tokens[-1]

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = [self._spellings[token] for token in tokens]
        ends = len(self._text) + np.cumsum([len(piece) for piece in pieces], dtype=np.int64)
        self._ends = np.concatenate([self._ends, ends])
        self._text += b"".join(pieces)
        self._tokens += tokens

    def crop(self, length: int) -> None:
        del self._tokens[length:]
        self._ends = self._ends[:length]
        del self._text[self._ends[-1] :]

    def continuations(self) -> dict[int, int]:
        """Tokens that followed this ending before, with the bytes that matched, longest first."""
        text = np.frombuffer(self._text, dtype=np.uint8)
        places = np.flatnonzero(text[self._ends[:-1] - 1] == text[-1])[-MAX_PLACES:]
        back = np.arange(1, MAX_MATCH + 1)
        lengths = (text[self._ends[places, None] - back] == text[-back]).cumprod(1).sum(1)
        order = np.argsort(-lengths, kind="stable")
        found: dict[int, int] = {}
        for place, length in zip(places[order].tolist(), lengths[order].tolist(), strict=True):
            found.setdefault(self._tokens[place + 1], length)
        return found
