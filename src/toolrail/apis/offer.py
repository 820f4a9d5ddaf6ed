"""The tools on offer as a conversation is read, for APIs that may load a tool more than once."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from toolrail.chat.conversation import AnyTool, Search, ToolChange
from toolrail.schema.notes import Note


class Offer:
    def __init__(self, tools: Iterable[AnyTool], deferred: Collection[str] = ()) -> None:
        """`deferred` names those of `tools` that wait for the server's search."""
        self._deferred = deferred
        self._offered = {tool.name: tool for tool in tools}

    def add(self, tools: Iterable[AnyTool]) -> list[ToolChange]:
        """Nothing for a tool that is on offer as it is; a changed one replaces its namesake."""
        latest = {tool.name: tool for tool in tools}
        new = {name: tool for name, tool in latest.items() if self._offered.get(name) != tool}
        replaced = tuple(name for name in new if name in self._offered)
        self._offered.update(new)
        waiting = [name for name in latest if name in self._deferred and name not in new]
        loads = [ToolChange(search=Search.naming(*waiting))] if waiting else []
        return [*loads, ToolChange(tuple(new.values()), replaced)] if new else loads

    def remove(self, name: str) -> list[ToolChange]:
        return [ToolChange(removed=(name,))] if self._offered.pop(name, None) else []


def is_direct(allowed_callers: Collection[str] | None) -> bool:
    return allowed_callers is None or "direct" in allowed_callers


def built_in_note(name: str) -> Note:
    """Agents send vendors' built-in tools unasked, so one is left out and not refused."""
    how = "it is built into its vendor's models or servers, so this model is not offered it"
    return Note(name, "", "type", how, "uncallable")
