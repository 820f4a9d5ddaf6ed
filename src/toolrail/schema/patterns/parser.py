r"""Regular expressions to trees: ECMA-262 with the u flag, read as leniently as real schemas need.

What that grammar refuses is read as its author meant it: by Annex B (a stray `{`, `\-`, `[\w-.]`),
or as Python does (`\A`, `\Z`, `{,3}`, `(?P<name>...)`, `(?i)`).
"""

from __future__ import annotations

import re

from toolrail.schema.patterns import assertions
from toolrail.schema.patterns.charsets import EVERYTHING, NOTHING
from toolrail.schema.patterns.limits import MAX_NESTING, MAX_PATTERN_LENGTH, UnsupportedPattern
from toolrail.schema.patterns.scanner import Scanner
from toolrail.schema.patterns.tree import (
    Anchor,
    Atomic,
    Backreference,
    ByDialect,
    Chars,
    Choice,
    Group,
    Look,
    Node,
    Repeat,
    concat,
)

_QUANTIFIER = re.compile(r"[*+?]|\{(?:([0-9]+)|([0-9]*),([0-9]*))\}")
_SHORT_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ASSERTION = re.compile(r"[$^]|\\[ABZbz]")
_COMMENTS = re.compile(r"(?:\(\?#(?:\\.|[^\\)])*+\))*+", re.DOTALL)
_VERBOSE_FILLER = re.compile(
    r"(?:\(\?#(?:\\.|[^\\)])*+\)|\s|#(?:\\.|[^\\\n])*+)*+", re.ASCII | re.DOTALL
)
_LOOK = re.compile(r"\?(<?)([=!])")
_GROUP_NAME = re.compile(r"\?P?<([^\W\d][\w$]*|\$[\w$]*)>")
_FLAGS = re.compile(r"\(\?([aimsux]+)\)")
_SCOPED_FLAGS = re.compile(r"\?([aimsux]*)(?:-([imsx]+))?:")
_NAMED_REFERENCE = re.compile(r"\\k<([\w$]+)>|\(\?P=(\w+)\)")
_NUMBERED_REFERENCE = re.compile(r"\\([1-9][0-9]{0,5})")
_GROUP_OPENERS = re.compile(r"\\.|\[(?:\\.|[^\\\]])*+\]?|(\((?!\?)|\(\?P?<(?![=!]))", re.DOTALL)


def parse(pattern: str) -> Node:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise UnsupportedPattern(f"the pattern is longer than {MAX_PATTERN_LENGTH:,} characters")
    return _Parser(pattern).parse()


class _Parser(Scanner):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._depth = 0
        self._groups = 0
        # Whether \7 is a back-reference or an octal escape depends on groups still to come.
        self._total_groups = sum(map(bool, _GROUP_OPENERS.findall(source)))
        self._names: set[str] = set()
        self._referenced_names: set[str] = set()

    def parse(self) -> Node:
        tree = self._choice()
        if self.peek():
            raise self.error("a closing parenthesis has no opening one")
        if unknown := self._referenced_names - self._names:
            raise self.error(f"no group is named {min(unknown)!r}")
        return tree

    def _choice(self) -> Node:
        options = [self._sequence()]
        while self.take("|"):
            options.append(self._sequence())
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _sequence(self) -> Node:
        items = []
        self._skip_comments()
        while self.peek() not in ("", "|", ")"):
            if found := self.match(_ASSERTION):
                items.append(self._assertion(found[0]))
            elif found := self.match(_FLAGS):
                self._set_flags(found[1])
            elif pair := self.surrogate_pair():  # Python wants the first half, which no text holds.
                items.append(ByDialect(self._quantified(pair), Chars(NOTHING)))
            else:
                items.append(self._quantified(self._atom()))
            self._skip_comments()
        return concat(*items)

    def _skip_comments(self) -> None:
        self.match(_VERBOSE_FILLER if "x" in self.flags else _COMMENTS)

    def _set_flags(self, added: str, removed: str = "") -> None:
        self.flags = self.flags.union(added).difference(removed, "a" if "u" in added else "")

    def _assertion(self, text: str) -> Node:
        if text in (r"\b", r"\B"):
            return assertions.word_boundary(negated=text == r"\B", ascii_only="a" in self.flags)
        if text == "^" and "m" in self.flags:
            return assertions.LINE_START
        if text == "$":
            return assertions.LINE_END if "m" in self.flags else assertions.DOLLAR
        return Anchor.START if text in ("^", r"\A") else Anchor.END

    def _quantified(self, item: Node) -> Node:
        self._skip_comments()
        found = self.match(_QUANTIFIER)
        if not found:
            return item
        low, high = _SHORT_QUANTIFIERS.get(found[0]) or self._bounds(*found.groups())
        if self.take("+"):
            return Atomic(Repeat(item, low, high))
        return Repeat(item, low, high, lazy=self.take("?"))

    def _bounds(self, exact: str | None, least: str, most: str) -> tuple[int, int | None]:
        if exact:
            least = most = exact
        if max(len(least), len(most)) > 18:
            raise UnsupportedPattern("a repeat count has more than 18 digits")
        low, high = int(least or 0), int(most) if most else None
        if high is not None and high < low:
            raise self.error("a repeat's maximum is below its minimum")
        return low, high

    def _atom(self) -> Node:
        if _QUANTIFIER.match(self.source, self.position):
            raise self.error("there is nothing to repeat")
        if self.peek() in "\\(" and (reference := self._backreference()):
            return reference
        match self.next_char("the pattern ends early"):
            case "(":
                return self._group()
            case "[":
                return self.bracketed_chars()
            case "\\":
                return self.escaped_chars()
            case ".":
                return Chars(EVERYTHING) if "s" in self.flags else assertions.NOT_LINE_END
            case char:
                return self.literal(ord(char))

    def _backreference(self) -> Node | None:
        if found := self.match(_NAMED_REFERENCE):
            self._referenced_names.add(found[1] or found[2])
            return Backreference(found[1] or found[2], "i" in self.flags)
        found = _NUMBERED_REFERENCE.match(self.source, self.position)
        if found and int(found[1]) <= self._total_groups:
            self.position = found.end()
            return Backreference(int(found[1]), "i" in self.flags)
        return None

    def _group(self) -> Node:
        if found := self.match(_SCOPED_FLAGS):
            return self._group_body(found[1], found[2] or "")
        if found := self.match(_LOOK):
            return Look(self._group_body(), behind=bool(found[1]), negated=found[2] == "!")
        if self.take("?>"):
            return Atomic(self._group_body())
        if self.take("?("):
            raise UnsupportedPattern("conditional groups aren't supported")
        self._groups += 1
        labels: tuple[int | str, ...] = (self._groups,)
        if found := self.match(_GROUP_NAME):
            self._names.add(found[1])
            labels += (found[1],)
        elif self.peek() == "?":
            raise self.error("unknown kind of group")
        return Group(self._group_body(), labels)

    def _group_body(self, added_flags: str = "", removed_flags: str = "") -> Node:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise UnsupportedPattern(f"groups are nested more than {MAX_NESTING} deep")
        outer_flags = self.flags
        self._set_flags(added_flags, removed_flags)
        body = self._choice()
        if not self.take(")"):
            raise self.error("a group isn't closed")
        self.flags = outer_flags
        self._depth -= 1
        return body
