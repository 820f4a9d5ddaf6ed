"""The Responses API's input items, read into a conversation's messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from toolrail import exact_json
from toolrail.apis.attachments import Attachments
from toolrail.apis.habits import REASONING_PARTS, as_parts, reasoning_in
from toolrail.apis.offer import Offer
from toolrail.apis.parts import Part, Typed, arguments_text, bad_field
from toolrail.apis.responses_tools import SEARCH, Address, Catalog
from toolrail.apis.wire import Json, Wire, read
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
from toolrail.chat.history import read_object
from toolrail.schema.notes import Note

HOSTED_ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "program",
    "program_output",
    *(
        f"{tool}_call{end}"
        for tool in ("local_shell", "shell", "apply_patch", "computer")
        for end in ("", "_output")
    ),
)
"""What vendors' built-in tools did earlier on. The messages after them hold the upshot."""

Content = Annotated[str | list[Part] | None, BeforeValidator(as_parts)]


class MessageItem(Wire):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class ReasoningItem(Wire):
    content: list[Part] | None = None
    summary: list[Part] | None = None


class CallItem(Wire):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: Any = None
    input: str = ""


class OutputItem(Wire):
    call_id: str
    output: Content | Json
    status: str | None = None
    is_error: bool | None = None


class SearchItem(Wire):
    call_id: str | None = None
    execution: Literal["server", "client"] | None = None
    arguments: Any = None

    @property
    def by_client(self) -> bool:
        return self.execution == "client" or (self.execution is None and self.call_id is not None)


class ToolsItem(SearchItem):
    tools: list[Typed]
    status: str | None = None


class InputReader:
    """Each item becomes a message of its own; rendering joins those of one assistant turn."""

    def __init__(self, catalog: Catalog, offer: Offer) -> None:
        self._catalog = catalog
        self._offer = offer
        self.ignored: list[str] = []
        self.notes: list[Note] = []
        self._attachments = Attachments()
        self._queries: deque[Any] = deque()  # The server's searches may come without ids.

    def read(self, items: Sequence[Json], field: str = "input") -> list[Message]:
        roles = [item.get("role") if "arguments" not in item else "assistant" for item in items]
        self._attachments = Attachments(field, roles if field == "input" else ())
        found = [each for i, item in enumerate(items) for each in self._item(item, f"{field}.{i}")]
        self.notes += self._attachments.notes
        return found

    def _item(self, item: Json, at: str) -> Iterator[Message]:
        match kind := kind_of(item):
            case "message":
                yield self._message(read(MessageItem, item, at), at)
            case "reasoning":
                thought = read(ReasoningItem, item, at)
                field = "content" if thought.content else "summary"
                if text := self._text(thought.content or thought.summary, f"{at}.{field}"):
                    yield Assistant(reasoning=text)
            case "function_call" | "custom_tool_call":
                yield _call(read(CallItem, item, at), custom=kind == "custom_tool_call")
            case "function_call_output" | "custom_tool_call_output":
                result = read(OutputItem, item, at)
                text = self._text(result.output, f"{at}.output")
                is_error = result.is_error or result.status in ("incomplete", "failed")
                yield ToolResult(result.call_id, text, is_error)
            case "additional_tools":
                added = read(ToolsItem, item, at).tools
                yield from self._offer.add(self._catalog.loaded(added, f"{at}.tools"))
            case "tool_search_call":
                if (search := read(SearchItem, item, at)).by_client:
                    call = ToolCall(search.call_id or "", SEARCH, arguments_text(search.arguments))
                    yield Assistant(calls=(call,))
                else:
                    self._queries.append(search.arguments)
            case "tool_search_output":
                yield from self._search_output(read(ToolsItem, item, at), at)
            case _ if kind in HOSTED_ITEMS:
                self.ignored.append(at)
            case "item_reference":
                how = "no stored item has this id, so it was left out"
                self.notes.append(Note(None, f"/{at.replace('.', '/')}", kind, how, "interpreted"))
            case "compaction":
                raise bad_field(at, "Send the whole conversation as input, not a compaction.")
            case _:
                raise bad_field(f"{at}.type", f"An item of type {kind!r} is not supported.")

    def _search_output(self, output: ToolsItem, at: str) -> Iterator[Message]:
        tools = self._catalog.loaded(output.tools, f"{at}.tools")
        if output.by_client:
            names = ", ".join(tool.name for tool in tools)
            yield ToolResult(output.call_id or "", f"Tools loaded: {names or 'none'}")
        elif self._catalog.deferral:
            tools = self._catalog.as_declared(tools)
            given = read_object(arguments_text(self._queries.popleft() if self._queries else {}))
            found = tuple(tool.name for tool in tools)
            error = "unavailable" if output.status == "incomplete" else None
            yield ToolChange(search=Search(output.call_id or "", given or {}, found, error))
        yield from self._offer.add(tools)

    def _message(self, item: MessageItem, at: str) -> Message:
        for field, kind in (("tools", "an additional_tools"), ("tool_calls", "a function_call")):
            if (item.model_extra or {}).get(field):
                raise bad_field(f"{at}.{field}", f"Use {kind} item instead.")
        content = item.content
        if item.role == "assistant" and isinstance(content, list):
            thoughts = [part.model_dump() for part in content if part.type in REASONING_PARTS]
            said = [part for part in content if part.type not in REASONING_PARTS]
            return Assistant(self._text(said, f"{at}.content"), reasoning_in(thoughts))
        text = self._text(content, f"{at}.content")
        if item.role == "assistant":
            return Assistant(text)
        return User(text) if item.role == "user" else System(text)

    def _text(self, content: Content | Json, at: str) -> str:
        if isinstance(content, dict):
            return exact_json.dumps(content, ensure_ascii=False)
        if not isinstance(content, list):
            return content or ""
        parts = enumerate(content)
        return "\n".join(self._attachments.text_of(part, f"{at}.{i}") for i, part in parts)


def kind_of(item: Json) -> Any:
    is_bare_id = item.keys() - {"type"} == {"id"}
    return item.get("type") or ("item_reference" if is_bare_id else "message")


def _call(item: CallItem, *, custom: bool) -> Assistant:
    arguments = item.input if custom else arguments_text(item.arguments)
    name = Address(item.name, item.namespace).flat
    return Assistant(calls=(ToolCall(item.call_id, name, arguments, custom),))
