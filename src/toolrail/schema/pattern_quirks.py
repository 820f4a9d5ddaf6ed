"""Patterns as generators write them: in another language's syntax, or at odds with a format."""

import re
from functools import lru_cache

from toolrail.schema.patterns import (
    Language,
    PatternError,
    UnsupportedPattern,
    format_language,
    search_language,
)

# Each ends in a range, so that a dash after it stays a dash.
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t-\t",
    "cntrl": r"\x7f\x00-\x1f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "_0-9A-Za-z",
    "xdigit": "0-9A-Fa-f",
}
_MEMBER = re.compile(rf"\\.|\[:(\^?)({'|'.join(_POSIX)}):\]", re.DOTALL)
_CLASS = re.compile(rf"\\.|\[(?P<members>\^?\]?(?:{_MEMBER.pattern}|[^\]])*+)", re.DOTALL)
_LITERAL = re.compile(r"/(.+)/([dgimsuvxy]*)", re.DOTALL)
_WIDER_FORMATS = {"date-time": "iso-date-time", "time": "iso-time", "duration": "iso-duration"}
_NONSENSE = "T:T"  # No time holds it, so a pattern that allows it doesn't spell times out.


def pattern_meant(pattern: str) -> str:
    """The pattern without POSIX classes, and without slashes that keep it from ever matching."""
    if "[:" in pattern:
        pattern = _CLASS.sub(_without_posix, pattern)
    if (literal := _LITERAL.fullmatch(pattern)) and _never_matches(pattern):
        flags = "".join(flag for flag in "imsx" if flag in literal[2])
        return f"(?{flags}){literal[1]}" if flags else literal[1]
    return pattern


@lru_cache(maxsize=256)
def format_meant(name: str, pattern: str) -> str | None:
    """The format to enforce beside a pattern, which is what the tool really parses."""
    if (standard := format_language(name)) is None:
        return name
    try:
        written = search_language(pattern)
        if wider := format_language(_WIDER_FORMATS.get(name, "")):
            spells_out = not _overlap(written, search_language(_NONSENSE))
            if spells_out and _overlap(written, Language(wider.dfa & ~standard.dfa)):
                return _WIDER_FORMATS[name]
        return name if _overlap(written, standard) else None
    except (PatternError, UnsupportedPattern):  # Reading the pattern itself reports these.
        return name


def _overlap(written: Language, other: Language) -> bool:
    return (written.dfa & other.dfa).shortest(written.min_length, written.max_length) is not None


def _never_matches(literal: str) -> bool:
    try:
        return search_language(literal).dfa.is_empty
    except (PatternError, UnsupportedPattern):
        return literal.startswith("/^")


def _without_posix(found: re.Match[str]) -> str:
    return "[" + _MEMBER.sub(_ranges, found["members"]) if found["members"] else found[0]


def _ranges(member: re.Match[str]) -> str:
    negated, name = member.groups()
    if not negated:
        return _POSIX.get(name, member[0])
    others = (point for point in range(128) if not re.match(f"[{_POSIX[name]}]", chr(point)))
    return "".join(rf"\x{point:02x}" for point in others) + r"\x80-\U0010ffff"
