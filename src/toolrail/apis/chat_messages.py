"""Chat Completions' `messages` and `tools`, read into a conversation."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import AliasChoices, Field

from toolrail.apis.functions import Declaration, function_tool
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


class Part(Wire):
    type: str
    text: str | None = None
    refusal: str | None = None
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
        return function_tool(function.name, function.description, function.parameters, strict, at)
    if entry.type == "custom" and entry.custom:
        return _custom(entry.custom, f"{at}.custom")
    raise RequestError(f"{at}.{entry.type}: Field required.", param=f"{at}.{entry.type}")


def _custom(custom: Custom, at: str) -> CustomTool:
    if not custom.name:
        raise RequestError(f"{at}.name: A tool needs a name.", param=f"{at}.name")
    if custom.format is None or custom.format.type == "text":
        return CustomTool(custom.name, custom.description)
    if (grammar := custom.format.grammar) is None:
        raise RequestError(f"{at}.format.grammar: Field required.", param=f"{at}.format.grammar")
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
        raise RequestError(f"{at}: Only an assistant message has tool_calls.", param=at)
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
            raise RequestError(
                f"{at}.content: Give text or a list of parts.", param=f"{at}.content"
            )
        return json.dumps(message.content, ensure_ascii=False)
    if not isinstance(message.content, list):
        return message.content or ""
    texts = []
    for i, part in enumerate(message.content):
        text = part.refusal if part.type == "refusal" else part.text
        if text is not None:
            texts.append(text)
        elif not (part.type == "thinking" and message.role == "assistant"):
            place = f"{at}.content.{i}"
            raise RequestError(
                f"{place}: This {part.type!r} part holds no text, and only text is supported.",
                param=place,
            )
    return "\n".join(texts)


def _reasoning(message: ChatMessage) -> str:
    parts = message.content if isinstance(message.content, list) else []
    inline = "\n".join(part.thinking for part in parts if part.thinking)
    return message.reasoning or message.reasoning_content or inline


def _old_calls(calls: Sequence[OldCall], at: str) -> Iterator[ToolCall]:
    for i, call in enumerate(calls):
        if call.function:
            arguments = call.function.arguments
            text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
            yield ToolCall(call.id or "", call.function.name or "", text)
        elif call.custom:
            yield ToolCall(call.id or "", call.custom.name, call.custom.input, custom=True)
        else:
            place = f"{at}.tool_calls.{i}.function"
            raise RequestError(f"{place}: Field required.", param=place)


def _tool_change(message: ChatMessage, text: str, at: str) -> ToolChange:
    """Kimi's way to add tools mid-conversation, held to Kimi's rules."""
    at = f"{at}.tools"
    if message.role != "system":
        raise RequestError(f"{at}: Only a system message can declare tools.", param=at)
    if text:
        raise RequestError(f"{at}: A message that declares tools can't have content.", param=at)
    added = []
    for i, entry in enumerate(message.tools or ()):
        place = f"{at}.{i}"
        declared = read(ToolEntry, entry, place)
        if declared.function and not isinstance(declared.function.parameters, dict | None):
            raise RequestError(f"{place}: Its parameters must be an object.", param=place)
        tool = read_tool(declared, place)
        if isinstance(tool, CustomTool):
            raise RequestError(f"{place}: A message can declare only function tools.", param=place)
        if not ADDED_TOOL_NAME.fullmatch(tool.name):
            rule = f"must match {ADDED_TOOL_NAME.pattern}"
            raise RequestError(f"{place}: The name {tool.name[:300]!r} {rule}.", param=place)
        added.append(tool)
    return ToolChange(added=tuple(added))
