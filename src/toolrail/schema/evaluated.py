"""Rewrites `unevaluatedProperties` and `unevaluatedItems` in terms of the other keywords.

What counts as evaluated depends on which branches a value satisfies. Evaluating more can only help
a value, so it is valid exactly if some set of branches that it satisfies leaves nothing wrong.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from toolrail.schema.nodes import ANYTHING, Node, either, negate, resolved
from toolrail.schema.reading import Document

_MAX_COMBINED = 4  # Branches of an `anyOf` that are tried in every combination.
_MAX_CASES = 256
_MARKS = {
    "unevaluatedProperties": ("properties", "patternProperties", "additionalProperties"),
    "unevaluatedItems": ("prefixItems", "contains", "items"),
}


class _Case(NamedTuple):
    """When a value satisfies `guards`, the keywords of `sources` evaluate parts of it."""

    guards: tuple[Node, ...] = ()
    sources: tuple[Node, ...] = ()


class _TooManyCases(Exception):
    pass


def rewrite_unevaluated(document: Document) -> None:
    rewritten = [
        (node, *_Rewriter(node, keyword, document).rewrite())
        for node in document.nodes
        for keyword in _MARKS
        if keyword in node.keywords
    ]
    for node, meaning, exact in rewritten:
        if exact:
            node.all_of += (meaning,)
        else:  # Too strict, or unknown to its dialect: either way, not to be negated.
            node.disputed += (meaning,)


class _Rewriter:
    def __init__(self, node: Node, keyword: str, document: Document) -> None:
        self._node = node
        self._keyword = keyword
        self._log = document.log
        self._dialect = document.dialect
        self._foreign = self._dialect is not None and self._dialect < 2019
        self._exact = not self._foreign

    def rewrite(self) -> tuple[Node, bool]:
        place = self._node.place
        if self._foreign:
            how = "is enforced, though it belongs to another dialect"
            self._log.interpreted(place, self._keyword, how)
        try:
            cases = self._cases(self._node)
        except _TooManyCases:
            self._log.unenforceable(place, self._keyword, "it depends on too many branches")
            return ANYTHING, False
        options = [Node({}, place, all_of=(*c.guards, self._remainder(c.sources))) for c in cases]
        return either(options, place), self._exact

    def _remainder(self, sources: tuple[Node, ...]) -> Node:
        """The node that applies the keyword's schema to what the sources leave."""
        named, matched, rest = _MARKS[self._keyword]
        schemas = [source.keywords for source in sources]
        if any(rest in each for each in schemas) or any(
            self._keyword in source.keywords for source in sources if source is not self._node
        ):
            return ANYTHING
        place, value = self._node.place, resolved(self._node.keywords[self._keyword])
        if self._keyword == "unevaluatedItems":
            length = max(len(each.get(named, ())) for each in schemas)
            contained = [each[matched] for each in schemas if matched in each]
            value = value if self._dialect == 2019 else either([value, *contained], place)
            return Node({named: [ANYTHING] * length, rest: value}, place)
        names = {key: ANYTHING for each in schemas for key in each.get(named, ())}
        patterns = {key: ANYTHING for each in schemas for key in each.get(matched, ())}
        return Node({named: names, matched: patterns, rest: value}, place)

    def _cases(self, node: Node) -> list[_Case]:
        keywords = node.keywords
        marks = not keywords.keys().isdisjoint((self._keyword, *_MARKS[self._keyword]))
        cases = [_Case((), (node,) if marks else ())]
        # A validator that knows this keyword ignores the disputed ones, which evaluate nothing.
        for part in node.all_of + node.disputed if self._foreign else node.all_of:
            cases = self._both(cases, self._cases(part))
        if node.disputed:
            self._exact = False
        if "oneOf" in keywords:
            cases = self._both(cases, self._one(map(self._guarded, keywords["oneOf"])))
        if "anyOf" in keywords:
            cases = self._both(cases, self._some(keywords["anyOf"]))
        if "if" in keywords:
            then, otherwise = (self._cases(keywords.get(k, ANYTHING)) for k in ("then", "else"))
            met = self._both(self._guarded(keywords["if"]), then)
            unmet = self._both([_Case((negate(keywords["if"]),))], otherwise)
            cases = self._both(cases, self._one([met, unmet]))
        return cases

    def _guarded(self, branch: Node) -> list[_Case]:
        return self._both([_Case((branch,))], self._cases(branch))

    def _one(self, options: Iterable[list[_Case]]) -> list[_Case]:
        cases = [case for option in options for case in option]
        useful = [case for case in cases if case.sources]
        return useful if len(useful) == len(cases) else [*useful, _Case()]

    def _some(self, branches: list[Node]) -> list[_Case]:
        options = [self._one([self._guarded(branch)]) for branch in branches]
        useful = [[case for case in option if case.sources] for option in options]
        if sum(map(bool, useful)) > _MAX_COMBINED:
            how = "what one branch of anyOf evaluates counts, not what several do together"
            self._log.narrowed(self._node.place, self._keyword, how)
            self._exact = False
            return self._one(options)
        cases = [_Case()]
        for option in useful:
            cases = self._both(cases, [_Case(), *option])
        return cases

    def _both(self, firsts: list[_Case], seconds: list[_Case]) -> list[_Case]:
        if len(firsts) * len(seconds) > max(_MAX_CASES, len(firsts), len(seconds)):
            raise _TooManyCases
        self._log.spend(len(firsts) * len(seconds))
        return [_Case(a.guards + b.guards, a.sources + b.sources) for a in firsts for b in seconds]
