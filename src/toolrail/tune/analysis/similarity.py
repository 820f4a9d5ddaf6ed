"""Finding texts that are nearly the same, without comparing every pair."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.tune.quality import UNSPACED

SHINGLE = 3
BOILERPLATE_WORDS = 8
BOILERPLATE_TEXTS = 20

# Scripts without spaces count by the character. Operators count, as 2+2 is not 2*2.
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|[\p{{S}}*/%]|-(?=\d)")


def words(text: str) -> list[str]:
    return list(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def without_boilerplate(texts: Sequence[str]) -> list[str]:
    """Agents wrap each question in the same long lines, which would make all questions alike."""
    spread = Counter(line for text in set(texts) for line in set(text.splitlines()))
    common = (line for line, count in spread.items() if count >= BOILERPLATE_TEXTS)
    boilerplate = {line for line in common if len(words(line)) >= BOILERPLATE_WORDS}
    kept = ([line for line in text.splitlines() if line not in boilerplate] for text in texts)
    return ["\n".join(lines).strip() or text for lines, text in zip(kept, texts, strict=True)]


class Neighbours:
    """An exact search by the Jaccard similarity of word triples, among the texts that were added.

    Two sets that are similar enough must share one of their rarest members, so only those are
    indexed.
    """

    def __init__(self, texts: Sequence[str], similarity: float) -> None:
        self._sets = list(map(_shingles, texts))
        self._similarity = similarity
        self._spread = Counter(shingle for each in self._sets for shingle in each)
        self._holders: dict[int, list[int]] = defaultdict(list)

    def add(self, number: int) -> None:
        for shingle in self._rarest(number):
            self._holders[shingle].append(number)

    def candidates(self, number: int) -> Iterator[int]:
        """Every added text that is similar, and some that are not."""
        lists = (self._holders.get(shingle, ()) for shingle in self._rarest(number))
        return iter(sorted(set().union(*lists)))

    def similar(self, first: int, second: int) -> bool:
        a, b = self._sets[first], self._sets[second]
        shared = len(a & b)
        return shared / (len(a) + len(b) - shared) >= self._similarity

    def _rarest(self, number: int) -> list[int]:
        ordered = sorted(self._sets[number], key=lambda shingle: (self._spread[shingle], shingle))
        return ordered[: len(ordered) - math.floor(self._similarity * len(ordered)) + 1]


def _shingles(text: str) -> frozenset[int]:
    found = words(text) or [text]
    starts = range(max(len(found) - SHINGLE + 1, 1))
    return frozenset(hash(tuple(found[start : start + SHINGLE])) for start in starts)
