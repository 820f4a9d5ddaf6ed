"""The language of a regular expression: what ECMA-262 and Python's `re` both accept."""

from __future__ import annotations

import re
import threading
import warnings
from functools import partial, reduce
from operator import or_

from toolrail.schema.patterns import backtracking
from toolrail.schema.patterns.assertions import DOLLAR
from toolrail.schema.patterns.caching import cached
from toolrail.schema.patterns.charsets import is_subset
from toolrail.schema.patterns.constructors import without
from toolrail.schema.patterns.counts import counts_as_lengths
from toolrail.schema.patterns.dfa import Dfa
from toolrail.schema.patterns.language import Language
from toolrail.schema.patterns.limits import PatternError, UnsupportedPattern, Work
from toolrail.schema.patterns.parser import parse
from toolrail.schema.patterns.subsets import to_dfa
from toolrail.schema.patterns.tree import (
    Anchor,
    ByDialect,
    Chars,
    Choice,
    Concat,
    Dialect,
    Group,
    Look,
    Node,
    Repeat,
    concat,
)

_SMALL = 64
_DISPUTED_SPACES = "\x1c\x1d\x1e\x1f\x85\ufeff"

_warnings_lock = threading.Lock()


def search_language(pattern: str) -> Language:
    """The texts in which the pattern matches anywhere, as JSON Schema's `pattern` asks."""
    return _language(_checked(pattern), False)


def full_language(pattern: str) -> Language:
    """The texts that the pattern matches from start to end."""
    return _language(_checked(pattern), True)


def pattern_matches(pattern: str, text: str) -> bool:
    """Whether the pattern matches somewhere in the text. This works for back-references too."""
    try:
        return search_language(pattern).matches(text)
    except UnsupportedPattern:
        tree = parse(pattern)
        return all(backtracking.search(tree, dialect, text) for dialect in _dialects(pattern))


def _checked(pattern: str) -> str:
    if not isinstance(pattern, str):
        raise PatternError(f"a pattern must be a string, not {type(pattern).__name__}")
    return pattern


@cached
def _language(pattern: str, whole: bool) -> Language:
    tree, min_length, max_length = counts_as_lengths(_tree(pattern, whole))
    work = Work()
    dfa, how = to_dfa(tree, Dialect.ECMA, work), ""
    if not _ecma_is_stricter(tree) and compiles_in_python(pattern):
        dfa, how = _agreed(dfa, to_dfa(tree, Dialect.PYTHON, work))
    return Language(dfa, min_length, max_length, how, partial(_upper, pattern, whole))


def _agreed(ecma: Dfa, python: Dfa) -> tuple[Dfa, str]:
    r"""What both accept, and how that had to be narrowed.

    In `^(\S+\s+){0,200}$`, characters that the dialects class differently make their counts drift
    apart, and tracking both squares the states. Without those characters they stay in step.
    """
    if len(ecma.table) > _SMALL and ecma != python:
        ecma &= without(*_DISPUTED_SPACES)
    try:
        return ecma & python, ""
    except UnsupportedPattern:
        ascii_only = ecma & full_language(r"[\x00-\x7f]*").dfa
        return ascii_only & python, "only ASCII is generated, on which regex dialects agree"


@cached
def _upper(pattern: str, whole: bool) -> Dfa:
    tree, work = _tree(pattern, whole), Work()
    return reduce(or_, (to_dfa(tree, dialect, work) for dialect in _dialects(pattern)))


def _tree(pattern: str, whole: bool) -> Node:
    tree = parse(pattern)
    return concat(Anchor.START, tree, Anchor.END) if whole else tree


def _dialects(pattern: str) -> list[Dialect]:
    return list(Dialect) if compiles_in_python(pattern) else [Dialect.ECMA]


def compiles_in_python(pattern: str) -> bool:
    # `re` warns of "possible nested sets", which the user of a schema can do nothing about.
    with _warnings_lock, warnings.catch_warnings(action="ignore", category=FutureWarning):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, ValueError):
            return False
    return True


def _ecma_is_stricter(node: Node, negated: bool = False) -> bool:
    """Whether Python surely accepts all that ECMA-262 does, so that one automaton is enough."""
    match node:
        case ByDialect(Chars(ecma), Chars(python)):
            return is_subset(python, ecma) if negated else is_subset(ecma, python)
        case ByDialect():
            return node is DOLLAR and not negated
        case Concat(items) | Choice(items):
            return all(_ecma_is_stricter(item, negated) for item in items)
        case Repeat(item) | Group(item):
            return _ecma_is_stricter(item, negated)
        case Look(item):
            return _ecma_is_stricter(item, negated != node.negated)
    return True
