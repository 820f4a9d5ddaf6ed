"""Chat Completions' `messages` and `tools`, read into a conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from toolrail import exact_json
from toolrail.apis.attachments import Attachments
from toolrail.apis.functions import Declaration, function_tool
from toolrail.apis.habits import as_parts, chat_message, with_marks_beside
from toolrail.apis.offer import is_direct
from toolrail.apis.parts import Part, arguments_text, bad_field
from toolrail.apis.wire import Json, Wire, read
from toolrail.chat.conversation import (
    AnyTool,
    Assistant,
    CustomTool,
    Grammar,
    Message,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
)
from toolrail.chat.errors import RequestError

SCHEMA_NAMES = ("parameters", "input_schema", "inputSchema")
ADDED_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,255}")


class Function(Declaration):
    name: str
    description: str | None = None
    parameters: Any = Field(default=None, validation_alias=AliasChoices(*SCHEMA_NAMES))
    strict: bool | None = None
    annotations: Json | None = None


class GrammarDefinition(Wire):
    syntax: Literal["lark", "regex"]
    definition: str


class InputFormat(Wire):
    type: Literal["text", "grammar"]
    grammar: GrammarDefinition | None = None


class Custom(Declaration):
    name: str
    description: str | None = None
    format: InputFormat | None = None


class ToolEntry(Declaration):
    type: Literal["function", "custom"]
    function: Function | None = None
    custom: Custom | None = None
    strict: bool | None = None
    annotations: Json | None = None
    allowed_callers: list[str] | None = None

    _own_spelling = model_validator(mode="before")(with_marks_beside)


class RequestTool(ToolEntry):
    defer_loading: bool | None = None


class OldFunction(Wire):
    name: str | None = None
    arguments: Any = None


class OldCustom(Wire):
    name: str
    input: str = ""


class OldCall(Wire):
    id: str | None = None
    function: OldFunction | None = None
    custom: OldCustom | None = None
    extra_content: Json | None = None


class ResultPart(Wire):
    """Anthropic's form of a result, which some editors send in a user's message."""

    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[str | list[Part] | None, BeforeValidator(as_parts)] = None
    is_error: bool | None = None


class ChatMessage(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ResultPart | Part] | Json | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[OldCall] | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    tools: list[Json] | None = None

    _own_spelling = model_validator(mode="before")(chat_message)


def read_tool(entry: ToolEntry, at: str) -> AnyTool:
    if entry.type == "function" and (function := entry.function):
        strict = function.strict or entry.strict
        at = f"{at}.function"
        return function_tool(
            function.name,
            function.description,
            function.parameters,
            strict,
            at,
            function.annotations or entry.annotations,
        )
    if entry.type == "custom" and entry.custom:
        return _custom(entry.custom, f"{at}.custom")
    raise bad_field(f"{at}.{entry.type}")


def _custom(custom: Custom, at: str) -> CustomTool:
    if not custom.name:
        raise bad_field(f"{at}.name", "A tool needs a name.")
    if custom.format is None or custom.format.type == "text":
        return CustomTool(custom.name, custom.description)
    if (grammar := custom.format.grammar) is None:
        raise bad_field(f"{at}.format.grammar")
    return CustomTool(custom.name, custom.description, Grammar(grammar.syntax, grammar.definition))


def read_messages(
    messages: Sequence[ChatMessage], attachments: Attachments | None = None
) -> tuple[Message, ...]:
    attachments = attachments or Attachments()
    found: list[Message] = []
    for i, message in enumerate(messages):
        at = f"messages.{i}"
        if isinstance(message.content, dict) and message.role != "tool":
            raise bad_field(f"{at}.content", "Give text or a list of parts.")
        results = list(_results(message.content, at, attachments))
        text = _text(message.content, at, attachments)
        found += [*results, _message(message, text, at)] if text or not results else results
    return tuple(found)


def _message(message: ChatMessage, text: str, at: str) -> Message:
    if message.tools or (message.tools is not None and message.role == "system" and not text):
        return _tool_change(message, text, at)
    if message.role == "assistant":
        calls = tuple(_old_calls(message.tool_calls or (), at))
        reasoning = message.reasoning or message.reasoning_content or ""
        return Assistant(text or message.refusal or "", reasoning, calls)
    if message.tool_calls:
        raise bad_field(at, "Only an assistant message has tool_calls.")
    if message.role == "tool":
        if message.tool_call_id is None:
            raise RequestError(
                f"{at}: A tool message needs tool_call_id.", param=f"{at}.tool_call_id"
            )
        return ToolResult(message.tool_call_id, text, bool(message.is_error))
    return User(text) if message.role == "user" else System(text)


def _text(content: object, at: str, attachments: Attachments, *, in_result: bool = False) -> str:
    if isinstance(content, dict):
        return exact_json.dumps(content, ensure_ascii=False)
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(
        attachments.text_of(part, f"{at}.content.{i}", in_result=in_result)
        for i, part in enumerate(content)
        if isinstance(part, Part)
    )


def _results(content: object, at: str, attachments: Attachments) -> Iterator[ToolResult]:
    for i, part in enumerate(content if isinstance(content, list) else ()):
        if isinstance(part, ResultPart):
            text = _text(part.content, f"{at}.content.{i}", attachments, in_result=True)
            yield ToolResult(part.tool_use_id, text, bool(part.is_error))


def _old_calls(calls: Sequence[OldCall], at: str) -> Iterator[ToolCall]:
    for i, call in enumerate(calls):
        if call.function:
            text = arguments_text(call.function.arguments)
            name = call.function.name or ""
            yield ToolCall(call.id or "", name, text, extra_content=call.extra_content)
        elif call.custom:
            yield ToolCall(call.id or "", call.custom.name, call.custom.input, custom=True)
        else:
            raise bad_field(f"{at}.tool_calls.{i}.function")


def _tool_change(message: ChatMessage, text: str, at: str) -> ToolChange:
    """Kimi's way to add tools mid-conversation, held to Kimi's rules."""
    at = f"{at}.tools"
    if message.role != "system":
        raise bad_field(at, "Only a system message can declare tools.")
    if text:
        raise bad_field(at, "A message that declares tools can't have content.")
    added = []
    for i, entry in enumerate(message.tools or ()):
        place = f"{at}.{i}"
        declared = read(ToolEntry, entry, place)
        if declared.function and not isinstance(declared.function.parameters, dict | None):
            raise bad_field(place, "Its parameters must be an object.")
        tool = read_tool(declared, place)
        if isinstance(tool, CustomTool):
            raise bad_field(place, "A message can declare only function tools.")
        if not ADDED_TOOL_NAME.fullmatch(tool.name):
            rule = f"must match {ADDED_TOOL_NAME.pattern}"
            raise bad_field(place, f"The name {tool.name[:300]!r} {rule}.")
        added += [tool] if is_direct(declared.allowed_callers) else []
    return ToolChange(added=tuple(added))
