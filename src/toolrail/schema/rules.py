"""Rules: conjunctions of constraints on one kind of value. A node means a union of them.

Rules are symbolic and exact: they can say what no shape can, so negating one is always sound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from toolrail.schema.build_log import BuildLog
from toolrail.schema.containers import (
    ANY_ARRAY,
    ANY_OBJECT,
    array_rule,
    constant_rule,
    object_rule,
)
from toolrail.schema.nodes import (
    ARRAY,
    CONTAINERS,
    FALSE,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    TRUE,
    Node,
    kind_of,
)
from toolrail.schema.numbers import ANY_NUMBER, NumberRule, number_rule
from toolrail.schema.strings import ANY_STRING, StringRule, string_rule

_MAX_COMPARED = 64  # Looking for covered rules is quadratic.


class Rule(Protocol):
    def meet(self, other: Any) -> Rule | None:
        """What satisfies both; None if that is plainly nothing."""

    def violations(self) -> Iterable[Rule]:
        """Every way to break a rule that `own_rules` made."""

    def covers(self, other: Any) -> bool:
        """Whether it plainly holds all that the other does."""

    @property
    def size(self) -> int:
        """About how many steps of work an operation on it takes."""


class _OnlyValue:
    """The rule for null, true or false."""

    size = 1

    def meet(self, other: Rule) -> Rule:
        return self

    def violations(self) -> Iterable[Rule]:
        return ()

    def covers(self, other: Rule) -> bool:
        return True


FREE: dict[int, Rule] = {
    **dict.fromkeys((NULL, TRUE, FALSE), _OnlyValue()),
    NUMBER: ANY_NUMBER,
    STRING: ANY_STRING,
    ARRAY: ANY_ARRAY,
    OBJECT: ANY_OBJECT,
}
"""The rule that allows every value of a kind."""

_READERS: dict[int, Callable[[Node], Rule | None]] = {
    NUMBER: number_rule,
    STRING: string_rule,
    ARRAY: array_rule,
    OBJECT: object_rule,
}


def own_rules(node: Node, kind: int) -> list[Rule]:
    """What a node's keywords say of one kind, apart from those that apply other nodes in place."""
    if not node.kinds & kind:
        return []
    if not node.keywords or kind not in _READERS:
        return [FREE[kind]]
    rule = _READERS[kind](node)
    if rule is None:
        return []
    if kind & CONTAINERS and "enum" in node.keywords:
        listed = (constant_rule(v, node.place) for v in node.keywords["enum"] if kind_of(v) == kind)
        return [both for each in listed if (both := rule.meet(each)) is not None]
    return [FREE[kind] if rule == FREE[kind] else rule]


def simplified(rules: list[Rule], log: BuildLog) -> list[Rule]:
    """The same union in fewer rules: each one left is a stack that the matcher has to follow."""
    if len(rules) < 2:
        return rules
    rules = _merged_lists(list({id(rule): rule for rule in rules}.values()))
    if len(rules) > _MAX_COMPARED:
        return rules
    log.spend(len(rules) * sum(rule.size for rule in rules) // 8)
    kept: list[Rule] = []
    for rule in rules:
        if not any(other.covers(rule) for other in kept):
            kept = [other for other in kept if not rule.covers(other)]
            kept.append(rule)
    return kept


def _merged_lists(rules: list[Rule]) -> list[Rule]:
    others: list[Rule] = []
    lists: dict[NumberRule | StringRule, set[Any]] = {}
    for rule in rules:
        if isinstance(rule, NumberRule | StringRule) and rule.listed is not None:
            lists.setdefault(rule._replace(listed=None), set()).update(rule.listed)
        else:
            others.append(rule)
    return others + [rule._replace(listed=frozenset(values)) for rule, values in lists.items()]
