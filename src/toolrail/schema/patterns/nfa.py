"""Trees to nondeterministic automata, with look-arounds left as guarded edges."""

from __future__ import annotations

from typing import NamedTuple

from toolrail.schema.patterns.charsets import EVERYTHING, NOTHING, CharSet
from toolrail.schema.patterns.limits import UnsupportedPattern, Work
from toolrail.schema.patterns.tree import (
    Anchor,
    Atomic,
    Backreference,
    ByDialect,
    Chars,
    Choice,
    Concat,
    Dialect,
    Group,
    Look,
    Node,
    Repeat,
)


class Read(NamedTuple):
    chars: CharSet
    next: int


class Fork(NamedTuple):
    options: list[int]


class AtStart(NamedTuple):
    next: int


class Ahead(NamedTuple):
    """Passes if the rest of the text is accepted from `entry`."""

    entry: int
    negated: bool
    next: int


class Behind(NamedTuple):
    """Passes if the text so far is accepted from `Nfa.behinds[which]`."""

    which: int
    negated: bool
    next: int


Instruction = Read | Fork | AtStart | Ahead | Behind

MATCHED = 0
"""Accepts whatever follows."""
FINISHED = 1
"""Accepts if nothing follows."""


class Nfa:
    """Built from the end backwards, so that each instruction is made knowing its successor."""

    def __init__(self, tree: Node, dialect: Dialect, work: Work) -> None:
        self.program: list[Instruction] = [Read(EVERYTHING, MATCHED), Read(NOTHING, FINISHED)]
        self.behinds: list[int] = []
        """The entry of each look-behind, inner ones first."""
        self.twins: dict[int, int] = {}
        """Maps the same place in each optional copy of a counted repeat to one key. Among twins,
        a later instruction has more copies left, so it accepts all that an earlier one does."""
        self._dialect = dialect
        self._work = work
        self._behind_index: dict[Node, int] = {}
        self._inside_behind = False
        self.entry = self._build(tree, MATCHED)
        if not isinstance(self.program[self.entry], AtStart):
            self.entry = self._anywhere(self.entry)

    def _add(self, instruction: Instruction) -> int:
        self.program.append(instruction)
        return len(self.program) - 1

    def _anywhere(self, entry: int) -> int:
        loop = Fork([entry])
        start = self._add(loop)
        loop.options.append(self._add(Read(EVERYTHING, start)))
        return start

    def _build(self, node: Node, after: int) -> int:
        self._work.spend(6)
        match node:
            case Chars(chars):
                return self._add(Read(chars, after))
            case Concat(items):
                for item in reversed(items):
                    after = self._build(item, after)
                return after
            case Choice(items):
                return self._add(Fork([self._build(item, after) for item in items]))
            case Repeat():
                return self._repeat(node, after)
            case Group(item):
                return self._build(item, after)
            case ByDialect():
                return self._build(node.read(self._dialect), after)
            case Look(item, behind=True):
                return self._add(Behind(self._behind(item), node.negated, after))
            case Anchor.START:
                return self._add(AtStart(after))
            case Look() | Anchor.END:
                return self._ahead(node, after)
            case Backreference():
                raise UnsupportedPattern("a back-reference isn't regular")
            case Atomic():
                raise UnsupportedPattern("atomic groups and possessive repeats aren't supported")

    def _repeat(self, node: Repeat, after: int) -> int:
        required = node.low
        if node.high is None:
            loop = Fork([after])
            entry = self._add(loop)
            loop.options.append(self._build(node.item, entry))
            if required:
                entry, required = loop.options[-1], required - 1
        else:
            entry = self._optional_copies(node.item, node.high - node.low, after)
        for _ in range(required):
            entry = self._build(node.item, entry)
        return entry

    def _optional_copies(self, item: Node, count: int, after: int) -> int:
        entry, twins_start = after, None
        for copy in range(count):
            start, behinds = len(self.program), len(self.behinds)
            entry = self._add(Fork([self._build(item, entry), after]))
            # The first copy may be laid out differently: it alone can end the whole pattern.
            if copy > 0 and count > 3 and behinds == len(self.behinds):
                twins_start = twins_start or start
                for offset in range(entry - start):
                    self.twins.setdefault(start + offset, twins_start + offset)
        return entry

    def _ahead(self, node: Look | Anchor, after: int) -> int:
        if self._inside_behind:
            raise UnsupportedPattern(r"$, \b or a look-ahead in a look-behind isn't supported")
        if isinstance(node, Look):
            entry, negated = self._build(node.item, MATCHED), node.negated
        else:
            entry, negated = FINISHED, False
        if after == MATCHED and not negated:  # Nothing else is asked of the rest of the text.
            return entry
        return self._add(Ahead(entry, negated, after))

    def _behind(self, item: Node) -> int:
        if item not in self._behind_index:
            outer, self._inside_behind = self._inside_behind, True
            entry = self._anywhere(self._build(item, FINISHED))
            self._inside_behind = outer
            self._behind_index[item] = len(self.behinds)
            self.behinds.append(entry)
        return self._behind_index[item]
