"""The review of a turn's calls and answer. The loop and the verifier share it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from toolrail import exact_json
from toolrail.chat.conversation import INPUT_KEY, AnyTool, Grammar, ToolCall, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import AnyAnswer, TurnRequest
from toolrail.chat.turn import Finished
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer
from toolrail.generation.grammar import grammar_error
from toolrail.schema import Tool, build_shape
from toolrail.schema.patterns import PatternError, pattern_matches
from toolrail.schema.shapes import Shape
from toolrail.schema.unlisted_keys import unlisted_keys
from toolrail.schema.validation import Validator
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, Violation, shortened, shown

UNKNOWN_TOOL = "tools"
MALFORMED = "markup"


@dataclass(frozen=True, slots=True)
class Problem:
    call: ToolCall | None
    """None stands for the answer, or for the turn as a whole."""
    violation: Violation

    def __str__(self) -> str:
        found, call = self.violation, self.call
        if found.keyword == MALFORMED:
            return found.rule
        if call and found.keyword == UNKNOWN_TOOL:
            return f"{shortened(call.name)} {found.rule}"
        name = shortened(".".join(map(str, found.path))) or ("its input" if call else "the answer")
        states_value = found.keyword not in (NOT_JSON, "required", UNKNOWN_KEY)
        given = f", and {shown(found.value)} was given" if states_value else ""
        return f"{name} {found.rule}{given}"


def review(turn: Finished, request: TurnRequest) -> list[Problem]:
    """What is wrong with the parts of a turn that masks don't vouch for. It blocks."""
    lacks_call = request.tool_choice.mode == "required" and turn.reason == "stop"
    if fault := turn.fault or (lacks_call and "it made no call, though tool_choice requires one"):
        return [Problem(None, Violation((), MALFORMED, fault))]
    tools = usable_tools(turn, request)
    calls = [call for call in turn.message.calls if call.id in turn.unchecked]
    problems = [Problem(call, found) for call in calls for found in call_violations(call, tools)]
    if request.answer and None in turn.unchecked and turn.reason == "stop":
        violations = answer_violations(turn.message.text, request.answer)
        problems += [Problem(None, found) for found in violations]
    return problems


def usable_tools(turn: Finished, request: TurnRequest) -> dict[str, AnyTool]:
    left_out = {note.tool for note in turn.report.notes if note.kind == "uncallable"}
    return {tool.name: tool for tool in request.callable_tools() if tool.name not in left_out}


def call_violations(
    call: ToolCall, tools: Mapping[str, AnyTool], *, closed: bool = True
) -> list[Violation]:
    """With `closed`, an object that lists its keys takes no others, just as under masks."""
    if (tool := tools.get(call.name)) is None:
        return [Violation((), UNKNOWN_TOOL, "is not among the tools", call.name, tuple(tools))]
    if isinstance(tool, Tool) or not call.custom:
        return _checker(as_function(tool).parameters, tool.name).violations(call.arguments, closed)
    return _text_violations(call.arguments, tool.grammar, INPUT_KEY) if tool.grammar else []


def answer_violations(text: str, answer: AnyAnswer) -> list[Violation]:
    if isinstance(answer, JsonAnswer):
        return _checker(answer.schema, None).violations(text, closed=False)
    return _text_violations(text, answer)


def _text_violations(
    text: str, wanted: ChoiceAnswer | RegexAnswer | Grammar, *path: str
) -> list[Violation]:
    if isinstance(wanted, ChoiceAnswer):
        rule = f"must be one of {shown(wanted.options)}"
        return (
            [] if text in wanted.options else [Violation(path, "enum", rule, text, wanted.options)]
        )
    if isinstance(wanted, Grammar):
        cause = grammar_error(wanted, text)
        return (
            [Violation(path, "grammar", f"must follow its grammar ({cause})", text)]
            if cause
            else []
        )
    rule = f"must match {shortened(wanted.pattern)}"
    try:
        if pattern_matches(f"^(?:{wanted.pattern})$", text):
            return []
    except PatternError as error:
        rule += f", which can't be checked ({error})"
    return [Violation(path, "pattern", rule, text, wanted.pattern)]


class _Checker:
    def __init__(self, schema_text: str, tool: str | None) -> None:
        self._schema, self._tool = json.loads(schema_text), tool
        self._validator = Validator(self._schema, tool=tool)

    @cached_property
    def _shape(self) -> Shape:
        return build_shape(self._schema, tool=self._tool, relax=True).shape

    def violations(self, text: str, closed: bool) -> list[Violation]:
        found = self._validator.violations(text)
        if any(each.keyword == NOT_JSON for each in found):
            return found
        try:
            json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            rule = "holds half of a surrogate pair, or a number too large for a double"
            return [Violation((), NOT_JSON, rule, text)]
        if not closed:
            return found
        known = {each.path for each in found if each.keyword == UNKNOWN_KEY}
        unlisted = unlisted_keys(self._shape, exact_json.loads(text))
        return found + [each for each in unlisted if each.path not in known]


_cached_checker = lru_cache(maxsize=4096)(_Checker)


def _checker(schema: object, tool: str | None) -> _Checker:
    try:
        return _cached_checker(json.dumps(schema), tool)
    except RecursionError:
        raise RequestError("A schema nests too deeply.") from None
