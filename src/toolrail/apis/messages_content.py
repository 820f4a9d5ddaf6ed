"""The Messages API's content blocks, read into a conversation's messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from toolrail import exact_json
from toolrail.apis.attachments import Attachments
from toolrail.apis.habits import REASONING_PARTS, as_parts, reasoning_in
from toolrail.apis.messages_tools import SEARCH_ID_PREFIX, ChangeBlock, Toolbox
from toolrail.apis.parts import Typed, bad_field
from toolrail.apis.wire import Wire, read
from toolrail.chat.conversation import (
    Assistant,
    Message,
    Search,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
)
from toolrail.chat.history import paragraphs

# Claude Code puts this line first and changes it on every request, which would defeat any cache.
BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n?", re.MULTILINE)
# What Anthropic's servers did earlier in the conversation. The text after it holds the upshot.
HOSTED_BLOCK = re.compile(r"redacted_thinking|\w+_tool_use|\w+_tool_result|mcp_tool_listing")
FOUND = "tool_search_tool_result"


Content = Annotated[str | list[Typed], BeforeValidator(as_parts)]


class InputMessage(Wire):
    role: Literal["user", "assistant", "system"]
    content: Content | None = None
    clear_at: Literal["next_user_message", "never"] | None = None


class TextBlock(Wire):
    text: str


class ThinkingBlock(Wire):
    thinking: str | list[Any]


class ToolUse(Wire):
    id: str
    name: str
    input: Any = None


class ResultBlock(Wire):
    tool_use_id: str
    content: Content | None = None
    is_error: bool | None = None


class Reference(Wire):
    tool_name: str


class Found(Wire):
    tool_references: list[Reference] = Field(default_factory=list)
    error_code: str | None = None
    error_message: str | None = None


class FoundBlock(Wire):
    tool_use_id: str
    content: Found


class Source(Wire):
    type: str
    data: str = ""
    content: Content | None = None


class Document(Wire):
    source: Source
    title: str | None = None
    context: str | None = None


class SearchResult(Wire):
    source: str
    title: str
    content: Content


class ContentReader:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.ignored: list[str] = []
        self.attachments = Attachments()

    def read(self, system: Content | None, messages: Sequence[InputMessage]) -> list[Message]:
        self.attachments = Attachments("messages", [message.role for message in messages])
        found = list(self._system(system, "system"))
        last_user = max((i for i, m in enumerate(messages) if m.role == "user"), default=0)
        for i, message in enumerate(messages):
            at = f"messages.{i}.content"
            self.ignored += [f"messages.{i}.{name}" for name in message.unknown_fields()]
            if message.role == "system":
                cleared = message.clear_at == "next_user_message" and i < last_user
                parts = self._system(message.content, at)
                found += [part for part in parts if not (cleared and isinstance(part, System))]
            elif message.content is None:
                raise bad_field(at)
            elif message.role == "user":
                found += self._user(message.content, at)
            else:
                found += self._assistant(message.content, at)
        return found

    def _system(self, content: Content | None, at: str) -> Iterator[Message]:
        texts = []
        for block, place in _blocks(content, at):
            if block.type in ("tool_addition", "tool_removal"):
                yield from self._toolbox.change(block.read_as(ChangeBlock, place), place)
            else:
                texts.append(BILLING_LINE.sub("", self._text(block, place)))
        if text := paragraphs(*texts):
            yield System(text)

    def _user(self, content: Content, at: str) -> Iterator[Message]:
        texts = []
        for block, place in _blocks(content, at):
            if block.type == "tool_result":
                yield from self._result(block.read_as(ResultBlock, place), place)
            else:
                texts.append(self._text(block, place))
        if texts or not content:
            yield User(paragraphs(*texts))

    def _result(self, result: ResultBlock, at: str) -> list[Message]:
        texts: list[str] = []
        changes: list[ToolChange] = []
        for block, place in _blocks(result.content, f"{at}.content"):
            if block.type == "tool_reference":
                name = block.read_as(Reference, place).tool_name
                changes += self._toolbox.load(name, place)
                texts.append(f"Tool loaded: {name}")
            else:
                texts.append(self._text(block, place, in_result=True))
        return [ToolResult(result.tool_use_id, "\n".join(texts), bool(result.is_error)), *changes]

    def _assistant(self, content: Content, at: str) -> Iterator[Message]:
        """The server's searches divide a turn into several."""
        blocks = list(_blocks(content, at))
        answered = {str(_field(b, "tool_use_id")) for b, _ in blocks if b.type == FOUND}
        inputs: dict[str, Any] = {}
        said: list[tuple[Typed, str]] = []
        for block, place in blocks:
            if block.type == "server_tool_use" and str(_field(block, "id")) in answered:
                use = block.read_as(ToolUse, place)
                inputs[use.id] = use.input
            elif block.type == FOUND:
                yield from [self._said(said)] if said else []
                yield from self._toolbox.searched(_search(block.read_as(FoundBlock, place), inputs))
                said = []
            else:
                said.append((block, place))
        yield from [self._said(said)] if said or not answered else []

    def _said(self, blocks: Sequence[tuple[Typed, str]]) -> Assistant:
        texts, thoughts, calls = [], [], []
        for block, place in blocks:
            if block.type == "thinking":
                thoughts.append(reasoning_in(block.read_as(ThinkingBlock, place).thinking))
            elif block.type == "tool_use":
                use = block.read_as(ToolUse, place)
                calls.append(
                    ToolCall(use.id, use.name, exact_json.dumps(use.input, ensure_ascii=False))
                )
            elif HOSTED_BLOCK.fullmatch(block.type):
                self.ignored.append(place)
            elif block.type in REASONING_PARTS:
                thoughts.append(reasoning_in(block.model_extra))
            else:
                texts.append(self._text(block, place))
        return Assistant(paragraphs(*texts), paragraphs(*thoughts), tuple(calls))

    def _text(self, block: Typed, at: str, *, in_result: bool = False) -> str:
        def texts(content: Content | None, at: str) -> Iterator[str]:
            for inner, place in _blocks(content, at):
                if inner.type == "text":
                    yield inner.read_as(TextBlock, place).text
                else:
                    yield self.attachments.stand_in(inner, place, in_result=in_result)

        match block.type:
            case "text":
                return block.read_as(TextBlock, at).text
            case "search_result":
                found = block.read_as(SearchResult, at)
                return paragraphs(found.title, found.source, *texts(found.content, f"{at}.content"))
            case "document":
                document = block.read_as(Document, at)
                if (source := document.source).type in ("text", "content"):
                    body = paragraphs(*texts(source.content, f"{at}.source.content"))
                    return paragraphs(document.title, document.context, body or source.data)
        return self.attachments.stand_in(block, at, in_result=in_result)


def _field(block: Typed, name: str) -> object:
    return (block.model_extra or {}).get(name)


def _search(block: FoundBlock, inputs: Mapping[str, Any]) -> Search:
    id, given = block.tool_use_id.removeprefix(SEARCH_ID_PREFIX), inputs.get(block.tool_use_id)
    names = tuple(each.tool_name for each in block.content.tool_references)
    return Search(id, given if isinstance(given, dict) else {}, names, block.content.error_code)


def _blocks(content: Content | None, at: str) -> Iterator[tuple[Typed, str]]:
    if isinstance(content, str):
        yield read(Typed, {"type": "text", "text": content}), at
    else:
        yield from ((block, f"{at}.{i}") for i, block in enumerate(content or ()))
