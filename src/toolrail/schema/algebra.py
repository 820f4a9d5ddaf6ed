"""Rewrites any node, with all its combinators, as a union of rules for each kind of value.

Rules name nodes for the values inside a container, so nothing here descends into one, and
recursion under `allOf`, `not` or `oneOf` needs no special case.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

from toolrail.schema.build_log import BuildLog
from toolrail.schema.containers import ObjectRule
from toolrail.schema.limits import MAX_ALTERNATIVES, MAX_DIFFERENCE, MAX_STEPS
from toolrail.schema.nodes import ANYTHING, BRANCHING, CONTAINERS, Node, conjuncts, resolved
from toolrail.schema.proofs import Prover
from toolrail.schema.rules import FREE, Rule, own_rules, simplified


class TooManyAlternatives(Exception):
    """A union outgrew its limit."""


class Algebra:
    """This class errs towards too many values, as proofs need. `SoundAlgebra` never does."""

    enforces_disputed = False
    max_alternatives = 32

    def __init__(self, log: BuildLog) -> None:
        self.log = log
        self._own: dict[tuple[Node, int], list[Rule]] = {}
        self._expanded: dict[tuple[Node, int], list[Rule]] = {}
        self._conjuncts: dict[tuple[Node, bool], tuple[list[Node], int]] = {}

    def alternatives(self, node: Node, kind: int) -> list[Any]:
        """The rules whose union is the node's values of this kind."""
        if not node.kinds & kind:
            return []
        if node.plain:
            return self._own_rules(node, kind)
        if (node, kind) not in self._expanded:
            self._expanded[node, kind] = self._expand(node, kind)
        return self._expanded[node, kind]

    def _own_rules(self, node: Node, kind: int) -> list[Rule]:
        rules = self._own.get((node, kind))
        if rules is None:
            rules = self._own[node, kind] = own_rules(node, kind)
        return rules

    def _parts(self, node: Node, disputed: bool) -> tuple[list[Node], int]:
        """A node's conjuncts, and the kinds that all of them allow."""
        if (node, disputed) not in self._conjuncts:
            parts, kinds = conjuncts(node, disputed=disputed), node.kinds
            for part in parts:
                kinds &= part.kinds
            self.log.spend(len(parts))
            self._conjuncts[node, disputed] = parts, kinds
        return self._conjuncts[node, disputed]

    def _expand(self, node: Node, kind: int) -> list[Rule]:
        parts, kinds = self._parts(node, self.enforces_disputed)
        if not kinds & kind or self._contradicts_itself(parts):
            return []
        # What narrows comes before what branches, so that fewer branches survive.
        rules = [FREE[kind]]
        for keyword in ("enum", *BRANCHING):
            for part in parts:
                if rules and (keyword == "enum" or keyword in part.keywords):
                    try:
                        rules = self._apply(rules, part, keyword, kind)
                    except TooManyAlternatives:
                        self._give_up(part, keyword)
        return rules

    def _contradicts_itself(self, parts: list[Node]) -> bool:
        """Whether it negates one of its own parts, as branches that share a `$ref` make it do."""
        negated = [resolved(part.keywords["not"]) for part in parts if "not" in part.keywords]
        if not negated:
            return False
        known = set(parts)
        return any(known.issuperset(self._parts(node, True)[0]) for node in negated)

    def _apply(self, rules: list[Rule], node: Node, keyword: str, kind: int) -> list[Rule]:
        keywords = node.keywords
        if keyword == "enum":
            return self._product(rules, self._own_rules(node, kind))
        if keyword == "anyOf":
            return self._product(rules, self._any_of(keywords["anyOf"], kind))
        if keyword == "oneOf":
            return self._one_of(rules, node, kind)
        if keyword == "not":
            return self._without(rules, [keywords["not"]], kind, node, "not")
        then, otherwise = keywords.get("then", ANYTHING), keywords.get("else", ANYTHING)
        if then is ANYTHING and otherwise is ANYTHING:
            return rules
        unmet = self._without(rules, [keywords["if"]], kind, node, "if")
        untouched = set(map(id, unmet))
        touched = [rule for rule in rules if id(rule) not in untouched]
        met = self._within(self._within(touched, keywords["if"], kind), then, kind)
        union = self._union(met + self._within(unmet, otherwise, kind))
        if len(union) > max(self.max_alternatives, len(rules)):
            raise TooManyAlternatives
        return union

    def _any_of(self, branches: Iterable[Node], kind: int) -> list[Rule]:
        rules = []
        for branch in branches:
            rules += self.alternatives(branch, kind)
        self.log.spend(len(rules))
        return self._union(rules)

    def _one_of(self, rules: list[Rule], node: Node, kind: int) -> list[Rule]:
        return self._product(rules, self._any_of(node.keywords["oneOf"], kind))

    def _within(self, rules: list[Rule], node: Node, kind: int) -> list[Rule]:
        return self._product(rules, self.alternatives(node, kind)) if rules else []

    def _union(self, rules: list[Rule]) -> list[Rule]:
        return simplified(rules, self.log)

    def _product(self, firsts: list[Rule], seconds: list[Rule]) -> list[Rule]:
        for free, other in ((firsts, seconds), (seconds, firsts)):
            if len(free) == 1 and any(free[0] is rule for rule in FREE.values()):
                return other
        limit = max(self.max_alternatives, len(firsts) + len(seconds))
        rules = []
        for first in firsts:
            for second in seconds:
                self.log.spend(first.size + second.size)
                both = first.meet(second)
                if both is not None and not self._is_dead(both):
                    rules.append(both)
            if len(rules) > limit:
                raise TooManyAlternatives
        return self._union(rules)

    def _without(
        self, rules: list[Rule], nodes: Sequence[Node], kind: int, origin: Node, keyword: str
    ) -> list[Rule]:
        """What is left of the rules outside every one of the nodes."""
        # Once work runs short, a rougher difference is better than a refusal.
        limit = len(rules) + (MAX_DIFFERENCE if self.log.steps_left > MAX_STEPS // 2 else 0)
        for node in nodes:
            left = []
            for rule in rules:
                left += self._outside(rule, node, kind, origin, keyword)
            rules = self._union(left)
            if len(rules) > limit and kind & CONTAINERS:
                rules = self._shortened(rules, limit, origin, keyword)
        return rules

    def _outside(self, rule: Rule, node: Node, kind: int, origin: Node, keyword: str) -> list[Rule]:
        parts, kinds = self._parts(node, not self.enforces_disputed)
        self.log.spend(1 + len(parts))
        if not kinds & kind or self._are_disjoint(rule, node, kind):
            return [rule]
        found: list[Rule] = []
        for part in parts:
            found += self._breaking_own(rule, part, kind, origin, keyword)
            found += self._breaking_branches([rule], part.keywords, kind, origin, keyword)
        return found

    def _breaking_own(
        self, rule: Rule, node: Node, kind: int, origin: Node, keyword: str
    ) -> list[Rule]:
        rules = [rule]
        for own in self._own_rules(node, kind):
            if len(rules) > MAX_DIFFERENCE:
                rules = self._shortened(rules, MAX_DIFFERENCE, origin, keyword)
            violations = []
            for violation in own.violations():  # Those of a long tuple are quadratic in size.
                self.log.spend(violation.size)
                violations.append(violation)
            rules = self._product(rules, violations)
        return rules

    def _breaking_branches(
        self, rules: list[Rule], keywords: dict[str, Any], kind: int, origin: Node, keyword: str
    ) -> list[Rule]:
        def without(rules: list[Rule], *nodes: Node) -> list[Rule]:
            return self._without(rules, nodes, kind, origin, keyword)

        found: list[Rule] = []
        if "anyOf" in keywords:
            found += without(rules, *keywords["anyOf"])
        if "oneOf" in keywords:
            found += without(rules, *keywords["oneOf"])
            matched = [self._within(rules, branch, kind) for branch in keywords["oneOf"]]
            for first, second in combinations(filter(None, matched), 2):
                self.log.spend(1)
                found += self._product(first, second)
        if "not" in keywords:
            found += self._within(rules, keywords["not"], kind)
        if "then" in keywords:
            found += without(self._within(rules, keywords["if"], kind), keywords["then"])
        if "else" in keywords:
            found += without(rules, keywords["if"], keywords["else"])
        return found

    def _is_dead(self, rule: Rule) -> bool:
        return False

    def _are_disjoint(self, rule: Rule, node: Node, kind: int) -> bool:
        return False

    def _shortened(self, rules: list[Rule], limit: int, origin: Node, keyword: str) -> list[Rule]:
        raise TooManyAlternatives

    def _give_up(self, node: Node, keyword: str) -> None:
        """Go on without a keyword, which only adds values."""


class SoundAlgebra(Algebra):
    """Gives only valid values, or says so. Proofs of emptiness keep its unions short."""

    enforces_disputed = True
    max_alternatives = MAX_ALTERNATIVES

    def __init__(self, log: BuildLog) -> None:
        super().__init__(log)
        upper = Algebra(log)
        upper._own = self._own
        self.prover = Prover(upper.alternatives, log)

    def _one_of(self, rules: list[Rule], node: Node, kind: int) -> list[Rule]:
        branches = [b for b in node.keywords["oneOf"] if self.prover.alternatives(b, kind)]
        found: list[Rule] = []
        try:
            for branch, rivals in zip(branches, self.prover.rivals(branches, kind), strict=True):
                matching = self._within(rules, branch, kind)
                found += self._without(matching, rivals, kind, node, "oneOf")
        except TooManyAlternatives:
            self._give_up(node, "oneOf")
            return super()._one_of(rules, node, kind)
        if len(rules) > 1 and len(found) > max(MAX_ALTERNATIVES, len(rules) + len(branches)):
            raise TooManyAlternatives
        return self._union(found)

    def _without(
        self, rules: list[Rule], nodes: Sequence[Node], kind: int, origin: Node, keyword: str
    ) -> list[Rule]:
        # What work is left is kept for the rest of the schema, if validation can do this part.
        if self.log.relax and self.log.steps_left < MAX_STEPS // 3 and rules and nodes:
            raise TooManyAlternatives
        return super()._without(rules, nodes, kind, origin, keyword)

    def _is_dead(self, rule: Rule) -> bool:
        return self.prover.is_dead(rule)

    def _are_disjoint(self, rule: Rule, node: Node, kind: int) -> bool:
        return self.prover.are_disjoint(rule, node, kind)

    def _shortened(self, rules: list[Rule], limit: int, origin: Node, keyword: str) -> list[Rule]:
        if self.log.relax:
            raise TooManyAlternatives
        how = "of the many ways to differ from a branch, only the likeliest are kept"
        self.log.narrowed(origin.place, keyword, how)
        # The first ones only lack keys. Of the rest, one that asks little may be a different tag.
        half = (limit + 1) // 2
        return rules[:half] + sorted(rules[half:], key=_demands)[: limit - half]

    def _give_up(self, node: Node, keyword: str) -> None:
        self.log.unenforceable(node.place, keyword, "it makes too many alternatives")


def _demands(rule: Rule) -> int:
    if isinstance(rule, ObjectRule):
        return len(rule.broken) + len(rule.required) + len(rule.properties)
    return rule.size
