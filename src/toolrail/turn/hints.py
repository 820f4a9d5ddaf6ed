"""What a slip should have been. A small model follows a direct hint, but not a bare rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from toolrail import exact_json
from toolrail.schema.patterns import PatternError, search_language
from toolrail.schema.violations import UNKNOWN_KEY, Path, Violation, place_in
from toolrail.turn.review import Problem
from toolrail.turn.spelling import fixed_prefix, is_respelled, moments_in, number_in

MAX_HINTS = 8
MAX_RESPELLED_LENGTH = 100
MOVABLE = "-_ :#()+"
"""Separators that a hint may add or drop. A dot or a slash can decide which file is meant."""

Check = Callable[[str], list[Violation]]


def with_hints(problems: Sequence[Problem], text: str, check: Check) -> list[Problem]:
    """The problems of one JSON text. Each hint is tried on the text before it is given."""

    def passes(path: Path, value: Any, instead_of: Path) -> bool:
        root = [exact_json.loads(text)]
        holder, key = place_in(root, path)
        if instead_of != path:
            del holder[instead_of[-1]]
        holder[key] = value
        return all(each.path[: len(path)] != path for each in check(exact_json.dumps(root[0])))

    found = [problem.violation for problem in problems]
    unknown = [each for each in found if each.keyword == UNKNOWN_KEY]
    missing = [each for each in found if each.keyword == "required"]
    if len(unknown) == len(missing) == 1:
        (wrong,), (right,) = unknown, missing
        if wrong.path[:-1] == right.path[:-1] and passes(right.path, wrong.value, wrong.path):
            key = str(right.path[-1])
            problems = [
                replace(p, meant_key=key) if p.violation in (wrong, right) else p for p in problems
            ]
    hinted = list(problems)
    for index, problem in enumerate(problems[:MAX_HINTS]):
        path = problem.violation.path
        fitting = (new for new in _respellings(problem.violation) if passes(path, new, path))
        hinted[index] = replace(problem, meant_value=next(fitting, None))
    return hinted


def _respellings(violation: Violation) -> Iterator[Any]:
    value, keyword = violation.value, violation.keyword
    if keyword == "type" and value is not None:
        if isinstance(value, str) and (number := number_in(value)) is not None:
            yield number
        if isinstance(value, list) and len(value) == 1:
            yield value[0]
        if not (isinstance(value, str) and "," in value):  # That may be a list already.
            yield [value]
    if not isinstance(value, str) or len(value) > MAX_RESPELLED_LENGTH:
        return
    if keyword == "pattern":
        spellings = _spellings_in(violation.limit, value)
        yield from (new for new in spellings if is_respelled(value, new, violation.limit))
    elif keyword == "format" and violation.limit == "date":
        yield from _plain_date(value)


def _spellings_in(pattern: str, text: str) -> Iterator[str]:
    """The text with its case, prefix and separators changed, the slightest change first."""
    prefix = fixed_prefix(pattern)
    yield from (text.upper(), text.lower(), prefix + text)
    with suppress(PatternError):
        dfa = search_language(pattern).dfa
        gaps = ["", *MOVABLE, ") "]
        reached = {dfa.after(0, start): start for start in (prefix, "")}
        for letter in (char for char in text if char not in MOVABLE):
            steps = [gap + char for gap in gaps for char in (letter, letter.swapcase())]
            written = [(dfa.after(s, step), t + step) for s, t in reached.items() for step in steps]
            reached = dict(reversed([pair for pair in written if pair[0] >= 0]))
        yield from sorted((t for s, t in reached.items() if s >= 0 and dfa.accepting[s]), key=len)


def _plain_date(text: str) -> Iterator[str]:
    """Only a date that names its year, and whose day and month can't be swapped."""
    readings = moments_in(text, datetime(2000, 1, 1)) | moments_in(text, datetime(2004, 1, 1))
    if len(readings) == 1 and is_respelled(text, day := readings.pop().date().isoformat()):
        yield day
