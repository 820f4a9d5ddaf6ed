"""Checking the calls to tools that a program makes, as far as its literal arguments show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import AnyTool, ToolCall, as_function
from toolrail.chat.rules import Language
from toolrail.errors import SchemaError
from toolrail.pacing import pace
from toolrail.schema import Tool
from toolrail.schema.violations import UNKNOWN_KEY, Path, Violation
from toolrail.turn.review import Problem, call_violations
from toolrail.turn.rules.arguments import places_in
from toolrail.turn.rules.python_calls import python_calls
from toolrail.turn.rules.written_calls import UNKNOWN, OpenDict, WrittenCall

_OF_STRUCTURE = ("type", "required", UNKNOWN_KEY, "minItems", "maxItems", "maxProperties")
"""The keywords that judge a container without reading the values in it."""
_CONDITIONS = {"if", "not", "oneOf", "dependentSchemas", "dependencies"}


@dataclass(frozen=True, slots=True, kw_only=True)
class InnerProblem(Problem):
    call: ToolCall
    line: int

    def __str__(self) -> str:
        return f"calls {self.call.name} on line {self.line}, where {Problem.__str__(self)}"


@dataclass(frozen=True, slots=True)
class InnerCall:
    call: ToolCall
    """With null for each value that is unknown."""
    line: int
    values: dict[str, Any]
    surplus: int = 0
    """Positional arguments for which the tool has no name."""


def calls_in(code: str, language: Language, tools: Mapping[str, AnyTool]) -> list[InnerCall]:
    """In the order of their lines. Raises `ProgramError`."""
    if language == "python":
        written = python_calls(code)
    else:
        from toolrail.turn.rules.javascript_calls import javascript_calls  # Loads a parser.

        written = javascript_calls(code)
    by_name = {re.sub(r"\W", "_", name): tool for name, tool in tools.items()} | dict(tools)
    calls = [_bound(c, as_function(by_name[c.name])) for c in written if c.name in by_name]
    return sorted(calls, key=lambda each: each.line)


def program_problems(
    code: str, language: Language, tools: Mapping[str, AnyTool]
) -> list[InnerProblem]:
    return [
        InnerProblem(call=inner.call, violation=violation, line=inner.line)
        for inner in calls_in(code, language, tools)
        for violation in _certain_violations(inner, tools)
    ]


def _bound(written: WrittenCall, tool: Tool) -> InnerCall:
    """Arguments come by name, in the schema's order, or all in one object."""
    given, values = written.positional, written.keywords
    listed = tool.parameters.get("properties")
    names = list(listed) if isinstance(listed, dict) else []
    if len(given) == 1 and not values and _holds_all_arguments(given[0], tool, names):
        given, values = [], OpenDict() if given[0] is UNKNOWN else given[0]
    values = type(values)({**dict(zip(names, given, strict=False)), **values})
    call = ToolCall("", tool.name, exact_json.dumps(values, default=lambda _: None))
    surplus = max(len(given) - len(names), 0) if isinstance(listed, dict) else 0
    return InnerCall(call, written.line, values, surplus)


def _holds_all_arguments(only: Any, tool: Tool, names: list[str]) -> bool:
    if not isinstance(only, dict):
        return only is UNKNOWN
    first = tool.parameters["properties"][names[0]] if names else None
    is_scalar = isinstance(first, dict) and first.get("type", "object") != "object"
    return is_scalar or not names or not only.keys().isdisjoint(names)


def _certain_violations(inner: InnerCall, tools: Mapping[str, AnyTool]) -> Iterator[Violation]:
    """Those that hold whatever the unknown values turn out to be."""
    pace()
    if inner.surplus:
        yield Violation((), "required", f"has {inner.surplus} more arguments than the tool takes")
    places = dict(places_in(inner.values))
    unknown = {path for path, value in places.items() if value is UNKNOWN}
    gaps = unknown | {path for path, value in places.items() if isinstance(value, OpenDict)}
    partial = {path[:length] for path in gaps for length in range(len(path) + 1)}
    schema = as_function(tools[inner.call.name]).parameters
    try:
        violations = call_violations(inner.call, tools)
    except SchemaError as error:  # It must not fail the request, as other tools may still serve.
        yield Violation((), "required", f"can't be checked ({error.reason})")
        return
    for found in violations:
        path, keyword = found.path, found.keyword
        if keyword == "required":
            is_in_doubt = path[:-1] in gaps
        elif path in unknown:
            is_in_doubt = keyword != UNKNOWN_KEY
        else:
            is_in_doubt = path in partial and keyword not in _OF_STRUCTURE
        if not (is_in_doubt or (gaps and _may_branch(schema, path, partial))):
            yield found


def _may_branch(schema: dict[str, Any], path: Path, partial: set[Path]) -> bool:
    """Whether an unknown value could choose which part of the schema applies at `path`."""
    if len(path) > 1 and path[:1] in partial:
        return any(_branches(part) for _, part in places_in(schema) if isinstance(part, dict))
    return _branches(schema) or "allOf" in schema or "$ref" in schema


def _branches(schema: dict[str, Any]) -> bool:
    options = schema.get("anyOf")
    options = (
        [each for each in options if each != {"type": "null"}] if type(options) is list else []
    )
    return len(options) > 1 or not _CONDITIONS.isdisjoint(schema)
