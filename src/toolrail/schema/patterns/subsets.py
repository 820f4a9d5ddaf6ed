"""The subset construction, extended to look-arounds.

A *thread* is an instruction that waits for a character, with the *conditions* that look-aheads
have put on the rest of the text. A *state* is a set of threads. A condition is itself a state,
which must come to accept, or (written `~state`) must not; it advances with its thread until it
is settled. A *context* is what look-behinds know: the instructions that each has reached.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from toolrail.schema.patterns.charsets import divide
from toolrail.schema.patterns.dfa import Dfa
from toolrail.schema.patterns.limits import Work
from toolrail.schema.patterns.nfa import FINISHED, MATCHED, Ahead, AtStart, Behind, Fork, Nfa, Read
from toolrail.schema.patterns.tree import Dialect, Node

T = TypeVar("T", bound=Hashable)

Conditions = frozenset[int]
Threads = frozenset[int]
Context = tuple[Threads, ...]
Step = tuple[int, Conditions]
"""An instruction to go on from, and the conditions still open."""

_NONE: frozenset[int] = frozenset()
_NEVER, _ALWAYS = 0, 1


def to_dfa(tree: Node, dialect: Dialect, work: Work) -> Dfa:
    """The texts in which the tree matches somewhere."""
    subsets = _Subsets(Nfa(tree, dialect, work), work)
    return Dfa.explore(subsets.alphabet, subsets.start, subsets.moves, subsets.accepts)


class _Numbering(Generic[T]):
    def __init__(self, first: int = 0) -> None:
        self.values: dict[int, T] = {}
        self._numbers: dict[T, int] = {}
        self._first = first

    def number(self, value: T) -> int:
        number = self._numbers.get(value)
        if number is None:
            number = self._numbers[value] = self._first + len(self.values)
            self.values[number] = value
        return number


class _Subsets:
    def __init__(self, nfa: Nfa, work: Work) -> None:
        self._nfa, self._work = nfa, work
        reads = {at: read for at, read in enumerate(nfa.program) if isinstance(read, Read)}
        self.alphabet, members = divide((read.chars for read in reads.values()), work)
        self._reads = {at: (members[read.chars], read.next) for at, read in reads.items()}
        # A thread without conditions is numbered as its instruction, which keeps most sets cheap.
        self._threads = _Numbering[Step](first=len(nfa.program))
        self._states = _Numbering[tuple[int, ...]](first=2)  # A context, then its threads.
        self._contexts = _Numbering[Context](first=1)
        self._closures: dict[tuple[Step, int], Threads] = {}
        self._moves = {_NEVER: [], _ALWAYS: [(_ALWAYS, self.alphabet.scalars)]}
        self._accepts = {_NEVER: False, _ALWAYS: True}
        self._context_moves: dict[int, list[tuple[int, int]]] = {}
        # Context 0 is the start of the text, and is never entered again.
        self._contexts.values[0] = self._context([[entry] for entry in nfa.behinds], at_start=True)
        self.start = self._state([(nfa.entry, _NONE)], 0)

    def accepts(self, state: int) -> bool:
        """Whether the text may end here."""
        if state not in self._accepts:
            threads = self._states.values[state][1:]
            self._accepts[state] = any(
                at in (MATCHED, FINISHED) and all(map(self._holds_at_end, conditions))
                for at, conditions in map(self._thread, threads)
            )
        return self._accepts[state]

    def moves(self, state: int) -> list[tuple[int, int]]:
        """The states that follow, each with the classes that lead to it."""
        if state in self._moves:
            return self._moves[state]
        context, *threads = self._states.values[state]
        steps: dict[int, list[Step]] = defaultdict(list)
        for thread in threads:
            if thread in self._reads:
                classes, after = self._reads[thread]
                steps[classes].append((after, _NONE))
            else:
                for classes, step in self._conditional_steps(*self._threads.values[thread]):
                    steps[classes].append(step)
        self._work.spend(15 + len(threads))
        return [
            (target, classes)
            for next_context, within in self._moves_of_context(context)
            for classes, taken in self._partition(within, steps)
            if (target := self._state(taken, next_context)) != _NEVER
        ]

    def _thread(self, thread: int) -> Step:
        return self._threads.values.get(thread) or (thread, _NONE)

    def _holds_at_end(self, condition: int) -> bool:
        return self.accepts(condition) if condition >= 0 else not self.accepts(~condition)

    def _partition(self, within: int, items: dict[int, list[T]]) -> list[tuple[int, list[T]]]:
        """Cut overlapping class sets into disjoint ones, each with the items that apply to it."""
        parts: list[tuple[int, list[T]]] = []
        unclaimed = within
        for classes, added in items.items():
            if classes & within & ~unclaimed:
                self._work.spend(len(parts))
                for index, (part, held) in enumerate(parts[:]):
                    if shared := part & classes:
                        self._work.spend(1 + len(held) // 16)
                        parts[index] = (shared, held + added)
                        if shared != part:
                            parts.append((part ^ shared, held))
            if fresh := classes & unclaimed:
                parts.append((fresh, added))
                unclaimed ^= fresh
        return parts

    def _conditional_steps(self, at: int, conditions: Conditions) -> list[tuple[int, Step]]:
        classes, after = self._reads[at]
        parts = [(classes, _NONE)]
        for condition in conditions:
            outcomes = self._outcomes(condition)
            self._work.spend(2 + 2 * len(parts) * len(outcomes))
            parts = [
                (shared, held | still_open)
                for part, held in parts
                for classes, still_open in outcomes
                if (shared := part & classes)
            ]
        return [(classes, (after, held)) for classes, held in parts]

    def _outcomes(self, condition: int) -> list[tuple[int, Conditions]]:
        """The classes that don't break a condition, and what then remains of it."""
        negated = condition < 0
        state = ~condition if negated else condition
        moves = self._moves[state] = self.moves(state)  # Only a condition's are asked for again.
        stuck = self.alphabet.scalars - sum(classes for _, classes in moves)
        return [
            (classes, remaining)
            for target, classes in (*moves, (_NEVER, stuck))
            if (remaining := _condition(target, negated)) is not None
        ]

    def _state(self, steps: Iterable[Step], context: int) -> int:
        threads: set[int] = set()
        work = 3
        for step in steps:
            closure = self._closures.get((step, context))
            if closure is None:
                closure = self._closures[step, context] = self._close(step, context)
            threads |= closure
            work += 1 + len(closure) // 8
        self._work.spend(work)
        if MATCHED in threads:
            return _ALWAYS
        if self._nfa.twins and len(threads) > 2:
            threads = self._without_lesser_twins(threads)
        return self._states.number((context, *sorted(threads))) if threads else _NEVER

    def _without_lesser_twins(self, threads: set[int]) -> set[int]:
        """Keeps an ambiguous counted repeat from tracking every count that it might be at."""
        twins = self._nfa.twins
        return set({twins.get(thread, thread): thread for thread in sorted(threads)}.values())

    def _close(self, step: Step, context: int) -> Threads:
        return self._follow([step], self._contexts.values[context], context)

    def _follow(self, steps: list[Step], behinds: Context, context: int) -> Threads:
        """The threads that the steps reach without reading a character."""
        threads, seen = [], set()
        while steps:
            step = steps.pop()
            if step in seen:
                continue
            seen.add(step)
            self._work.spend(3)
            at, conditions = step
            match self._nfa.program[at]:
                case Read():
                    threads.append(self._threads.number(step) if conditions else at)
                case Fork(options):
                    steps += [(option, conditions) for option in options]
                case AtStart(after) if context == 0:
                    steps.append((after, conditions))
                case Behind(which, negated, after) if (FINISHED in behinds[which]) != negated:
                    steps.append((after, conditions))
                case Ahead(entry, negated, after):
                    added = _condition(self._state([(entry, _NONE)], context), negated)
                    if added is not None:
                        self._work.spend(len(conditions))
                        steps.append((after, conditions | added))
        return frozenset(threads)

    def _context(self, entries: list[list[int]], *, at_start: bool = False) -> Context:
        behinds: Context = ()
        for reached in entries:  # Each look-behind consults only those before it.
            behinds += (self._follow([(at, _NONE) for at in reached], behinds, int(not at_start)),)
        return behinds

    def _moves_of_context(self, context: int) -> list[tuple[int, int]]:
        if context not in self._context_moves:
            behinds = self._contexts.values[context]
            steps: dict[int, list[tuple[int, int]]] = defaultdict(list, {self.alphabet.scalars: []})
            for which, threads in enumerate(behinds):
                for thread in threads:
                    classes, after = self._reads[thread]
                    steps[classes].append((which, after))
            moves = self._context_moves[context] = []
            for classes, taken in self._partition(self.alphabet.scalars, steps):
                entries: list[list[int]] = [[] for _ in behinds]
                for which, after in taken:
                    entries[which].append(after)
                moves.append((self._contexts.number(self._context(entries)), classes))
        return self._context_moves[context]


def _condition(state: int, negated: bool) -> Conditions | None:
    """What a look-ahead in this state still asks for; None if it has failed."""
    if state in (_NEVER, _ALWAYS):
        return _NONE if (state == _ALWAYS) != negated else None
    return frozenset([~state if negated else state])
