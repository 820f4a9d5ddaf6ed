"""Nodes: subschemas with references resolved and every keyword in its 2020-12 form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

# Kinds of JSON value, as bits. Every keyword constrains each kind independently.
NULL, TRUE, FALSE, NUMBER, STRING, ARRAY, OBJECT = KINDS = (1, 2, 4, 8, 16, 32, 64)
CONTAINERS = ARRAY | OBJECT
ALL_KINDS = sum(KINDS)

BRANCHING = ("anyOf", "oneOf", "if", "not")


class Place(NamedTuple):
    """Where a value sits in the document."""

    value: Any
    parent: Place | None = None
    steps: tuple[str | int, ...] = ()
    depth: int = 0

    def child(self, value: Any, *steps: str | int) -> Place:
        return Place(value, self, steps, self.depth + 1)

    def outwards(self) -> Iterator[Place]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent

    @property
    def pointer(self) -> str:
        steps = [step for place in reversed(list(self.outwards())) for step in place.steps]
        return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


class Node:
    """The values of `kinds` that satisfy `keywords` and every node of `all_of`.

    `disputed` nodes bind under some dialects only. A value must satisfy them to count as valid, and
    breaking them doesn't make it count as invalid, so what is generated suits either reading.
    """

    __slots__ = ("all_of", "disputed", "keywords", "kinds", "place")

    def __init__(
        self,
        keywords: dict[str, Any],
        place: Place | None = None,
        kinds: int = ALL_KINDS,
        all_of: Sequence[Node] = (),
    ) -> None:
        self.keywords = keywords
        self.place = place
        self.kinds = kinds
        self.all_of = tuple(all_of)
        self.disputed: tuple[Node, ...] = ()

    @property
    def plain(self) -> bool:
        """Whether no other node applies to the same value."""
        return not (self.all_of or self.disputed) and self.keywords.keys().isdisjoint(BRANCHING)

    @property
    def asserts(self) -> bool:
        """Whether it says anything itself, beyond `all_of` and `disputed`."""
        return bool(self.keywords) or self.kinds != ALL_KINDS

    def in_place(self) -> Iterator[Node]:
        """The nodes that apply directly to the same value."""
        yield from self.all_of
        yield from self.disputed
        yield from self.keywords.get("anyOf", ())
        yield from self.keywords.get("oneOf", ())
        yield from (self.keywords[k] for k in ("if", "then", "else", "not") if k in self.keywords)


ANYTHING = Node({})
NOTHING = Node({}, kinds=0)


class _Derived(Node):
    """Equal to any other made of the same parts, so recursive schemas give finitely many."""

    __slots__ = ("identity",)
    identity: object

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Derived) and self.identity == other.identity


def resolved(node: Node) -> Node:
    """The node itself, or the one that it is only another name for."""
    while not (node.keywords or node.disputed):
        if node.kinds != ALL_KINDS:
            return node if node.kinds else NOTHING
        if len(node.all_of) != 1:
            return node if node.all_of else ANYTHING
        node = node.all_of[0]
    return node


def factors(node: Node) -> tuple[Node, ...]:
    """The nodes that `meet` made this one of."""
    if isinstance(node, _Derived) and node.all_of:
        return node.all_of
    return () if node is ANYTHING else (node,)


def meet(first: Node, second: Node) -> Node:
    """The values that satisfy both."""
    if first is ANYTHING or first is second:
        return second
    if second is ANYTHING:
        return first
    if not first.kinds & second.kinds:
        return NOTHING
    parts = tuple(dict.fromkeys(factors(first) + factors(second)))
    if len(parts) == 1:
        return first
    both = _Derived({}, first.place or second.place, first.kinds & second.kinds, parts)
    both.identity = frozenset(parts)
    return both


def negate(node: Node) -> Node:
    """The values that don't satisfy it."""
    if node is ANYTHING:
        return NOTHING
    if node is NOTHING:
        return ANYTHING
    opposite = _Derived({"not": node}, node.place)
    opposite.identity = node
    return opposite


def either(nodes: Iterable[Node], place: Place | None) -> Node:
    """The values that satisfy at least one."""
    branches = [node for node in nodes if node is not NOTHING]
    if len(branches) > 1:
        return Node({"anyOf": branches}, place)
    return branches[0] if branches else NOTHING


def conjuncts(node: Node, *, disputed: bool) -> list[Node]:
    """Every node that must hold wherever this one does."""
    found: dict[Node, None] = {}
    pending = [node]
    while pending:
        part = pending.pop()
        if part not in found:
            found[part] = None
            pending += reversed(part.all_of + part.disputed if disputed else part.all_of)
    return [part for part in found if part.asserts]


def kind_of(value: object) -> int:
    """The kind of a listed value, whose numbers are all Decimals."""
    if isinstance(value, str):
        return STRING
    if isinstance(value, Decimal):
        return NUMBER
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if value is None:
        return NULL
    return ARRAY if isinstance(value, list) else OBJECT
