"""A small language of grammar rules, and its assembler. native/syntax.hpp explains each `Op`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from toolrail import _native
from toolrail._native import Codec, Op
from toolrail.constraint.marks import Mark
from toolrail.schema.patterns import ANY, Dfa
from toolrail.schema.patterns.caching import cached
from toolrail.schema.shapes import Strings

Rule: TypeAlias = "str | tuple[Rule, ...] | Either | Several | Do | Run | Text | Mark"
"""A string is literal markup, and a tuple is a sequence."""


@dataclass(frozen=True, slots=True)
class Either:
    """Where an output has two readings, the earlier option wins."""

    options: tuple[Rule, ...]


@dataclass(frozen=True, slots=True)
class Several:
    item: Rule
    separator: Rule = ()


@dataclass(frozen=True, slots=True)
class Do:
    op: Op
    operand: int = 0
    codec: Codec | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """Runs a named rule on a part of the shape."""

    op: Op
    rule: str


@dataclass(frozen=True, slots=True)
class Text:
    dfa: Dfa | None
    max_length: int | None = None
    usual: str | None = None
    """Makes it whitespace, of which templates write this."""


@dataclass(frozen=True, slots=True)
class Syntax:
    native: _native.Syntax
    marks: tuple[Mark, ...]


MORE, DONE, FINISH = Do(Op.MORE), Do(Op.DONE), Do(Op.FINISH)


def either(*options: Rule) -> Rule:
    return options[0] if len(options) == 1 else Either(options)


def optional(*sequence: Rule) -> Rule:
    return Either((sequence, ()))


def factored(sequences: list[tuple[Rule, ...]]) -> Rule:
    """Any of the sequences. Shared beginnings are merged, so they are read on one stack."""
    rests: dict[Rule, list[tuple[Rule, ...]]] = {}
    for sequence in sorted(dict.fromkeys(sequences), key=lambda each: not each):  # Longer wins.
        rests.setdefault(sequence[:1], []).append(sequence[1:])
    options = [
        (first, tails[0] if len(tails) == 1 else factored(tails)) for first, tails in rests.items()
    ]
    return either(*options)


@cached
def native_dfa(dfa: Dfa | None) -> _native.Dfa:
    return _native.load_dfa(ANY if dfa is None else dfa)


def assemble(root: Rule, rules: Mapping[str, Rule]) -> Syntax:
    return _Assembler(rules).assemble(root)


class _Assembler:
    """Works backwards: each rule is given the address that follows it, and returns its own."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._code: list[tuple[Op, int, int, Codec | None]] = []
        self._entries: dict[str, int] = {}
        self._texts: dict[Text, int] = {}
        self._marks: dict[Mark, int] = {}

    def assemble(self, root: Rule) -> Syntax:
        start = self._emit((root, FINISH), 0)
        texts = [
            (Strings(dfa=text.dfa, max_length=text.max_length), text.usual) for text in self._texts
        ]
        return Syntax(_native.load_syntax(self._code, texts, start, native_dfa), tuple(self._marks))

    def _add(self, op: Op, operand: int, then: int, codec: Codec | None = None) -> int:
        self._code.append((op, operand, then, codec))
        return len(self._code) - 1

    def _emit(self, rule: Rule, then: int) -> int:
        match rule:
            case str():
                for byte in reversed(rule.encode()):
                    then = self._add(Op.BYTE, byte, then)
                return then
            case tuple():
                for part in reversed(rule):
                    then = self._emit(part, then)
                return then
            case Either(options):
                *earlier, last = (self._emit(option, then) for option in options)
                for address in reversed(earlier):
                    last = self._add(Op.SPLIT, last, address)
                return last
            case Several():
                return self._several(rule, then)
            case Do(op, operand, codec):
                return self._add(op, operand, then, codec)
            case Run(op, name):
                return self._add(op, self._entry(name), then)
            case Text():
                return self._add(Op.TEXT, self._texts.setdefault(rule, len(self._texts)), then)
            case Mark():
                return self._add(Op.MARK, self._marks.setdefault(rule, len(self._marks)), then)

    def _several(self, rule: Several, then: int) -> int:
        split = self._add(Op.SPLIT, 0, 0)
        item = self._emit(rule.item, split)
        self._code[split] = (Op.SPLIT, then, self._emit(rule.separator, item), None)
        return item

    def _entry(self, name: str) -> int:
        """Rules may be recursive, so an entry is reserved first and filled in afterwards."""
        if name not in self._entries:
            entry = self._entries[name] = self._add(Op.FINISH, 0, 0)
            first = self._emit(self._rules[name], self._add(Op.RETURN, 0, 0))
            self._code[entry] = self._code[first]
        return self._entries[name]
