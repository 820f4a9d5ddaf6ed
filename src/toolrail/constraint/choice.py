"""Reads `tool_choice` as OpenAI's and Anthropic's APIs write it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolrail.constraint.syntax.turns import Choice
from toolrail.schema import Tool

_CHOICES: dict[str, Choice] = {
    "auto": "auto",
    "none": "none",
    "required": "required",
    "any": "required",
}


class Selection(NamedTuple):
    choice: Choice
    tools: Sequence[Tool]
    single: bool = False


def select(tool_choice: str | Mapping[str, Any] | None, tools: Sequence[Tool]) -> Selection:
    if tool_choice is None:
        return Selection("auto", tools)
    fields = tool_choice if isinstance(tool_choice, Mapping) else {"type": tool_choice}
    kind = fields.get("type")
    if isinstance(kind, str) and kind in _CHOICES:
        return Selection(_CHOICES[kind], tools, bool(fields.get("disable_parallel_tool_use")))
    if kind in ("function", "tool"):
        return Selection("required", [_named(fields, tools)], single=True)
    allowed = fields.get("allowed_tools", fields)
    if kind == "allowed_tools" and isinstance(allowed, Mapping):
        mode, entries = allowed.get("mode", "auto"), allowed.get("tools")
        if mode in ("auto", "required") and isinstance(entries, list | tuple):
            return Selection(_CHOICES[mode], [_named(entry, tools) for entry in entries])
    raise ValueError(
        "tool_choice must be 'auto', 'none', 'required', {'type': 'function', 'function': "
        f"{{'name': ...}}}} or an 'allowed_tools' object with a mode and tools, not {tool_choice!r}"
    )


def _named(entry: object, tools: Sequence[Tool]) -> Tool:
    function = entry.get("function", entry) if isinstance(entry, Mapping) else entry
    name = function.get("name") if isinstance(function, Mapping) else function
    for tool in tools:
        if tool.name == name:
            return tool
    raise ValueError(f"tool_choice names {name!r}, which is not among the tools")
