"""Deterministic scores of an answer, from 0 to 1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from toolrail.tune.instructions import Check
from toolrail.tune.items import Answer, AnswerCall


def instruction_score(checks: Sequence[Check], answer: Answer) -> float:
    """The share of the instructions that the answer's text follows."""
    return sum(check.passes(answer.content) for check in checks) / len(checks)


def call_score(reference: Answer, answer: Answer) -> float:
    """1 for exactly the reference's calls in any order, or for words where it has no call."""
    if not reference.calls:
        return float(not answer.calls and bool(answer.content.strip()))
    return float(Counter(map(_identity, answer.calls)) == Counter(map(_identity, reference.calls)))


def _identity(call: AnswerCall) -> Hashable:
    return call.name, _frozen(call.arguments)


def _frozen(value: Any) -> Hashable:
    """Equal where JSON says so: 1 is 1.0 and is not true, and keys have no order."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(each)) for key, each in value.items())
    if isinstance(value, list):
        return "array", *map(_frozen, value)
    return isinstance(value, bool), value
