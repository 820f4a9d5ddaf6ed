"""How good an open answer is: the interface, and a scorer that needs no model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.tune.items import Item

PAR = 0.5
"""The score of an answer that can stand in for the reference."""

# Scripts that put no spaces between words are compared by character.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


class Quality(Protocol):
    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[float]:
        """From 0 to 1 for each text, against the content of its item's reference."""


class Overlap:
    """The F1 of an answer's words against the reference's. It suits tasks with one right answer."""

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[float]:
        references = (item.reference.content if item.reference else "" for item in items)
        return [_f1(words(r), words(text)) for r, text in zip(references, texts, strict=True)]


def words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text.casefold()))


def _f1(wanted: Counter[str], given: Counter[str]) -> float:
    return 2 * (wanted & given).total() / max(wanted.total() + given.total(), 1)
