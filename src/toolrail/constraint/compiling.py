"""Schemas, patterns and tools to constraints."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from toolrail import _native, exact_json
from toolrail.constraint.answers import Answer, JsonAnswer, RegexAnswer, compile_answer
from toolrail.constraint.caching import KeyOrder, compiled
from toolrail.constraint.choice import select
from toolrail.constraint.constraint import MAX_CALLS, Constraint
from toolrail.constraint.syntax.spelling import spelling_of
from toolrail.constraint.syntax.turns import (
    Choice,
    Start,
    TurnKind,
    document_syntax,
    start_after,
    turn_syntax,
)
from toolrail.constraint.tokens import index_of
from toolrail.constraint.tolerant import open_graphs
from toolrail.errors import SchemaError
from toolrail.formats import Format, get_format
from toolrail.schema import Tool, read_tools
from toolrail.schema.notes import Note
from toolrail.schema.tools import check_strict
from toolrail.vocabulary import Vocabulary

_UNWRITABLE_IN_NAMES = re.compile(r'["\\<>\x00-\x1f]')


def compile_schema(
    schema: object, vocabulary: Vocabulary, *, key_order: KeyOrder = "any"
) -> Constraint:
    """One JSON document that satisfies a JSON Schema or Pydantic model, then an end token."""
    _check_key_order(key_order)
    if hasattr(schema, "model_json_schema"):
        from toolrail.schema.python_types import AcceptedValues

        schema = schema.model_json_schema(schema_generator=AcceptedValues)
    elif isinstance(schema, str | bytes):
        try:
            schema = json.loads(schema, parse_float=exact_json.number)
        except (ValueError, RecursionError) as fault:
            raise SchemaError(f"a schema given as text must be JSON: {fault}") from None
    answer = compile_answer(JsonAnswer(schema), key_order)
    syntax = document_syntax("json", getattr(vocabulary, "_leading_space", False))
    return Constraint(vocabulary, syntax, answer=answer.graph, notes=answer.notes)


def compile_regex(pattern: str, vocabulary: Vocabulary) -> Constraint:
    """A full match of an ECMA-262 regular expression, then an end token."""
    answer = compile_answer(RegexAnswer(pattern))
    syntax = document_syntax("raw", False)
    return Constraint(vocabulary, syntax, answer=answer.graph, notes=answer.notes)


def compile_tools(
    tools: Iterable[object],
    vocabulary: Vocabulary,
    format: str | Format | None = None,
    tool_choice: str | Mapping[str, Any] | None = "auto",
    parallel: bool = True,
    prompt: str = "",
    *,
    key_order: KeyOrder = "any",
) -> Constraint:
    """A whole assistant turn, whose every call names one of the tools and satisfies its schema.

    `format` defaults to the model's own.
    `prompt` is the rendered prompt or its tail, which tells whether reasoning is already open.
    """
    _check_key_order(key_order)
    choice, callable_tools, single = select(tool_choice, read_tools(tools))
    return compile_turn(
        callable_tools,
        vocabulary,
        get_format(index_of(vocabulary).own_format if format is None else format),
        choice=choice,
        parallel=parallel and not single,
        prompt=prompt,
        key_order=key_order,
    )


def compile_turn(
    tools: Sequence[Tool],
    vocabulary: Vocabulary,
    format: Format,
    *,
    choice: Choice,
    parallel: bool = True,
    prompt: str = "",
    answer: Answer | None = None,
    key_order: KeyOrder = "any",
    relax: bool = False,
    reasoning: bool = True,
    open_tools: Collection[str] | None = None,
    any_name: bool = False,
) -> Constraint:
    """With `relax`, what can't be enforced or called is noted, and is the caller's to handle.

    Given `open_tools`, it is the open constraint, which enforces the turn's markup alone: those
    tools take any arguments, and with `any_name` so does any other.
    """
    if choice == "required" and not tools:
        raise ValueError("tool_choice requires a call, but there are no tools")
    graphs: dict[str, _native.ShapeGraph] = {}
    notes: list[Note] = []
    if choice != "none":
        graphs, notes = tool_graphs(tools, format, key_order, relax, needs_one=choice == "required")
    if open_tools is not None:
        graphs |= dict.fromkeys(graphs.keys() & open_tools, open_graphs(format)[1])
    text = compile_answer(answer, key_order, relax) if answer else None

    start = start_after(prompt, format)
    turn = TurnKind(
        format,
        Start.AFTER_REASONING if start == Start.FRESH and not reasoning else start,
        choice if graphs else "none",
        None if answer is None else "json" if isinstance(answer, JsonAnswer) else "raw",
        has_tools=bool(tools),
        open_values=open_tools is not None,
    )
    return Constraint(
        vocabulary,
        turn_syntax(turn),
        answer=text.graph if text else None,
        notes=[*notes, *(text.notes if text else ())],
        turn=turn,
        tools=graphs,
        other_tools=open_graphs(format) if any_name else None,
        max_calls=MAX_CALLS if parallel else 1,
    )


def tool_graphs(
    tools: Sequence[Tool], format: Format, key_order: KeyOrder, relax: bool, *, needs_one: bool
) -> tuple[dict[str, _native.ShapeGraph], list[Note]]:
    spelling = spelling_of(format)
    graphs, notes, faults = {}, [], []
    for tool in tools:
        try:
            if found := _UNWRITABLE_IN_NAMES.search(tool.name):
                raise SchemaError(f"a call can't spell {found[0]!r} in a name", tool=tool.name)
            result = compiled(
                tool.parameters, key_order=key_order, tool=tool.name, relax=relax, spelling=spelling
            )
            check_strict(tool, result.notes)
        except SchemaError as fault:
            if tool.strict or not relax:
                raise
            faults.append(fault)
            notes.append(
                Note(tool.name, fault.pointer, fault.keyword or "", fault.reason, "uncallable")
            )
        else:
            graphs[tool.name] = result.graph
            notes += result.notes
    if needs_one and not graphs:
        raise faults[0]
    return graphs, notes


def _check_key_order(key_order: str) -> None:
    if key_order not in ("any", "declared"):
        raise ValueError(f"key_order must be 'any' or 'declared', not {key_order!r}")
