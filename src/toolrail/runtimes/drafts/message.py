"""A prompt's last message, from which most of a call's values come."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Container
from dataclasses import dataclass
from decimal import Decimal

MAX_BYTES = 4096
MAX_MATCH = 32
MAX_REPEATS = 16
STEM = 4
NUMBER_KINDS = ("number", "numeral")
VALUE_KINDS = (*NUMBER_KINDS, "code", "quoted", "name")
"""The others are `first` in a sentence, `common` and `plain`."""

_WORD = re.compile(
    rb"""(?P<number>(?<![\w.-])-?\d{1,30}(?:,\d{3}(?!\d))*(?:\.\d+)?)(?![\w.-]{0,30}[.-]\d)
    | (?P<quoted>(?<=\W['"])[\w\x80-\xff]+(?:[.-]\w+)*)
    | (?P<code>[A-Za-z_]{0,30}\d\w*(?:[.-]\w+)*)
    | (?P<first>(?:\A|(?<=[.?!]\ )|(?<=\n))[A-Z][\w\x80-\xff]*)
    | (?P<name>[A-Z][\w\x80-\xff]*)
    | (?P<plain>[\w\x80-\xff]+)""",
    re.VERBOSE,
)
_STEMMED = re.compile(rb"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_NUMERALS = b"zero one two three four five six seven eight nine ten eleven twelve".split()
_MONTHS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_DATE = re.compile(rb"(%s)[a-z]*\W{1,2}(\d\d?)[a-z]{0,2}\W{1,2}(\d{4})" % b"|".join(_MONTHS))
_EXPONENTS = {b"%": -2, b"thousand": 3, b"million": 6, b"billion": 9}
_SCALE = re.compile(rb" ?(%s)" % b"|".join(_EXPONENTS))


@dataclass(frozen=True, slots=True, eq=False)
class Word:
    place: int
    """Among the message's words."""
    start: int
    end: int
    kind: str
    stem: bytes
    spellings: dict[bytes, str]
    """The ways in which a value might begin with it, each with a name for the way."""


class Message:
    def __init__(self, text: bytes, common_words: Container[bytes] = ()) -> None:
        self.text = text = text[-MAX_BYTES:]
        self.stems = stems(text)
        self.words = [_word(*each, common_words) for each in enumerate(_WORD.finditer(text))]
        self._folded = text.lower()
        self._spelled_as: dict[bytes, list[Word]] = {}
        for word in self.words:
            for spelling in word.spellings:
                self._spelled_as.setdefault(spelling.lower(), []).append(word)

    def word_at(self, place: int) -> Word | None:
        return self.words[place] if 0 <= place < len(self.words) else None

    def place_of(self, offset: int) -> int:
        """Of the first word that ends past the offset."""
        return bisect_right(self.words, offset, key=lambda word: word.end)

    def has_at(self, offset: int, text: bytes) -> bool:
        return self._folded.startswith(text.lower(), offset)

    def source_of(self, value: bytes, used: Collection[Word], after: int) -> list[Word]:
        """The words that a value came from: if possible unused ones, and past the place `after`."""
        if not (first := _WORD.search(value)):
            return []
        value, key = value[first.start() :], first[0].lower()
        starts = self._spelled_as.get(key) or self._spelled_as.get(key.removesuffix(b".0"))
        if not starts:
            return []
        word = min(
            starts[:MAX_REPEATS],
            key=lambda w: (not self.has_at(w.start, value), w in used, w.place < after),
        )
        if not self.has_at(word.start, value):
            return [word]
        return self.words[word.place : self.place_of(word.start + len(value) - 1) + 1]

    def copied(self, output: bytes) -> range:
        """Where the longest ending of `output` that starts a word stands here."""
        ending = output[-MAX_MATCH:].lower()
        for start in range(len(ending)):
            if start and ending[start - 1 : start].isalnum():
                continue
            place = -1
            while (place := self._folded.find(ending[start:], place + 1)) >= 0:
                if not self._folded[place - 1 : place].isalnum():
                    return range(place, place + len(ending) - start)
        return range(0)


def _word(place: int, match: re.Match[bytes], common_words: Container[bytes]) -> Word:
    text, (start, end), kind = match[0], match.span(), str(match.lastgroup)
    folded, spellings = text.lower(), {text: "as it is"}
    if kind == "number":
        spellings = {(digits := text.replace(b",", b"")): "as it is"}
        if scale := _SCALE.match(match.string, end):
            scaled = Decimal(digits.decode()).scaleb(_EXPONENTS[scale[1]])
            spellings[f"{scaled:f}".encode()] = f"times {scale[1].decode()}"
    elif folded in _NUMERALS:
        kind, spellings = "numeral", {b"%d" % _NUMERALS.index(folded): "in digits"}
    elif date := _DATE.match(match.string, start):
        iso = b"%s-%02d-%02d" % (date[3], _MONTHS.index(date[1]) + 1, int(date[2]))
        spellings = {iso: "as a date", text: "as a month"}
    elif text == b"I" or (kind == "plain" and folded in common_words):
        kind = "common"
    return Word(place, start, end, kind, folded[:STEM], spellings)


def stems(text: bytes) -> set[bytes]:
    return {word[:STEM].lower() for word in _STEMMED.findall(text)}


def utf8(text: str) -> bytes:
    return text.encode(errors="ignore")


def shape_of(text: bytes) -> str:
    """What sort of character the text starts with."""
    if text[:1] == b" " and text[1:2].strip():
        return "space " + shape_of(text[1:])
    if (first := text[:1]).isdigit():
        return "digit"
    if first.isalpha() or not first.isascii():
        return "capital" if first.isupper() else "letter"
    return "space" if not first.strip() else first.decode() if first in b"\"',.-_:" else "mark"
