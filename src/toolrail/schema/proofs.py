"""Proves sets of values empty or disjoint. "No" only ever means that no proof was found."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toolrail.schema.build_log import BuildLog
from toolrail.schema.containers import ArrayRule, Clause, ObjectRule
from toolrail.schema.nodes import (
    ANYTHING,
    CONTAINERS,
    KINDS,
    NOTHING,
    NUMBER,
    OBJECT,
    STRING,
    Node,
    meet,
)
from toolrail.schema.rules import Rule
from toolrail.schema.strings import StringRule

_DEPTH = 4  # How far into containers a proof looks.
_FEW = 6  # Up to this many branches are simply compared in pairs.

Tags = set[tuple[int, object]]


class Prover:
    def __init__(self, alternatives: Callable[[Node, int], list[Any]], log: BuildLog) -> None:
        self.alternatives = alternatives
        """Must give at least every value that any validator accepts."""
        self._log = log
        self._empty: dict[tuple[Node, int], bool] = {}
        self._known_tags: dict[Node, Tags | None] = {}

    def is_empty(self, node: Node, depth: int = _DEPTH) -> bool:
        if node is ANYTHING or node is NOTHING or not depth:
            return node is NOTHING
        known = self._empty.get((node, depth))
        if known is None:
            known = self._empty[node, depth] = not any(self.has(node, k, depth) for k in KINDS)
        return known

    def has(self, node: Node, kind: int, depth: int = _DEPTH) -> bool:
        """Whether it may have a value of this kind."""
        return not all(self.is_dead(rule, depth) for rule in self.alternatives(node, kind))

    def are_disjoint(self, rule: Rule, node: Node, kind: int) -> bool:
        for other in self.alternatives(node, kind):
            if isinstance(rule, ObjectRule) and self._differ_in_tag(rule, other):
                continue
            self._log.spend(rule.size + other.size)
            both = rule.meet(other)
            if both is not None and not self.is_dead(both):
                return False
        return True

    def _differ_in_tag(self, first: ObjectRule, second: ObjectRule) -> bool:
        """The usual reason why objects are disjoint, which needs no new nodes to find."""
        for key, node in second.properties.items():
            if key in first.properties and (key in first.required or key in second.required):
                ours, theirs = self._tags_of(first.properties[key]), self._tags_of(node)
                if ours is not None and theirs is not None and ours.isdisjoint(theirs):
                    return True
        return False

    def is_dead(self, rule: Rule, depth: int = _DEPTH) -> bool:
        if isinstance(rule, ObjectRule):
            self._log.spend(len(rule.required) // 2)
            values = (self._value(rule, key) for key in sorted(rule.required))
            return any(self.is_empty(value, depth - 1) for value in values) or any(
                self._cannot_break(rule, clause) for clause in rule.broken
            )
        if isinstance(rule, ArrayRule):
            return any(self.is_empty(item, depth - 1) for item in _needed_items(rule))
        return isinstance(rule, StringRule) and rule.patterns_conflict

    def may_hold(self, node: Node, text: str) -> bool:
        return any(rule.possibly(text) for rule in self.alternatives(node, STRING))

    def _value(self, rule: ObjectRule, key: str) -> Node:
        value = rule.properties.get(key, ANYTHING)
        for clause in rule.clauses:
            if key not in clause.names and not self.may_hold(clause.exempt, key):
                value = meet(value, clause.value)
        return value

    def _cannot_break(self, rule: ObjectRule, clause: Clause) -> bool:
        """Whether a closed object has no key that the clause speaks of."""
        return any(
            own.exempt is NOTHING and own.value is NOTHING and own.names <= clause.names
            for own in rule.clauses
        )

    def rivals(self, branches: Sequence[Node], kind: int) -> Iterator[list[Node]]:
        """For each branch, the others that may share a value with it.

        Long unions are nearly always told apart by a constant, which an index finds in linear time.
        """
        few = len(branches) <= _FEW
        tags = [None] * len(branches) if few else self._branch_tags(branches, kind)
        untagged = {index for index, each in enumerate(tags) if each is None}
        holders = defaultdict(list)
        for index, each in enumerate(tags):
            for tag in each or ():
                holders[tag].append(index)
        for index, each in enumerate(tags):
            if each is None:
                others = set(range(len(branches)))
            else:
                others = untagged.union(*(holders[tag] for tag in each))
            self._log.spend(len(others) // 4)
            yield [branches[other] for other in sorted(others - {index})]

    def _branch_tags(self, branches: Sequence[Node], kind: int) -> Sequence[Tags | None]:
        if kind != OBJECT:
            return [self._listed(branch, (kind,)) for branch in branches]
        tagged = [self._discriminators(branch) for branch in branches]
        distinct = {(key, tag) for each in tagged for key in each for tag in each[key]}
        variety = Counter(key for key, _ in distinct)
        best = max(sorted(variety), key=variety.__getitem__, default="")
        return [each.get(best) for each in tagged]

    def _discriminators(self, branch: Node) -> dict[str, Tags]:
        """The keys that every object of a branch has, with one of a few values."""
        rules = self.alternatives(branch, OBJECT)
        found = {}
        for key in frozenset.intersection(*(rule.required for rule in rules)):
            lists = [self._tags_of(rule.properties.get(key, ANYTHING)) for rule in rules]
            if None not in lists:
                found[key] = {tag for tags in lists for tag in tags or ()}
        return found

    def _tags_of(self, node: Node) -> Tags | None:
        if node not in self._known_tags:
            self._known_tags[node] = self._listed(node, KINDS)
        return self._known_tags[node]

    def _listed(self, node: Node, kinds: Sequence[int]) -> Tags | None:
        """Every value of a node, if they are scalars that it lists."""
        tags: Tags = set()
        for kind in kinds:
            for rule in self.alternatives(node, kind):
                if kind & CONTAINERS or (kind in (NUMBER, STRING) and rule.listed is None):
                    return None
                tags.update((kind, value) for value in getattr(rule, "listed", (None,)))
        return tags


def _needed_items(rule: ArrayRule) -> Iterator[Node]:
    yield from map(rule.item, range(min(rule.least, len(rule.prefix) + 1)))
    for count in rule.counts:
        if count.least and count.start >= len(rule.prefix):
            yield meet(rule.rest, count.node)
