"""Langfuse's observations, from its blob storage export, its UI or its API.

`input` and `output` hold whatever an integration put there, so they are told by their shape.
"""

from __future__ import annotations

import re
from typing import Any, TypeGuard

from toolrail import exact_json
from toolrail.apis.parts import arguments_text
from toolrail.files import Json
from toolrail.logs.fields import api_of
from toolrail.logs.formats import opentelemetry
from toolrail.logs.rows import NO_ANSWER, STORED, Place, Row, Skip, completion_of, decoded

LANGFUSE = "langfuse"
_MODEL_FIELDS = ("provided_model_name", "providedModelName", "model")
_TRACE_FIELDS = {"timestamp", "bookmarked"}
_CALL_KEY = re.compile(r'"(tool|function)[_-]?(calls?|use)"(?!: (null|\[\]))', re.IGNORECASE)
_RESPONSES_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "reasoning")


def holds(record: Json) -> bool:
    is_in_trace = not record.keys().isdisjoint(("trace_id", "traceId"))
    is_observation = record.get("type") == "GENERATION" or (is_in_trace and "type" in record)
    return is_observation or record.keys() >= _TRACE_FIELDS


def read(record: Json, place: Place) -> Row:
    if "type" not in record:
        raise Skip("a trace without its observations; export those")
    if record["type"].upper() != "GENERATION":
        raise Skip("an observation that is no generation")
    if not (given := decoded(record.get("input"))):
        raise Skip("a generation without its input; export the io fields too")
    settings = decoded(record.get("model_parameters") or record.get("modelParameters")) or {}
    metadata = decoded(record.get("metadata"))
    metadata = metadata if isinstance(metadata, dict) else {}
    request, gap = _request(given), None
    if _has_parts(said := request.get("messages")):
        request["messages"], gap = opentelemetry.chat_messages(said), opentelemetry.gap_in(said)
    if tools := decoded(request.get("tools")) or _tools_beside(record, settings, metadata):
        request["tools"] = tools
    if metadata.get("previous_response_id"):
        gap = STORED
    response = _response(decoded(record.get("output")))
    return Row(
        place,
        LANGFUSE,
        api_of(request),
        {**_settings(settings), **request},
        response,
        model=next(filter(None, map(record.get, _MODEL_FIELDS)), None),
        failure=NO_ANSWER if record.get("level") == "ERROR" or not response else None,
        gap=gap,
        id=record.get("id"),
    )


def _settings(settings: Json) -> Json:
    """The SDK writes an infinite `max_tokens` for none, and anything but a number as text."""
    numbers = {k: v for k, v in settings.items() if not isinstance(v, str | None)}
    return {name: value for name, value in numbers.items() if value != float("inf")}


def _request(given: Any) -> Json:
    if isinstance(given, dict) and not given.keys().isdisjoint(("messages", "input")):
        said = decoded(given.get("messages")) or given.get("input") or []
        rest = {name: value for name, value in given.items() if name not in ("messages", "input")}
        is_responses = "messages" not in given
    elif isinstance(given, list):
        said, rest, is_responses = given, {}, False
    elif isinstance(given, str) and not given.startswith(("{", "[", "<truncated")):
        return {"messages": [{"role": "user", "content": given}]}
    else:
        raise Skip("a generation whose input is not a whole conversation")
    if is_responses or _has_items(said):
        return {**rest, "input": said}
    # LangChain's integration lists the tools as messages.
    if tools := [message["content"] for message in said if _is_definition(message)]:
        rest["tools"], said = tools, [message for message in said if not _is_definition(message)]
    return {**rest, "messages": [_with_plain_calls(message) for message in said]}


def _tools_beside(record: Json, settings: Json, metadata: Json) -> Any:
    """Langfuse gathers them by name, where an integration sent them apart from the input."""
    gathered = decoded(record.get("tool_definitions") or record.get("toolDefinitions")) or {}
    listed = [{"name": name, **decoded(tool)} for name, tool in gathered.items()]
    others = (decoded(each.get("tools")) for each in (settings, metadata))
    listed = listed or next((each for each in others if _are_definitions(each)), [])
    attributes = {"gen_ai.tool.definitions": listed} | (decoded(metadata.get("attributes")) or {})
    return opentelemetry.tools_in(attributes)


def _response(output: Any) -> Json | None:
    listed = output if isinstance(output, list) else [output]
    if not output:
        return None
    if isinstance(output, dict) and _is_whole_response(output):
        return output
    if _has_parts(listed):
        return opentelemetry.completion(listed)
    if _has_items(listed) or _all_have(listed, "role", "status"):
        return {"output": listed}
    if _all_have(listed, "role") or _all_have(listed, "tool_calls"):
        return completion_of(*map(_with_plain_calls, listed))
    if _all_have(listed, "message", "finish_reason"):
        return {"choices": listed}
    if _all_have(listed, "id", "function"):
        return completion_of({"tool_calls": listed})
    if _all_have(listed, "type"):
        return completion_of({"content": listed})
    text = output if isinstance(output, str) else exact_json.dumps(output, ensure_ascii=False)
    if not isinstance(output, str) and _CALL_KEY.search(text):  # As text, they would pass unseen.
        raise Skip("a generation whose calls are in an unknown shape")
    return completion_of({"content": text})


def _is_whole_response(output: Json) -> bool:
    items = output.get("output")
    is_responses = output.get("object") == "response" or (type(items) is list and _has_items(items))
    return is_responses or not output.keys().isdisjoint(("choices", "stop_reason"))


def _with_plain_calls(message: Json) -> Json:
    """LangChain keeps calls parsed, and those that it couldn't parse in a list apart."""
    rest = dict(message)
    provided = (rest.pop("additional_kwargs", None) or {}).get("tool_calls")
    calls = [*(rest.get("tool_calls") or ()), *(rest.pop("invalid_tool_calls", None) or ())]
    if not any("args" in call for call in calls):
        return {**rest, "tool_calls": provided} if provided and not calls else rest
    plain = [
        {"id": call.get("id"), "type": "function", "function": _function(call)} for call in calls
    ]
    return {**rest, "tool_calls": provided or plain}


def _function(call: Json) -> Json:
    return {"name": call["name"], "arguments": arguments_text(call["args"])}


def _are_definitions(listed: Any) -> bool:
    """Metadata is the user's own, and may list only names."""
    return type(listed) is list and bool(listed) and _all_have(listed)


def _is_definition(message: Json) -> bool:
    content = message.get("content")
    is_tool = message.get("role") == "tool" and "tool_call_id" not in message
    return is_tool and isinstance(content, dict) and bool(content.keys() & {"function", "name"})


def _has_items(said: Any) -> bool:
    return any(isinstance(item, dict) and item.get("type") in _RESPONSES_ITEMS for item in said)


def _has_parts(said: Any) -> TypeGuard[list[Json]]:
    return bool(said) and _all_have(said, "role", "parts")


def _all_have(listed: list[Any], *keys: str) -> bool:
    return all(isinstance(each, dict) and each.keys() >= set(keys) for each in listed)
