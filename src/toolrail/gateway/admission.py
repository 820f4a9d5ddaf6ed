"""Refusing, before the upstream is asked, a tool or an answer that no reply could satisfy."""

from __future__ import annotations

from toolrail.chat.conversation import AnyTool, CustomTool, Grammar, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import JsonAnswer, RegexAnswer
from toolrail.constraint.caching import compiled
from toolrail.errors import SchemaError
from toolrail.generation.grammar import grammar_error
from toolrail.schema.patterns import PatternError, pattern_matches
from toolrail.schema.tools import check_strict


def admit_tool(tool: AnyTool) -> None:
    if isinstance(tool, CustomTool) and tool.grammar:
        grammar_error(tool.grammar, "")
    function = as_function(tool)
    check_strict(function, compiled(function.parameters, tool=tool.name, relax=True).notes)


def admit_answer(answer: AnyAnswer | None) -> None:
    try:
        match answer:
            case JsonAnswer(schema):
                compiled(schema, relax=True)
            case RegexAnswer(pattern):
                pattern_matches(pattern, "")
            case Grammar():
                grammar_error(answer, "")
    except (SchemaError, PatternError) as error:
        message = f"The answer's format can't be used: {error}"
        raise RequestError(message, param="response_format", code="invalid_schema") from None
