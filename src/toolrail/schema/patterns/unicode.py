"""The named sets of characters: shorthand classes, Unicode properties and case folding."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from toolrail.schema.patterns.charsets import (
    CODE_POINTS,
    CharSet,
    chars_of,
    complement,
    difference,
    ranges,
    span,
    union,
)
from toolrail.schema.patterns.limits import PatternError
from toolrail.schema.patterns.tree import Dialect

LINE_ENDS = {Dialect.ECMA: chars_of("\n\r\u2028\u2029"), Dialect.PYTHON: chars_of("\n")}

_ASCII = {
    "d": span(0x30, 0x39),
    "w": union(span(0x30, 0x39), span(0x41, 0x5A), span(0x61, 0x7A), chars_of("_")),
    "s": chars_of(" \t\n\v\f\r"),
}
_ECMA_SPACES = union(
    _ASCII["s"], span(0x2000, 0x200A), chars_of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")
)
_TURKISH_IS = chars_of("İı")  # Python folds these to i; ECMA-262 doesn't.
_LETTERED_PLANES = 0x40000  # No letter, digit or space lies beyond.


@cache
def shorthand(letter: str, dialect: Dialect, ascii_only: bool) -> CharSet:
    r"""The class `\d`, `\w` or `\s`, or its complement for a capital letter."""
    if letter.isupper():
        return complement(shorthand(letter.lower(), dialect, ascii_only))
    if ascii_only:
        return _ASCII[letter]
    if dialect is Dialect.ECMA:
        return _ECMA_SPACES if letter == "s" else _ASCII[letter]
    return _spans(re.finditer(rf"\{letter}+", _code_points(_LETTERED_PLANES)))


@lru_cache(maxsize=256)
def unicode_property(name: str) -> CharSet:
    r"""The characters of `\p{name}`: a general category, a script or a binary property."""
    import regex  # type: ignore[import-untyped,unused-ignore]

    try:
        runs = regex.compile(rf"\p{{{name}}}+")
    except (regex.error, OverflowError):
        raise PatternError(f"unknown Unicode property {name!r}") from None
    return _spans(runs.finditer(_code_points(CODE_POINTS)))


@lru_cache(maxsize=1024)
def fold_case(chars: CharSet, dialect: Dialect, ascii_only: bool) -> CharSet:
    """Add the characters that equal one of these when case is ignored."""
    cased_text, uncased = _cased()
    if dialect is Dialect.ECMA:
        uncased = union(uncased, _TURKISH_IS)
    cased = difference(chars, uncased)
    if not cased:
        return chars
    source = "".join(rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in ranges(cased))
    flags = re.IGNORECASE | (re.ASCII if ascii_only else re.UNICODE)
    folded = chars_of("".join(re.findall(f"[{source}]", cased_text, flags)))
    return union(chars, difference(folded, uncased))


@cache
def _cased() -> tuple[str, CharSet]:
    """The characters that have another case, and the set of all the rest."""
    text = "".join(char for char in _code_points(0x20000) if char.lower() != char.upper())
    return text, complement(chars_of(text))


def _code_points(stop: int) -> str:
    """A text in which each character's position is its code point."""
    import numpy as np

    return np.arange(stop, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def _spans(matches: Iterable[Any]) -> CharSet:
    return tuple(point for match in matches for point in match.span())
