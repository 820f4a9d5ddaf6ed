"""The Messages API's tools, and the blocks that change them mid-conversation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from toolrail import exact_json
from toolrail.apis.functions import Declaration, function_tool
from toolrail.apis.offer import Offer, built_in_note, is_direct
from toolrail.apis.parts import Unread, bad_field
from toolrail.apis.wire import Json, Wire
from toolrail.chat.conversation import Search, ToolChange
from toolrail.chat.history import paragraphs
from toolrail.chat.request import Deferral
from toolrail.schema import Tool
from toolrail.schema.notes import Note

HOSTED_SEARCH = "tool_search_tool_"
SEARCH_ID_PREFIX = "srvtoolu_"
BUILT_IN = re.compile(rf"\w+_\d{{8}}|{HOSTED_SEARCH}\w+|mcp_toolset")


class ToolEntry(Unread):
    type: str | None = None
    name: str | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None

    @property
    def is_search(self) -> bool:
        return (self.type or "").startswith(HOSTED_SEARCH)


class Definition(Declaration):
    type: Literal["custom"] | None = None
    name: str = Field(min_length=1)
    description: str | None = None
    input_schema: Json | bool
    annotations: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None


class ChangedTool(Wire):
    type: Literal["tool_reference", "tool_definition"]
    name: str | None = None
    definition: ToolEntry | None = None


class ChangeBlock(Wire):
    type: Literal["tool_addition", "tool_removal"]
    tool: ChangedTool


class Toolbox:
    """The tools that a request declares, and which of them are on offer as it is read."""

    def __init__(self, entries: Sequence[ToolEntry]) -> None:
        self.notes: list[Note] = []
        self.at_start: list[Tool] = []
        self.for_programs: list[Tool] = []
        self._declared: dict[str, Tool | None] = {}  # None is a tool that is left out.
        search = next((e for e in entries if e.is_search and is_direct(e.allowed_callers)), None)
        deferred = set()
        for i, entry in enumerate(entries):
            if entry.name in self._declared:
                raise bad_field(f"tools.{i}", f"Tool {entry.name!r} is declared twice.")
            tool = None if entry is search else self._declare(entry, f"tools.{i}")
            # Unless the server searches, a deferred tool waits for the client to load it.
            if tool and (search or not entry.defer_loading):
                self.at_start.append(tool)
                deferred |= {tool.name} if entry.defer_loading else set()
        self.deferral = _deferral(search, frozenset(deferred)) if search else None
        self._offer = Offer(self.at_start, deferred)

    def searched(self, search: Search) -> list[ToolChange]:
        """A tool that was found then may be gone by now."""
        tools = filter(None, map(self._declared.get, search.found))
        return [ToolChange(search=search), *self._offer.add(tools)]

    def load(self, name: str, at: str) -> list[ToolChange]:
        tool = self._find(name, at)
        return self._offer.add([tool] if tool else [])

    def change(self, block: ChangeBlock, at: str) -> list[ToolChange]:
        changed, at = block.tool, f"{at}.tool"
        if changed.type == "tool_reference" and changed.name is not None:
            if block.type == "tool_addition":
                return self.load(changed.name, at)
            self._find(changed.name, at)
            return self._offer.remove(changed.name)
        if changed.definition is None or block.type == "tool_removal":
            raise bad_field(at, "Give a tool_reference's name or, to add a tool, its definition.")
        tool = self._declare(changed.definition, f"{at}.definition")
        return self._offer.add([tool] if tool else [])

    def _find(self, name: str, at: str) -> Tool | None:
        if name not in self._declared:
            raise bad_field(at, f"No tool named {name!r} is declared.")
        return self._declared[name]

    def _declare(self, entry: ToolEntry, at: str) -> Tool | None:
        tool = None
        if entry.type and BUILT_IN.fullmatch(entry.type):
            self.notes.append(built_in_note(entry.name or entry.type))
        elif is_direct(entry.allowed_callers):
            tool = _tool(entry.read_as(Definition, at), at)
        else:
            self.for_programs.append(_tool(entry.read_as(Definition, at), at))
        if entry.name:
            self._declared[entry.name] = tool
        return tool


def _deferral(search: ToolEntry, names: frozenset[str]) -> Deferral:
    by_pattern = "regex" in (search.type or "")
    name = search.name or HOSTED_SEARCH + ("regex" if by_pattern else "bm25")
    return Deferral(names, name, by_pattern, is_reported=True)


def _tool(definition: Definition, at: str) -> Tool:
    examples = [
        f"Example input: {exact_json.dumps(example, ensure_ascii=False)}"
        for example in definition.input_examples or ()
    ]
    description = paragraphs(definition.description, *examples) or None
    return function_tool(
        definition.name,
        description,
        definition.input_schema,
        definition.strict,
        at,
        definition.annotations,
    )
