"""Shapes: sets of JSON values, in the form that the native matcher runs.

A shape graph may have cycles, and is pruned: every shape and alternative in it has a finite
member. The matcher relies on that never to dead-end. The native loader reads these fields by name.

`cost` is about the length of the shortest member as compact JSON. A container costs more than any
part it must hold, so always taking the cheapest alternative terminates.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.schema.patterns import Dfa

MAX_DIGITS = 27
"""The most significant digits in a number. A multiple has at most this many of its step's units."""


@dataclass(eq=False, slots=True)
class Numbers:
    """The listed `values` if there are any, else a range with inclusive ends."""

    values: tuple[Decimal, ...] = ()
    low: Decimal | None = None
    high: Decimal | None = None
    multiple_of: Decimal | None = None
    not_multiple_of: tuple[Decimal, ...] = ()
    integer: bool = False
    """Written without fraction or exponent. In a range, `multiple_of` is then None or whole."""
    cost: int = 1


@dataclass(eq=False, slots=True)
class Strings:
    """The listed `words` if there are any, else what `dfa` accepts (None: anything) by length."""

    words: tuple[str, ...] = ()
    dfa: Dfa | None = None
    min_length: int = 0
    max_length: int | None = None
    cost: int = 2


@dataclass(eq=False, slots=True)
class Arrays:
    """Items from `prefix` by position, then from `rest`. Every permitted length is reachable."""

    prefix: tuple[Shape, ...] = ()
    rest: Shape | None = None
    min_items: int = 0
    max_items: int | None = None
    unique: bool = False
    """Needs scalar items, no `prefix`, no `counted`, and at least `min_items` distinct values."""
    counted: Shape | None = None
    """For `contains`: past the prefix, an item is from `rest`, or from here and then counts."""
    min_counted: int = 0
    max_counted: int | None = None
    cost: int = 2


@dataclass(eq=False, slots=True)
class Objects:
    """Named `properties` in declared order (None forbids the key), and `extras` for other keys."""

    properties: dict[str, Shape | None] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    extras: tuple[tuple[Strings, Shape], ...] = ()
    """Disjoint sets of keys, never as `words`. Keys of `properties` are implicitly left out."""
    extra_capacity: int | None = None
    """How many distinct keys `extras` offer; None if that is `min_properties` or more."""
    implies: dict[str, frozenset[str]] = field(default_factory=dict)
    """Keys that a key makes required: transitively closed, all permitted, and included in
    `required` where they follow from it. Empty if the number of properties is bounded."""
    min_properties: int = 0
    max_properties: int | None = None
    cost: int = 2


@dataclass(eq=False, slots=True)
class Shape:
    """The union of its alternatives, which may overlap."""

    null: bool = False
    true: bool = False
    false: bool = False
    numbers: tuple[Numbers, ...] = ()
    strings: tuple[Strings, ...] = ()
    arrays: tuple[Arrays, ...] = ()
    objects: tuple[Objects, ...] = ()
    cost: int = 0


def _any_value() -> Shape:
    shape = Shape(True, True, True, (Numbers(),), (Strings(),), cost=1)
    shape.arrays = (Arrays(rest=shape),)
    shape.objects = (Objects(extras=((Strings(), shape),)),)
    return shape


ANY_VALUE = _any_value()
ANY_STRING = Shape(strings=ANY_VALUE.strings, cost=2)


def automata_of(root: Shape) -> set[Dfa]:
    found: set[Dfa | None] = set()
    seen, pending = {root, None}, [root]
    while pending:
        shape = pending.pop()
        found.update(strings.dfa for strings in shape.strings)
        parts = [part for a in shape.arrays for part in (*a.prefix, a.rest, a.counted)]
        for objects in shape.objects:
            found.update(keys.dfa for keys, _ in objects.extras)
            parts += (*objects.properties.values(), *(value for _, value in objects.extras))
        pending += filter(None, set(parts) - seen)
        seen.update(parts)
    return {dfa for dfa in found if dfa is not None}
