"""Deterministic automata over Unicode scalar values, and their algebra."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from toolrail.schema.patterns import lengths
from toolrail.schema.patterns.caching import cached
from toolrail.schema.patterns.charsets import CODE_POINTS, SURROGATES, Alphabet
from toolrail.schema.patterns.limits import Work, check_states
from toolrail.schema.patterns.minimize import Edges, minimize

State = TypeVar("State", bound=Hashable)

DEAD = -1


@dataclass(frozen=True, repr=False)
class Dfa:
    """A set of texts. Minimal and canonical, so equal sets are equal automata.

    State 0 is the start, and every state reaches an accepting one. The empty set has no states.
    """

    starts: tuple[int, ...]
    """The first code point of each interval, ascending from 0."""
    classes: tuple[int, ...]
    """The class of each interval."""
    table: tuple[tuple[int, ...], ...]
    """The next state by state and class, or -1."""
    accepting: tuple[bool, ...]

    @classmethod
    def from_edges(cls, alphabet: Alphabet, edges: Sequence[Edges], accepts: Sequence[bool]) -> Dfa:
        return cls(*minimize(alphabet, edges, accepts))

    @classmethod
    def explore(
        cls,
        alphabet: Alphabet,
        start: State,
        moves: Callable[[State], Iterable[tuple[State, int]]],
        accepts: Callable[[State], bool],
    ) -> Dfa:
        """Build from `moves`, which gives a state's targets with their disjoint class sets."""
        states, number, edges = [start], {start: 0}, []
        for state in states:
            row: Edges = {}
            for target, classes in moves(state):
                index = number.setdefault(target, len(states))
                if index == len(states):
                    states.append(target)
                row[index] = row.get(index, 0) | classes
            edges.append(row)
            check_states(len(states))
        return cls.from_edges(alphabet, edges, [accepts(state) for state in states])

    @property
    def is_empty(self) -> bool:
        return not self.table

    @property
    def is_universal(self) -> bool:
        return self == ANY

    @property
    def weight(self) -> int:
        """Roughly the machine words that this holds, for bounding caches."""
        return 5 * len(self.starts) + len(self.table) * (40 + len(self._class_sizes))

    def matches(self, text: str) -> bool:
        return (state := self.after(0, text)) != DEAD and self.accepting[state]

    def after(self, state: int, text: str) -> int:
        starts, classes, table = self.starts, self.classes, self.table
        for char in text if table else ():
            if state == DEAD:
                break
            state = table[state][classes[bisect_right(starts, ord(char)) - 1]]
        return state if table else DEAD

    def shortest(self, min_length: int = 0, max_length: int | None = None) -> int | None:
        """The least length of a member within the bounds, if there is one."""
        length = None if self.is_empty else _shortest(self, min_length)
        if length is None or length < 0 or (max_length is not None and length > max_length):
            return None
        return length

    def count(self, limit: int, min_length: int = 0, max_length: int | None = None) -> int:
        """How many members are within the bounds, or `limit` if that is fewer."""
        if self.shortest(min_length, max_length) is None:
            return 0
        return _count(self, limit, min_length, max_length)

    def __and__(self, other: Dfa) -> Dfa:
        if self.is_empty or other.is_universal or self == other:
            return self
        if other.is_empty or self.is_universal:
            return other
        return _product(self, other, operator.and_)

    def __or__(self, other: Dfa) -> Dfa:
        if other.is_empty or self.is_universal or self == other:
            return self
        if self.is_empty or other.is_universal:
            return other
        return _product(self, other, operator.or_)

    def __sub__(self, other: Dfa) -> Dfa:
        if self.is_empty or other.is_empty:
            return self
        return _product(self, other, operator.gt)  # On booleans, > is "and not".

    def __invert__(self) -> Dfa:
        return ANY - self

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<Dfa of {len(self.table)} states and {len(self._class_sizes)} classes>"

    @cached_property
    def _hash(self) -> int:
        return hash((self.starts, self.classes, self.table, self.accepting))

    @cached_property
    def _class_sizes(self) -> list[int]:
        sizes = [0] * (max(self.classes) + 1)
        stops = (*self.starts[1:], CODE_POINTS)
        for start, stop, class_ in zip(self.starts, stops, self.classes, strict=True):
            sizes[class_] += stop - start
        return sizes

    def _total(self, state: int, values: Sequence[int]) -> dict[int, int]:
        """For each target of a state, the sum of `values` over the classes that lead there."""
        totals: dict[int, int] = defaultdict(int)
        for target, value in zip(self.table[state], values, strict=True):
            totals[target] += value
        return totals


