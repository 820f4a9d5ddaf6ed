"""What a reply must satisfy before the client sees its calls."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from toolrail.chat.conversation import (
    INPUT_KEY,
    AnyTool,
    CustomTool,
    Grammar,
    ToolCall,
    as_function,
    new_call_id,
)
from toolrail.chat.errors import RequestError
from toolrail.chat.request import AnyAnswer, TurnRequest
from toolrail.constraint import ChoiceAnswer, JsonAnswer
from toolrail.errors import SchemaError
from toolrail.gateway.keys import invented_key
from toolrail.gateway.reply import RawCall
from toolrail.generation.grammar import grammar_error
from toolrail.generation.tool_admission import admit_tools
from toolrail.schema import Tool, build_shape
from toolrail.schema.patterns import PatternError, pattern_matches
from toolrail.schema.validation import Validator

Check = Callable[[str], str | None]
"""From a text to what is wrong with it, if anything."""


class InvalidTurn(Exception):
    """Says what is wrong with a reply."""


class Checks:
    """The checks for one request. Making and running them blocks, so both belong on a thread."""

    def __init__(self, request: TurnRequest) -> None:
        self._request = request
        self._arguments: dict[str, Check] = {}
        tools, self.notes = admit_tools(request, self._admit)
        self.tools = {tool.name: tool for tool in tools}
        self._answer = request.answer and _answer_check(request.answer)

    @property
    def needs_call(self) -> bool:
        return self._request.tool_choice.mode == "required"

    def _admit(self, tool: AnyTool) -> None:
        if isinstance(tool, CustomTool) and tool.grammar:
            grammar_error(tool.grammar, "")  # Refuses a broken grammar now.
        self._arguments[tool.name] = _json_check(_text_of(as_function(tool).parameters), tool.name)

    def calls(self, written: Sequence[RawCall], *, cut: bool) -> tuple[ToolCall, ...]:
        """The calls to deliver. If the reply was `cut`, its last call may be unfinished."""
        calls = []
        for raw in written if self._request.parallel else written[:1]:
            may_be_cut = cut and raw is written[-1]
            try:
                calls.append(self._call(raw, raw.arguments.strip() or ("" if may_be_cut else "{}")))
            except InvalidTurn:
                if not may_be_cut:
                    raise
        if self.needs_call and not (calls or cut):
            raise InvalidTurn("it made no call, though tool_choice requires one")
        return tuple(calls)

    def answer(self, text: str) -> str:
        """The answer in `text`: stripped, unless it is valid only with its edge whitespace."""
        if not (self._answer and (problem := self._answer(text.strip()))):
            return text.strip()
        if self._answer(text):
            raise InvalidTurn(f"its answer is invalid: {problem}")
        return text

    def _call(self, raw: RawCall, arguments: str) -> ToolCall:
        if (tool := self.tools.get(raw.name)) is None:
            raise InvalidTurn(f"it called {raw.name[:100]!r}, which is not on offer")
        if problem := self._arguments[tool.name](arguments):
            raise InvalidTurn(f"its call to {tool.name!r} is invalid: {problem}")
        if isinstance(tool, Tool):
            return ToolCall(new_call_id(), tool.name, arguments)
        text = json.loads(arguments)[INPUT_KEY]
        if tool.grammar and (problem := grammar_error(tool.grammar, text)):
            raise InvalidTurn(f"its input to {tool.name!r} is invalid: {problem}")
        return ToolCall(new_call_id(), tool.name, text, custom=True)


def _text_of(schema: object) -> str:
    try:
        return json.dumps(schema)
    except RecursionError:
        raise RequestError("A schema nests too deeply.") from None


@lru_cache(maxsize=4096)
def _json_check(schema_text: str, tool: str | None) -> Check:
    schema = json.loads(schema_text)
    shape = build_shape(schema, tool=tool, relax=True).shape  # Refuses what no retry could meet.
    validator = Validator(schema, tool=tool)

    def check(text: str) -> str | None:
        if problem := validator.error(text):
            return problem
        try:
            value = json.loads(text)
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            return "it holds half of a surrogate pair, or a number too large for a double"
        if tool is not None and (key := invented_key(shape, value)) is not None:
            return f"the schema names no key {key[:100]!r}"
        return None

    return check


def _answer_check(answer: AnyAnswer) -> Check:
    try:
        if isinstance(answer, JsonAnswer):
            return _json_check(_text_of(answer.schema), None)
        if isinstance(answer, ChoiceAnswer):
            return lambda text: None if text in answer.options else "it is not one of the options"
        if isinstance(answer, Grammar):
            check: Check = partial(grammar_error, answer)
        else:
            pattern_matches(answer.pattern, "")  # Alone, as wrapping could balance its brackets.
            check = partial(_regex_problem, answer.pattern)
        check("")  # Refuses a broken grammar or pattern now.
    except (SchemaError, PatternError) as error:
        message = f"The answer's format can't be used: {error}"
        raise RequestError(message, param="response_format", code="invalid_schema") from None
    return check


def _regex_problem(pattern: str, text: str) -> str | None:
    try:
        return None if pattern_matches(f"^(?:{pattern})$", text) else "it doesn't match the pattern"
    except PatternError as error:
        return f"it can't be checked: {error}"
