"""The lexical half of the parser: escapes and character classes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from toolrail.schema.patterns.charsets import CODE_POINTS, CharSet, complement, span, union
from toolrail.schema.patterns.limits import PatternError, Work
from toolrail.schema.patterns.tree import Dialect, Node, chars_by_dialect
from toolrail.schema.patterns.unicode import fold_case, shorthand, unicode_property

_CONTROLS = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_SHORTHAND = re.compile(r"[dDsSwW]")
_PROPERTY = re.compile(r"([pP])(?:\{([\w= .&-]{1,80})\}|([CLMNPSZ]))", re.ASCII)
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_HEX = re.compile(
    r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|[ux]\{([0-9a-fA-F]{1,8})\}"
)
_OCTAL = re.compile(r"[0-3][0-7]{0,2}|[4-7][0-7]?")
_CONTROL_LETTER = re.compile(r"c([A-Za-z])")
_NAMED_CHARACTER = re.compile(r"N\{([^}]{1,100})\}")
_RANGE_DASH = re.compile(r"-(?=[^\]])")
# ECMA-262 closes a class at once in `[]a]`, but with the u flag it then refuses the stray bracket.
_LEADING_BRACKET = re.compile(r"\](?=(?:\\.|[^\\\[\]])*+\])", re.DOTALL)


class Scanner:
    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.flags: frozenset[str] = frozenset()
        self.work = Work()

    def error(self, reason: str) -> PatternError:
        return PatternError(f"{reason} at position {self.position}")

    def peek(self) -> str:
        return self.source[self.position : self.position + 1]

    def take(self, text: str) -> bool:
        found = self.source.startswith(text, self.position)
        if found:
            self.position += len(text)
        return found

    def match(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        found = syntax.match(self.source, self.position)
        if found:
            self.position = found.end()
        return found

    def next_char(self, reason_if_none: str) -> str:
        char = self.peek()
        if not char:
            raise self.error(reason_if_none)
        self.position += 1
        return char

    def literal(self, point: int) -> Node:
        chars = span(point, point)
        return chars_by_dialect(
            self._folded(chars, Dialect.ECMA), self._folded(chars, Dialect.PYTHON)
        )

    def surrogate_pair(self) -> Node | None:
        """A character written as two escapes, as ECMA-262 reads it."""
        if self.peek() != "\\" or not (
            pair := _SURROGATE_PAIR.match(self.source, self.position + 1)
        ):
            return None
        self.position = pair.end()
        return self.literal(_joined(pair))

    def escaped_chars(self) -> Node:
        """What follows a backslash outside a class."""
        return self._in_both_dialects(self._escape_as_set)

    def bracketed_chars(self) -> Node:
        """What follows an opening bracket."""
        return self._in_both_dialects(self._class)

    def _in_both_dialects(self, read: Callable[[Dialect], CharSet]) -> Node:
        start = self.position
        ecma = python = read(Dialect.ECMA)
        if self.flags or self.source.find("\\", start - 1, self.position) >= 0:
            self.position = start
            python = read(Dialect.PYTHON)
        self.work.spend((len(ecma) + len(python)) // 4)
        return chars_by_dialect(ecma, python)

    def _escape_as_set(self, dialect: Dialect) -> CharSet:
        found = self._escape(dialect)
        return self._folded(span(found, found), dialect) if isinstance(found, int) else found

    def _class(self, dialect: Dialect) -> CharSet:
        negated = self.take("^")
        listed: list[CharSet] = []
        named: list[CharSet] = []
        bracket_first = _LEADING_BRACKET.match(self.source, self.position) is not None
        while bracket_first or not self.take("]"):
            bracket_first = False
            members = [self._member(dialect)]
            if self.match(_RANGE_DASH):
                first, last = members[0], self._member(dialect)
                if isinstance(first, int) and isinstance(last, int):
                    listed.append(self._range(first, last, dialect))
                    continue
                members += (ord("-"), last)  # Beside a shorthand, as in [\w-.], a dash is itself.
            listed += (span(member, member) for member in members if isinstance(member, int))
            named += (member for member in members if not isinstance(member, int))
        chars = self._folded(union(*listed), dialect)
        if named:
            chars = union(chars, *named)
        return complement(chars) if negated else chars

    def _range(self, first: int, last: int, dialect: Dialect) -> CharSet:
        if first > last and dialect is Dialect.ECMA:
            raise self.error("a character range is out of order")
        self.work.spend(min(abs(last - first), 0x10000) // 8)  # `re` compiles it point by point.
        return span(first, last) if first <= last else ()

    def _member(self, dialect: Dialect) -> int | CharSet:
        char = self.next_char("a character class isn't closed")
        return self._escape(dialect) if char == "\\" else ord(char)

    def _escape(self, dialect: Dialect) -> int | CharSet:
        if found := self.match(_SHORTHAND):
            return shorthand(found[0], dialect, "a" in self.flags)
        if found := self.match(_PROPERTY):
            self.work.spend(5_000)
            chars = self._folded(unicode_property(found[2] or found[3]), dialect)
            return chars if found[1] == "p" else complement(chars)
        if dialect is Dialect.ECMA and (found := self.match(_SURROGATE_PAIR)):
            return _joined(found)
        return self._escaped_point()

    def _escaped_point(self) -> int:
        if found := self.match(_HEX):
            point = int(next(filter(None, found.groups())), 16)
            if point >= CODE_POINTS:
                raise self.error("an escape is beyond Unicode")
            return point
        if found := self.match(_OCTAL):
            return int(found[0], 8)
        if found := self.match(_CONTROL_LETTER):
            return ord(found[1]) % 32
        if found := self.match(_NAMED_CHARACTER):
            try:
                return ord(unicodedata.lookup(found[1]))
            except (KeyError, TypeError, UnicodeError):
                raise self.error(f"unknown character name {found[1]!r}") from None
        if self.source.startswith(("p{", "P{"), self.position):
            raise self.error("a Unicode property is malformed")
        if self.peek() == "c":  # Annex B: without a letter after it, the backslash is itself.
            return ord("\\")
        char = self.next_char("the pattern ends in a backslash")
        return _CONTROLS.get(char, ord(char))

    def _folded(self, chars: CharSet, dialect: Dialect) -> CharSet:
        if "i" not in self.flags:
            return chars
        self.work.spend(100 + 10 * len(chars))
        return fold_case(chars, dialect, "a" in self.flags)


def _joined(pair: re.Match[str]) -> int:
    return 0x10000 + (int(pair[1], 16) - 0xD800 << 10) + int(pair[2], 16) - 0xDC00
