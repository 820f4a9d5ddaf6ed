"""A constraint as a finite automaton over classes of tokens, for samplers that look ahead.

JSON is not a regular language, and even its regular parts multiply. So the automaton is exact when
that is small, and otherwise keeps a subset of the constraint's outputs and says which. The one
thing that it adds: parallel calls loop, so only the budget stops them at `MAX_CALLS`.
"""

from __future__ import annotations

import functools
import weakref
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolrail import _native
from toolrail.constraint.constraint import Constraint
from toolrail.constraint.syntax.turns import document_syntax
from toolrail.errors import BudgetError, SchemaError
from toolrail.schema.notes import Note

Indices = NDArray[np.int64]

MAX_STATES = 20_000
_SMALL = 2_000
"""Samplers pay for each state at each position, so past this a narrower automaton is preferred."""


@dataclass(frozen=True, slots=True)
class Narrowing:
    """What is kept, beside usual spacing and needed escapes. A schema's minimums outrank these."""

    any_order_keys: int
    recursion: int
    items: int
    length: int
    whole_digits: int
    fraction_digits: int
    distinct_items: int


_ROOMY = Narrowing(4, 2, 32, 128, 15, 10, 8)
_ORDERED = Narrowing(1, 1, 16, 96, 15, 10, 3)
_TIGHT = Narrowing(1, 0, 4, 24, 10, 4, 1)

_REASONS = (
    ("", "whitespace is the template's usual spacing, or none"),
    ("", "a character is escaped only if it must be, and by its short escape"),
    ("properties", "keys come in declared order, unless an object has at most {any_order_keys}"),
    ("additionalProperties", "objects that name keys get no others, and the rest get at most one"),
    ("uniqueItems", "unique arrays hold at most {distinct_items} listed values, or one other"),
    ("$ref", "recursive and untyped values nest in themselves at most {recursion} times"),
    ("maxItems", "arrays with a maximum hold at most {items} items"),
    ("maxLength", "strings with a maximum have at most {length} characters"),
    (
        "type",
        "numbers have at most {whole_digits} digits before the point and {fraction_digits} after, "
        "and an exponent of up to two digits only if they are unbounded",
    ),
)
_LOOSE_REASONS = {
    "additionalProperties": "objects that name keys get no others",
    "uniqueItems": "unique arrays hold at most {distinct_items} values of a list or a small range",
    "maxItems": "arrays and objects with a maximum hold at most {items} members",
    "type": "bounded numbers have at most {whole_digits} digits before the point and "
    "{fraction_digits} after, and no exponent; the others' exponents have up to two digits",
}


@dataclass(frozen=True, eq=False)
class TokenAutomaton:
    """Deterministic and trimmed. State 0 is the start. The last, the only accepting one, follows
    an end token and loops on end tokens, so outputs can be padded to any length.

    Tokens that act alike in every state share a class. An edge joins two states and has a label,
    which is a set of classes that many edges may share.
    """

    class_of: Indices
    """For each token."""
    sources: Indices
    """For each edge, ascending."""
    targets: Indices
    labels: Indices
    label_starts: Indices
    """Label `i` is `label_classes[label_starts[i] : label_starts[i + 1]]`."""
    label_classes: Indices
    distance: Indices
    """For each state, the fewest tokens to the accepting one, the end token included."""
    end_tokens: tuple[int, ...]
    notes: tuple[Note, ...]
    """What the constraint allows and this does not. Empty if it is exact."""

    @property
    def states(self) -> int:
        return len(self.distance)

    @functools.cached_property
    def classes(self) -> int:
        return int(self.class_of.max()) + 1

    @property
    def min_tokens(self) -> int:
        return int(self.distance[0])

    def successors(self, state: int) -> Indices:
        """For each class, the state that it leads to, or -1."""
        result = np.full(self.classes, -1)
        for edge in range(*self.sources.searchsorted([state, state + 1])):
            first, end = self.label_starts[self.labels[edge] : self.labels[edge] + 2]
            result[self.label_classes[first:end]] = self.targets[edge]
        return result

    @functools.cached_property
    def _derived(self) -> dict[object, Any]:
        """What samplers work out from the automaton, which should live exactly as long."""
        return {}

    def _moves(self, token_class: int) -> tuple[Indices, Indices]:
        """The states that take a class, ascending, and where each leads."""
        if token_class not in self._derived:
            places = np.flatnonzero(self.label_classes == token_class)
            has_it = np.zeros(len(self.label_starts), np.bool_)
            has_it[self.label_starts.searchsorted(places, "right") - 1] = True
            edges = has_it[self.labels]
            self._derived[token_class] = self.sources[edges], self.targets[edges]
        moves: tuple[Indices, Indices] = self._derived[token_class]
        return moves

    def _next(self, state: int, token_class: int) -> int:
        """-1 if the state doesn't take the class, or is itself -1."""
        sources, targets = self._moves(token_class)
        place = sources.searchsorted(state)
        return int(targets[place]) if place < len(sources) and sources[place] == state else -1

    def check_budget(self, budget: int) -> None:
        if budget < self.min_tokens:
            raise BudgetError(
                f"a budget of {budget} tokens is too small: a valid output needs "
                f"{self.min_tokens}, the end token included"
            )


