"""Divides the keys that an object doesn't name into regions, each with one node for values."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from operator import or_

from toolrail.schema import patterns
from toolrail.schema.containers import Clause
from toolrail.schema.limits import MAX_ALTERNATIVES, MAX_COUNT
from toolrail.schema.lowering import Site
from toolrail.schema.nodes import ANYTHING, NOTHING, STRING, Node, meet
from toolrail.schema.patterns import Dfa, UnsupportedPattern
from toolrail.schema.strings import Texts, bound, string_shapes

Region = tuple[Texts, Node]


def exempt_holds(node: Node, key: str, site: Site) -> bool:
    """Whether every validator agrees that a key satisfies a node."""
    return any(rule.surely(key) for rule in site.algebra.alternatives(node, STRING))


def regions(clauses: Iterable[Clause], site: Site) -> list[Region]:
    found: list[Region] = [(Texts(site.key_spelling), ANYTHING)]
    # Clauses that forbid keys go first, and leave less to divide.
    for clause in sorted(clauses, key=lambda c: (c.value is not NOTHING, c.exempt is not NOTHING)):
        if clause.exempt is NOTHING:
            found = [(texts, meet(node, clause.value)) for texts, node in found]
        elif found:
            try:
                found = _divided(found, clause, site)
            except UnsupportedPattern as fault:
                site.log.unenforceable(clause.place, clause.keyword, str(fault))
        found = [(texts, node) for texts, node in found if node is not NOTHING]
    return found


def restricted(
    found: list[Region], keys: Node, value: Node, clause: Clause, site: Site
) -> list[Region]:
    """The part of the regions with keys from one node and values from another."""
    found = [(texts, meet(node, value)) for texts, node in found]
    found = [(texts, node) for texts, node in found if not site.algebra.prover.is_empty(node)]
    if keys is ANYTHING or not found:
        return found
    try:
        return _divided(found, Clause(clause.names, keys, NOTHING, "", None), site)
    except UnsupportedPattern as fault:
        site.log.unenforceable(clause.place, clause.keyword, str(fault))
        return found


def _divided(found: list[Region], clause: Clause, site: Site) -> list[Region]:
    merged: dict[tuple[int, int, Node], Dfa] = {}
    for exempt, least, most in _by_length(clause.exempt, site):
        for dfa, value in ((exempt, ANYTHING), (~exempt, clause.value)):
            for texts, node in found if value is not NOTHING else ():
                site.log.check_time()
                part, both = texts.meet(Texts(dfa, least, most)), meet(node, value)
                if part is not None and part.dfa is not None and both is not NOTHING:
                    key = (part.least, part.most, both)
                    merged[key] = merged[key] | part.dfa if key in merged else part.dfa
    if len(merged) > MAX_ALTERNATIVES:
        raise UnsupportedPattern("its patterns overlap in too many ways")
    return [(Texts(dfa, least, most), node) for (least, most, node), dfa in merged.items()]


def _by_length(node: Node, site: Site) -> list[tuple[Dfa, int, int]]:
    """A node's strings, as one automaton for each span of lengths, so that none is unrolled."""
    pieces = []
    for rule in site.algebra.alternatives(node, STRING):
        for strings in string_shapes(rule, None, node.place, site.log):
            dfa = patterns.from_words(strings.words) if strings.words else strings.dfa
            dfa = patterns.ANY if dfa is None else dfa
            pieces.append((dfa, strings.min_length, bound(strings.max_length)))
    cuts = {0, MAX_COUNT + 1}.union(*((least, most + 1) for _, least, most in pieces))
    spans = []
    for start, end in pairwise(sorted(cuts)):
        site.log.spend(len(pieces))
        present = [dfa for dfa, least, most in pieces if least <= start <= most]
        spans.append((reduce(or_, present) if present else ~patterns.ANY, start, end - 1))
    return spans
