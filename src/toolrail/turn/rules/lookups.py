"""The tools that could find a value which the model has only guessed."""

from __future__ import annotations

from collections.abc import Mapping

from toolrail.chat.conversation import AnyTool, ToolCall, as_function
from toolrail.schema import Tool
from toolrail.turn.spelling import words_of

_READING = {"get", "list", "ls", "search", "find", "lookup", "query", "read", "view", "show"}
_VAGUE = {"id", "name", "number", "no", "code", "key"}


def lookups_for(argument: str, call: ToolCall, tools: Mapping[str, AnyTool]) -> list[str]:
    """Tools that only read, speak of the same thing, and don't need the value. Best first."""
    wanted = _nouns(argument) or _nouns(call.name)
    scores = {}
    for tool in map(as_function, tools.values()):
        required = tool.parameters.get("required")
        needs_it = isinstance(required, list) and argument in required
        if tool.name != call.name and not needs_it and only_reads(tool):
            in_name, in_text = (
                len(wanted & _nouns(t or "")) for t in (tool.name, tool.description)
            )
            if in_name or in_text:
                scores[tool.name] = in_name, in_text
    return sorted(scores, key=scores.__getitem__, reverse=True)


def only_reads(tool: Tool) -> bool:
    """Few tools are marked so. In `get_or_create_user`, the verb doesn't tell."""
    words = words_of(tool.name.rpartition("__")[2].rpartition(".")[2])
    return tool.read_only or (bool(words) and words[0] in _READING and not {"or", "and"} & {*words})


def _nouns(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(text)} - _VAGUE