ANY = Dfa((0, *SURROGATES), (0, 1, 0), ((0, DEAD),), (True,))


@cached
def _shortest(dfa: Dfa, min_length: int) -> int:
    successors = [frozenset(row) - {DEAD} for row in dfa.table]
    return lengths.shortest(successors, dfa.accepting, min_length)


@cached
def _count(dfa: Dfa, limit: int, min_length: int, max_length: int | None) -> int:
    ways = [dfa._total(state, dfa._class_sizes) for state in range(len(dfa.table))]
    for row in ways:
        row.pop(DEAD, None)
    return lengths.count(ways, dfa.accepting, limit, min_length, max_length)


@cached
def _product(left: Dfa, right: Dfa, keep: Callable[[bool, bool], bool]) -> Dfa:
    """Run both automata side by side, and accept where `keep` says so of their verdicts."""
    alphabet, left_classes, right_classes = _common_alphabet(left, right)
    left_moves = _Moves(left, left_classes, alphabet.scalars, may_die=keep(False, True))
    right_moves = _Moves(right, right_classes, alphabet.scalars, may_die=keep(True, False))
    work = Work()

    def moves(pair: tuple[int, int]) -> list[tuple[tuple[int, int], int]]:
        firsts, seconds = left_moves[pair[0]], right_moves[pair[1]]
        work.spend(20 + len(firsts) * len(seconds) // 4)
        return [
            ((first, second), shared)
            for first, first_classes in firsts
            for second, second_classes in seconds
            if (shared := first_classes & second_classes)
        ]

    def accepts(pair: tuple[int, int]) -> bool:
        first, second = pair
        return keep(
            first != DEAD and left.accepting[first], second != DEAD and right.accepting[second]
        )

    return Dfa.explore(alphabet, (0, 0), moves, accepts)


def _common_alphabet(left: Dfa, right: Dfa) -> tuple[Alphabet, list[int], list[int]]:
    """An alphabet that refines both, and each side's classes as sets of the new ones."""
    starts = sorted({*left.starts, *right.starts, *SURROGATES})
    class_of: dict[tuple[int, int] | None, int] = {}
    classes = []
    for start in starts:
        pair = (
            left.classes[bisect_right(left.starts, start) - 1],
            right.classes[bisect_right(right.starts, start) - 1],
        )
        classes.append(class_of.setdefault(None if start == SURROGATES[0] else pair, len(class_of)))
    lefts, rights = [0] * len(left._class_sizes), [0] * len(right._class_sizes)
    for sides, class_ in class_of.items():
        if sides is not None:
            lefts[sides[0]] |= 1 << class_
            rights[sides[1]] |= 1 << class_
    return Alphabet(starts, classes, sum(lefts)), lefts, rights


class _Moves(dict[int, list[tuple[int, int]]]):
    """One side of a product: each state's moves in the common alphabet, found on demand."""

    def __init__(self, dfa: Dfa, classes: list[int], scalars: int, *, may_die: bool) -> None:
        super().__init__({DEAD: [(DEAD, scalars)]})
        self._dfa, self._classes, self._may_die = dfa, classes, may_die

    def __missing__(self, state: int) -> list[tuple[int, int]]:
        targets = self._dfa._total(state, self._classes)
        if not self._may_die:
            targets.pop(DEAD, None)
        moves = self[state] = list(targets.items())
        return moves
