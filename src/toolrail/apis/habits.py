"""Spellings that clients bring along from other APIs and servers, rewritten as this API's own.

Each function takes a value before validation, and leaves alone what it doesn't know.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from toolrail.apis.wire import Json
from toolrail.schema.tools import SCHEMA_FIELDS

CHOICE_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
EFFORTS = {"": None, "auto": None, "default": None, "off": "none", "disabled": "none"}
REASONING_PARTS = ("thinking", "reasoning", "reasoning_content", "redacted_thinking")
TOOL_MARKS = ("defer_loading", "allowed_callers")
CALL_PARTS = ("tool_call", "tool_use", "function_call", "invalid_tool_call", "tool_call_chunk")


def _unless_unlimited(count: Any) -> Any:
    return None if count == -1 else count


TokenLimit = Annotated[Annotated[int, Field(ge=1)] | Literal[-1], AfterValidator(_unless_unlimited)]
"""llama.cpp and LM Studio take -1 for no limit."""


def own_effort(effort: Any) -> Any:
    return EFFORTS.get(effort.lower(), effort.lower()) if isinstance(effort, str) else effort


def own_thinking(switch: Any) -> Any:
    """Ollama's is a boolean."""
    return {"type": "enabled" if switch else "disabled"} if isinstance(switch, bool) else switch


def flat_tool(entry: Any, schema_field: str = "parameters") -> Any:
    """A function tool of any API, with its fields side by side."""
    if not isinstance(entry, dict):
        return entry
    if isinstance(function := entry.get("function"), dict):
        if any(entry.get(name) for name in SCHEMA_FIELDS):
            return entry  # Two schemas, and neither may be dropped.
        entry = {name: value for name, value in entry.items() if name != "function"} | function
    given = [name for name in SCHEMA_FIELDS if entry.get(name) is not None]
    kinds = (None, "function", "custom") if given == ["input_schema"] else (None, "function")
    if "name" not in entry or entry.get("type") not in kinds or len(given) > 1:
        return entry
    renamed = {schema_field if name in given else name: value for name, value in entry.items()}
    return renamed | {"type": "function"}


def chat_tool(entry: Any) -> Any:
    if not isinstance(entry, dict) or "function" in entry:
        return {"type": "function"} | entry if isinstance(entry, dict) else entry
    if (flat := flat_tool(entry)) is entry:
        return entry
    return {"type": flat.pop("type"), "function": flat}


def with_marks_beside(entry: Any) -> Any:
    """A tool that is converted from another API has its marks inside its `function`."""
    for kind in ("function", "custom") if isinstance(entry, dict) else ():
        if isinstance(inner := entry.get(kind), dict):
            marks = {name: inner[name] for name in TOOL_MARKS if name in inner}
            moved = {name: mark for name, mark in marks.items() if entry.get(name) is None}
            entry = entry | moved | {kind: {k: v for k, v in inner.items() if k not in moved}}
    return entry


def messages_tool(entry: Any) -> Any:
    if (flat := flat_tool(entry, "input_schema")) is entry:
        return entry
    is_openais = "function" in (entry.get("type"), *entry)  # Only there may the schema be absent.
    return ({"input_schema": {}} if is_openais else {}) | flat | {"type": None}


def _choice(choice: Any) -> tuple[str | None, str | None]:
    """The mode or else the tool that any API's `tool_choice` names."""
    match choice:
        case str(mode) | {"type": str(mode)} if mode in CHOICE_MODES:
            return CHOICE_MODES[mode], None
        case {"function": {"name": str(name)}} | {"type": "tool" | "function", "name": str(name)}:
            return None, name
    return None, None


def chat_choice(choice: Any) -> Any:
    mode, name = _choice(choice)
    return {"type": "function", "function": {"name": name}} if name else mode or choice


def responses_choice(choice: Any) -> Any:
    mode, name = _choice(choice)
    return choice | {"type": "function", "name": name, "function": None} if name else mode or choice


def messages_choice(choice: Any) -> Any:
    mode, name = _choice(choice)
    rest = choice if isinstance(choice, dict) else {}
    if name:
        return rest | {"type": "tool", "name": name, "function": None}
    return rest | {"type": "any" if mode == "required" else mode} if mode else choice


def as_parts(content: Any) -> Any:
    """LangChain mixes plain strings into a list of parts."""
    if not isinstance(content, list):
        return content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]


def chat_message(message: Any) -> Any:
    """With the reasoning and the calls among an assistant's parts moved to their own fields."""
    if not isinstance(message, dict) or not isinstance(message.get("content"), list):
        return message
    parts, calls = as_parts(message["content"]), message.get("tool_calls")
    if message.get("role") != "assistant" or not all(isinstance(part, dict) for part in parts):
        return message | {"content": parts}
    thoughts = [reasoning_in(part) for part in parts if part.get("type") in REASONING_PARTS]
    return message | {
        "content": [p for p in parts if p.get("type") not in (*REASONING_PARTS, *CALL_PARTS)],
        "reasoning_content": message.get("reasoning_content") or "\n".join(filter(None, thoughts)),
        "tool_calls": calls or [_call(part) for part in parts if part.get("type") in CALL_PARTS],
    }


def reasoning_in(value: Any) -> str:
    """The text of a reasoning part, however its provider nests it."""
    if isinstance(value, dict):
        places = ("text", "thinking", "reasoning", "reasoning_content", "content", "summary")
        return next(filter(None, (reasoning_in(value.get(place)) for place in places)), "")
    if isinstance(value, list):
        return "".join(map(reasoning_in, value))
    return value if isinstance(value, str) else ""


def _call(part: Json) -> Json:
    arguments = part.get("args") or part.get("input") or part.get("arguments")
    function = {"name": part.get("name"), "arguments": arguments}
    return {"id": part.get("call_id") or part.get("id"), "function": function}
