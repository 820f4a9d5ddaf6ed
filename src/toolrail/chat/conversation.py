"""A conversation, as all three APIs can express it."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail.chat.errors import RequestError
from toolrail.schema import Tool
from toolrail.schema.strings import is_unicode

INPUT_KEY = "input"


@dataclass(frozen=True, slots=True)
class Grammar:
    """`lark` covers GBNF too: the two are told apart by their text."""

    syntax: Literal["lark", "regex"]
    definition: str


@dataclass(frozen=True, slots=True)
class CustomTool:
    """A tool whose input is free text, or text in a grammar, instead of a JSON object."""

    name: str
    description: str | None = None
    grammar: Grammar | None = None


AnyTool = Tool | CustomTool


def as_function(tool: AnyTool) -> Tool:
    """Models know only functions, so a custom tool is shown as a function of one string."""
    if isinstance(tool, Tool):
        return tool
    text = {"type": "string"}
    if tool.grammar:
        text["description"] = (
            f"Text in this {tool.grammar.syntax} grammar:\n{tool.grammar.definition}"
        )
    parameters = {"type": "object", "properties": {INPUT_KEY: text}, "required": [INPUT_KEY]}
    return Tool(name=tool.name, description=tool.description, parameters=parameters, strict=False)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, which in history may be broken; or a custom tool's input."""
    custom: bool = False
    extra_content: object = field(default=None, compare=False, repr=False)
    """What a provider attached to an old call and wants back, such as a signature."""


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def new_call(name: str, arguments: str, tool: AnyTool | None) -> ToolCall:
    """A call from JSON arguments, which for a custom tool should hold just its input."""
    if isinstance(tool, CustomTool):
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            ((key, text),) = json.loads(arguments).items()
            if key == INPUT_KEY and isinstance(text, str) and is_unicode(text):
                return ToolCall(new_call_id(), name, text, custom=True)
    return ToolCall(new_call_id(), name, arguments)


@dataclass(frozen=True, slots=True)
class System:
    """Instructions, at any position. The `developer` role is one too."""

    text: str


@dataclass(frozen=True, slots=True)
class User:
    text: str


@dataclass(frozen=True, slots=True)
class Assistant:
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Search:
    """A search among the deferred tools, which the server ran."""

    id: str
    arguments: Mapping[str, Any]
    found: tuple[str, ...] = ()
    error: str | None = None
    """One of Anthropic's codes."""

    @classmethod
    def naming(cls, *tools: str, key: str = "query") -> Search:
        return cls(new_call_id(), {key: "|".join(tools), "exact": True}, tools)

    @property
    def is_exact(self) -> bool:
        """Whether it only records that tools were loaded, and was no call of the model's."""
        return self.arguments.get("exact") is True


@dataclass(frozen=True, slots=True)
class ToolChange:
    """Tools that come or go from this position on, leaving the prompt before it as it was."""

    added: tuple[AnyTool, ...] = ()
    removed: tuple[str, ...] = ()
    search: Search | None = None
    """In place of the others: it loads the deferred tools that it found."""


Message = System | User | Assistant | ToolResult | ToolChange


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: tuple[Message, ...]
    tools: tuple[AnyTool, ...] = ()
    """The tools offered from the start."""

    def offered_tools(self) -> dict[str, AnyTool]:
        """The tools on offer after the last message, by name."""
        offered: dict[str, AnyTool] = {}
        for change in self._tool_changes():
            for name in change.removed:
                if offered.pop(name, None) is None:
                    raise RequestError(f"Tool {name!r} is removed but not offered.", param="tools")
            for tool in change.added:
                if tool.name in offered:
                    raise RequestError(f"Tool {tool.name!r} is declared twice.", param="tools")
                offered[tool.name] = tool
        return offered

    def _tool_changes(self) -> Iterator[ToolChange]:
        yield ToolChange(added=self.tools)
        yield from (message for message in self.messages if isinstance(message, ToolChange))