_built: weakref.WeakKeyDictionary[Constraint, tuple[int, TokenAutomaton]]
_built = weakref.WeakKeyDictionary()


def token_automaton(constraint: Constraint, *, max_states: int = MAX_STATES) -> TokenAutomaton:
    """The constraint's automaton, kept for as long as the constraint is.

    A regular expression is never narrowed. Raises `SchemaError` if nothing fits in `max_states`.
    """
    if not 2 <= max_states <= 1_000_000:
        raise ValueError(f"max_states must be between 2 and 1,000,000, not {max_states}")
    if constraint not in _built or _built[constraint][0] != max_states:
        _built[constraint] = max_states, _build(constraint, max_states)
    return _built[constraint][1]


def loose_automaton(constraint: Constraint) -> TokenAutomaton:
    """For a decoder that checks its output with a matcher, as it must with this automaton.

    Free keys, unique items and the digits of unbounded numbers loop. So it keeps far more of the
    valid outputs, but also takes a repeated key or item, and a number that is too long.
    """
    return _build(constraint, MAX_STATES, loose=True)


def _build(constraint: Constraint, max_states: int, *, loose: bool = False) -> TokenAutomaton:
    small = min(_SMALL, max_states)
    attempts = [(None, small // 2), (_ROOMY, small), (_ORDERED, max_states), (_TIGHT, max_states)]
    if constraint._syntax is document_syntax("raw", False):
        attempts = [(None, max_states)]
    elif loose and (turn := constraint._turn) and (turn.answer, turn.choice) == ("raw", "none"):
        attempts[0] = None, max_states  # A turn that is only a pattern.
    for narrowing, cap in attempts:
        if loose and narrowing in (_ROOMY, _ORDERED):  # Enough for any int64 or double.
            narrowing = narrowing and replace(narrowing, whole_digits=19, fraction_digits=17)
        limits = astuple(narrowing) if narrowing else None
        # One state is kept for after the end token.
        if found := _native.token_automaton(constraint._program, limits, max(cap - 1, 0), loose):
            return _automaton(constraint, narrowing, loose, *found)
    raise SchemaError(
        f"the constraint's token automaton needs more than {max_states:,} states; offer fewer "
        "tools, drop large length and count bounds, or raise max_states"
    )


def _automaton(
    constraint: Constraint,
    narrowing: Narrowing | None,
    loose: bool,
    reasons: int,
    buffers: list[bytes],
) -> TokenAutomaton:
    limits = asdict(narrowing) if narrowing else {}
    reworded = _LOOSE_REASONS if loose else {}
    notes = tuple(
        Note(None, "", keyword, reworded.get(keyword, how).format(**limits), "narrowed")
        for bit, (keyword, how) in enumerate(_REASONS)
        if reasons >> bit & 1
    )
    class_of, sources, targets, labels, starts, classes, distance = (
        np.frombuffer(buffer, np.uint32).astype(np.int64) for buffer in buffers
    )
    if not len(distance):
        limited = "".join(f"; {note.how}" for note in notes)
        raise SchemaError(f"the token automaton has no output that this vocabulary spells{limited}")
    return TokenAutomaton(
        class_of, sources, targets, labels, starts, classes, distance, constraint.end_tokens, notes
    )
