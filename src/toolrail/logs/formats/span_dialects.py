"""Spans from LiteLLM and from older OpenLLMetry, put in the terms of the GenAI conventions.

Both write an attribute for each field, such as `gen_ai.completion.0.tool_calls.1.name`.
"""

from __future__ import annotations

import re
from typing import Any

from toolrail.files import Json
from toolrail.logs.formats.litellm import APIS, CACHED
from toolrail.logs.rows import Skip, decoded

INPUT, OUTPUT, TOOLS = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions"
OPERATION = "gen_ai.operation.name"
_PROMPT, _COMPLETION, _FUNCTIONS = "gen_ai.prompt", "gen_ai.completion", "llm.request.functions"
_SIGN = re.compile(r"(gen_ai\.(prompt|completion)|llm\.request\.functions)\.\d|litellm\.call_id")
_DROPPED = "a span that lost attributes; raise OTEL_ATTRIBUTE_COUNT_LIMIT"


def holds(attributes: Json) -> bool:
    return any(map(_SIGN.match, attributes))


def in_conventions(span: Json, attributes: Json) -> Json:
    if span.get("droppedAttributesCount"):
        raise Skip(_DROPPED)
    if attributes.get("litellm.cache_hit"):
        raise Skip(CACHED)
    operation = attributes.get(OPERATION) or attributes.get("llm.request.type") or "chat"
    said = decoded(attributes.get(INPUT)) or _numbered(attributes, _PROMPT)
    numbered = _numbered(attributes, _COMPLETION)
    answers = decoded(attributes.get(OUTPUT))
    if isinstance(said, str) or isinstance(answers, str):
        return {**attributes, OPERATION: "chat"}
    answers = [_message(each, "assistant") for each in answers or numbered]
    # LiteLLM numbers the first answer's calls as if each were an answer.
    calls = [_call(each, "function_call.") for each in numbered if "function_call.name" in each]
    if calls and all(part["type"] != "tool_call" for part in answers[0]["parts"]):
        answers[0]["parts"] += calls
    return attributes | {
        OPERATION: "chat" if operation in APIS else operation,
        INPUT: [_message(each, "user") for each in said],
        OUTPUT: answers,
        TOOLS: attributes.get(TOOLS) or _numbered(attributes, _FUNCTIONS),
    }


def gap_in(span: Json, attributes: Json) -> str | None:
    is_responses = APIS.get(attributes.get("llm.request.type", "")) == "responses"
    if is_responses or span.get("name") == "openai.response":
        return "a span that leaves out earlier calls and their results"
    return None


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    entries: dict[int, Json] = {}
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            number, _, field = name[len(prefix) + 1 :].partition(".")
            if number.isdecimal():
                entries.setdefault(int(number), {})[field] = value
    if entries and max(entries) >= len(entries):  # At its limit, the SDK drops the oldest.
        raise Skip(_DROPPED)
    return [entries[number] for number in sorted(entries)]


def _message(given: Json, role: str) -> Json:
    parts = [*map(_part, given.get("parts") or [{"type": "text", "content": given.get("content")}])]
    if given.get("role") == "tool" and all(part["type"] == "text" for part in parts):
        parts = [_result(given.get("tool_call_id"), parts)]
    listed = ({"id": each.get("id"), **each["function"]} for each in given.get("tool_calls") or ())
    parts += map(_call, [*listed, *_numbered(given, "tool_calls")])
    role = given.get("role") or role
    return {"role": role, "parts": parts, "finish_reason": given.get("finish_reason")}


def _part(block: Json) -> Json:
    """LiteLLM leaves the blocks of a message as its API has them."""
    match block:
        case {"text": text}:
            return {"type": "text", "content": text}
        case {"type": "tool_use"}:
            return _call({**block, "arguments": block.get("input")})
        case {"type": "tool_result", "content": list(blocks)}:
            return _result(block.get("tool_use_id"), [*map(_part, blocks)])
        case {"type": "tool_result"}:
            return _result(block.get("tool_use_id"), [block])
        case {"type": "image" | "image_url" | "input_audio" | "document"}:
            return {"type": "blob"}
    return block


def _call(fields: Json, prefix: str = "") -> Json:
    named = {name: fields.get(prefix + name) for name in ("id", "name", "arguments")}
    return {"type": "tool_call", **named}


def _result(id: Any, parts: list[Json]) -> Json:
    text = "\n".join(part.get("content") or "" for part in parts)
    return {"type": "tool_call_response", "id": id, "response": text}
