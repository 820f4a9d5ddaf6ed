"""Parsed regular expressions."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from toolrail.schema.patterns.charsets import CharSet


class Dialect(Enum):
    ECMA = "ECMA-262"
    PYTHON = "Python"


class Anchor(Enum):
    """The very start or the very end of the text."""

    START = "start"
    END = "end"


@dataclass(frozen=True, slots=True)
class Chars:
    chars: CharSet


@dataclass(frozen=True, slots=True)
class Concat:
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    item: Node
    low: int
    high: int | None
    lazy: bool = False


@dataclass(frozen=True, slots=True)
class Look:
    item: Node
    behind: bool = False
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Group:
    """Captures what its item matches, under a number and perhaps a name."""

    item: Node
    labels: tuple[int | str, ...]


@dataclass(frozen=True, slots=True)
class Backreference:
    label: int | str
    ignore_case: bool = False


@dataclass(frozen=True, slots=True)
class Atomic:
    """Keeps its item's first match, and never backtracks into it."""

    item: Node


@dataclass(frozen=True, slots=True)
class ByDialect:
    """Syntax that the two dialects read differently, such as `\\d` or `$`."""

    ecma: Node
    python: Node

    def read(self, dialect: Dialect) -> Node:
        return self.ecma if dialect is Dialect.ECMA else self.python


Node = Anchor | Chars | Concat | Choice | Repeat | Look | Group | Backreference | Atomic | ByDialect


def concat(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Concat(items)


def chars_by_dialect(ecma: CharSet, python: CharSet) -> Node:
    return Chars(ecma) if ecma == python else ByDialect(Chars(ecma), Chars(python))


def fixed_width(node: Node) -> int | None:
    """How many characters each match has; None if that varies or the node asserts something."""
    match node:
        case Chars() | ByDialect(Chars(), Chars()):
            return 1
        case Group(item):
            return fixed_width(item)
        case Repeat(item, low, high) if low == high:
            width = fixed_width(item)
            return None if width is None else width * low
        case Concat(items):
            widths = [fixed_width(item) for item in items]
            return None if None in widths else sum(filter(None, widths))
        case Choice(items):
            options = {fixed_width(item) for item in items}
            return options.pop() if len(options) == 1 else None
    return None
