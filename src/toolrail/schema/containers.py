"""Rules for arrays and objects. Their parts are nodes, which are expanded only when needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolrail.schema.limits import MAX_COUNT
from toolrail.schema.nodes import (
    ANYTHING,
    NOTHING,
    STRING,
    Node,
    Place,
    either,
    factors,
    kind_of,
    meet,
    negate,
    resolved,
)


class Count(NamedTuple):
    """Between `least` and `most` of the items from position `start` on satisfy `node`."""

    node: Node
    start: int
    least: int
    most: int
    origin: Node
    keyword: str


class ArrayRule(NamedTuple):
    prefix: tuple[Node, ...] = ()
    rest: Node = ANYTHING
    least: int = 0
    most: int = MAX_COUNT
    counts: tuple[Count, ...] = ()
    unique: Node | None = None
    """The node that asks for unique items."""
    repeats: Node | None = None
    """The node whose `uniqueItems` must fail."""
    origin: Node = ANYTHING

    def item(self, index: int) -> Node:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def with_item(self, index: int, node: Node) -> ArrayRule:
        """Also constrain one position, if the array reaches it."""
        prefix = [self.item(i) for i in range(max(index + 1, len(self.prefix)))]
        prefix[index] = meet(prefix[index], node)
        return self._replace(prefix=tuple(prefix))

    def with_items(self, start: int, node: Node) -> ArrayRule:
        """Also constrain every position from `start` on."""
        items = map(self.item, range(max(start, len(self.prefix))))
        prefix = tuple(meet(item, node) if i >= start else item for i, item in enumerate(items))
        return self._replace(prefix=prefix, rest=meet(self.rest, node))

    def meet(self, other: ArrayRule) -> ArrayRule | None:
        positions = range(max(len(self.prefix), len(other.prefix)))
        both = ArrayRule(
            tuple(meet(self.item(i), other.item(i)) for i in positions),
            meet(self.rest, other.rest),
            max(self.least, other.least),
            min(self.most, other.most),
            tuple(dict.fromkeys(self.counts + other.counts)),
            self.unique or other.unique,
            self.repeats or other.repeats,
        )
        return None if both.least > both.most or (both.unique and both.repeats) else both

    def violations(self) -> Iterator[ArrayRule]:
        if self.least:
            yield ArrayRule(most=self.least - 1)
        if self.most < MAX_COUNT:
            yield ArrayRule(least=self.most + 1)
        for index, item in enumerate(self.prefix):
            if item is not ANYTHING:
                yield ArrayRule(least=index + 1).with_item(index, negate(item))
        start = len(self.prefix)
        if self.rest is NOTHING:
            yield ArrayRule(least=start + 1)
        elif self.rest is not ANYTHING:
            wrong = Count(negate(self.rest), start, 1, MAX_COUNT, self.origin, "items")
            yield ArrayRule(least=start + 1, counts=(wrong,))
        for count in self.counts:
            if count.least:
                yield ArrayRule(counts=(count._replace(least=0, most=count.least - 1),))
            if count.most < MAX_COUNT:
                yield ArrayRule(counts=(count._replace(least=count.most + 1, most=MAX_COUNT),))
        if self.unique:
            yield ArrayRule(least=2, repeats=self.unique)

    def covers(self, other: ArrayRule) -> bool:
        positions = range(min(max(len(self.prefix), len(other.prefix)) + 1, other.most))
        return (
            self.least <= other.least
            and self.most >= other.most
            and (not self.unique or bool(other.unique))
            and (not self.repeats or bool(other.repeats))
            and all(count in other.counts for count in self.counts)
            and all(_includes(self.item(i), other.item(i)) for i in positions)
        )

    @property
    def size(self) -> int:
        return 1 + len(self.prefix) // 2 + len(self.counts)


@dataclass(frozen=True, slots=True)
class Clause:
    """Every key, except `names` and those that satisfy `exempt`, has a value from `value`.

    This one form says `patternProperties`, `additionalProperties` and `propertyNames`.
    """

    names: frozenset[str]
    exempt: Node
    value: Node
    keyword: str = field(compare=False)
    place: Place | None = field(compare=False)


class ObjectRule(NamedTuple):
    properties: Mapping[str, Node] = {}
    required: frozenset[str] = frozenset()
    clauses: tuple[Clause, ...] = ()
    broken: tuple[Clause, ...] = ()
    """Clauses that some key must break."""
    implies: frozenset[tuple[str, str]] = frozenset()
    least: int = 0
    most: int = MAX_COUNT
    open: bool = False
    """Whether the author spoke of keys beyond the named ones."""

    def meet(self, other: ObjectRule) -> ObjectRule | None:
        properties = dict(self.properties)
        for key, node in other.properties.items():
            properties[key] = meet(properties.get(key, ANYTHING), node)
        both = ObjectRule(
            properties,
            self.required | other.required,
            tuple(dict.fromkeys(self.clauses + other.clauses)),
            tuple(dict.fromkeys(self.broken + other.broken)),
            self.implies | other.implies,
            max(self.least, other.least),
            min(self.most, other.most),
            self.open or other.open,
        )
        impossible = (
            max(both.least, len(both.required)) > both.most
            or any(properties.get(key) is NOTHING for key in both.required)
            or any(clause in both.clauses for clause in both.broken)
        )
        return None if impossible else both

    def violations(self) -> Iterator[ObjectRule]:
        """The likeliest first, since a difference that grows too large keeps its first ones."""
        for key in sorted(self.required):  # Absent or wrong: one rule says both.
            yield ObjectRule({key: negate(self.properties.get(key, ANYTHING))})
        optional = [item for item in self.properties.items() if item[0] not in self.required]
        for key, node in sorted(optional, key=lambda item: "enum" not in item[1].keywords):
            if node is not ANYTHING:
                yield ObjectRule({key: negate(node)}, frozenset({key}))
        for clause in self.clauses:
            yield ObjectRule(broken=(clause,))
        for key, needed in sorted(self.implies):
            if key != needed:
                yield ObjectRule({needed: NOTHING}, frozenset({key}))
        if self.least:
            yield ObjectRule(most=self.least - 1)
        if self.most < MAX_COUNT:
            yield ObjectRule(least=self.most + 1)

    def covers(self, other: ObjectRule) -> bool:
        theirs = other.properties
        return (
            self.required <= other.required
            and self.least <= other.least
            and self.most >= other.most
            and self.open >= other.open
            and self.implies <= other.implies
            and all(clause in other.clauses for clause in self.clauses)
            and all(clause in other.broken for clause in self.broken)
            and all(_includes(n, theirs.get(key, ANYTHING)) for key, n in self.properties.items())
        )

    @property
    def size(self) -> int:
        return 1 + (len(self.properties) + len(self.required)) // 16 + len(self.broken)


ANY_ARRAY = ArrayRule()
ANY_OBJECT = ObjectRule()


def array_rule(node: Node) -> ArrayRule | None:
    keywords = node.keywords
    counts: tuple[Count, ...] = ()
    if "contains" in keywords:
        least, most = keywords.get("minContains", 1), keywords.get("maxContains", MAX_COUNT)
        if least > most:
            return None
        counts = (Count(resolved(keywords["contains"]), 0, least, most, node, "contains"),)
    rule = ArrayRule(
        tuple(map(resolved, keywords.get("prefixItems", ()))),
        resolved(keywords.get("items", ANYTHING)),
        keywords.get("minItems", 0),
        keywords.get("maxItems", MAX_COUNT),
        counts,
        node if keywords.get("uniqueItems") else None,
        origin=node if "items" in keywords else ANYTHING,
    )
    return rule if rule.least <= rule.most else None


def object_rule(node: Node) -> ObjectRule | None:
    keywords = node.keywords
    implied = keywords.get("dependentRequired")
    others = resolved(keywords.get("additionalProperties", NOTHING))
    rule = ObjectRule(
        {key: resolved(value) for key, value in keywords.get("properties", {}).items()},
        frozenset(keywords.get("required", ())),
        tuple(clause for clause in _clauses(node) if clause.value is not ANYTHING),
        (),
        frozenset((a, b) for a in implied for b in implied[a]) if implied else frozenset(),
        keywords.get("minProperties", 0),
        keywords.get("maxProperties", MAX_COUNT),
        others is not NOTHING or ("propertyNames" in keywords and "properties" not in keywords),
    )
    return rule if rule.least <= rule.most else None


def _clauses(node: Node) -> Iterator[Clause]:
    keywords, place = node.keywords, node.place
    matching = []
    for pattern, value in keywords.get("patternProperties", {}).items():
        matching.append(key_pattern(pattern, place))
        yield Clause(frozenset(), negate(matching[-1]), resolved(value), "patternProperties", place)
    if "additionalProperties" in keywords:
        names = frozenset(keywords.get("properties", ()))
        value = resolved(keywords["additionalProperties"])
        yield Clause(names, either(matching, place), value, "additionalProperties", place)
    if (allowed := resolved(keywords.get("propertyNames", ANYTHING))) is not ANYTHING:
        yield Clause(frozenset(), allowed, NOTHING, "propertyNames", place)


def key_pattern(pattern: str, place: Place | None) -> Node:
    return Node({"pattern": pattern}, place, STRING)


def constant(value: Any, place: Place | None) -> Node:
    return Node({"enum": [value]}, place, kind_of(value))


def constant_rule(value: list[Any] | dict[str, Any], place: Place | None) -> ArrayRule | ObjectRule:
    """Closed by its size, which unlike a clause can be negated exactly."""
    if isinstance(value, list):
        items = tuple(constant(item, place) for item in value)
        return ArrayRule(items, least=len(items), most=len(items))
    properties = {key: constant(item, place) for key, item in value.items()}
    return ObjectRule(properties, frozenset(value), most=len(value))


def _includes(wider: Node, narrower: Node) -> bool:
    """Whether one node holds all of another, as far as their make-up shows."""
    if wider is narrower or wider is ANYTHING or narrower is NOTHING:
        return True
    theirs = factors(narrower)
    return all(part in theirs for part in factors(wider))
