"""Chat Completions' `messages` and `tools`, read into a conversation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import AliasChoices, Field

from toolrail import exact_json
from toolrail.apis import parts
from toolrail.apis.functions import Declaration, function_tool
from toolrail.apis.parts import arguments_text, bad_field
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


class Part(parts.Part):
    thinking: str | None = None


class ChatMessage(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | Json | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[OldCall] | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    tools: list[Json] | None = None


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


def read_messages(messages: Sequence[ChatMessage]) -> tuple[Message, ...]:
    return tuple(_message(message, f"messages.{i}") for i, message in enumerate(messages))


def _message(message: ChatMessage, at: str) -> Message:
    text = _text(message, at)
    if message.tools or (message.tools is not None and message.role == "system" and not text):
        return _tool_change(message, text, at)
    if message.role == "assistant":
        calls = tuple(_old_calls(message.tool_calls or (), at))
        return Assistant(text or message.refusal or "", _reasoning(message), calls)
    if message.tool_calls:
        raise bad_field(at, "Only an assistant message has tool_calls.")
    if message.role == "tool":
        if message.tool_call_id is None:
            raise RequestError(
                f"{at}: A tool message needs tool_call_id.", param=f"{at}.tool_call_id"
            )
        return ToolResult(message.tool_call_id, text, bool(message.is_error))
    return User(text) if message.role == "user" else System(text)


def _text(message: ChatMessage, at: str) -> str:
    if isinstance(message.content, dict):
        if message.role != "tool":
            raise bad_field(f"{at}.content", "Give text or a list of parts.")
        return exact_json.dumps(message.content, ensure_ascii=False)
    if not isinstance(message.content, list):
        return message.content or ""
    return "\n".join(
        part.text_at(f"{at}.content.{i}")
        for i, part in enumerate(message.content)
        if not (part.type == "thinking" and part.text is None and message.role == "assistant")
    )


def _reasoning(message: ChatMessage) -> str:
    content = message.content if isinstance(message.content, list) else []
    inline = "\n".join(part.thinking for part in content if part.thinking)
    return message.reasoning or message.reasoning_content or inline


def _old_calls(calls: Sequence[OldCall], at: str) -> Iterator[ToolCall]:
    for i, call in enumerate(calls):
        if call.function:
            text = arguments_text(call.function.arguments)
            yield ToolCall(call.id or "", call.function.name or "", text)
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
        added.append(tool)
    return ToolChange(added=tuple(added))
