"""Spans and events in OpenTelemetry's GenAI conventions, as OTLP's JSON or the console has them.

The conventions give every provider's messages one form, which is read as Chat Completions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolrail import exact_json
from toolrail.files import Json
from toolrail.logs.formats import span_dialects
from toolrail.logs.formats.span_dialects import INPUT, OPERATION, OUTPUT, TOOLS
from toolrail.logs.rows import NO_ANSWER, Place, Row, Skip, completion_of, decoded
from toolrail.schema.tools import SCHEMA_FIELDS

OPENTELEMETRY = "opentelemetry"
# An agent's span repeats the messages of the spans below it.
_OPERATIONS = ("chat", "generate_content")
_SETTINGS = ("max_tokens", "temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_FINISH_REASONS = {"tool_call": "tool_calls", "max_tokens": "length"}


def records_in(batch: Json) -> Iterator[Json]:
    for kind, members in (("Spans", "spans"), ("Logs", "logRecords")):
        for resource in batch.get(f"resource{kind}", ()):
            for scope in resource.get(f"scope{kind}", ()):
                yield from ({"attributes": [], "spanId": ""} | r for r in scope.get(members, ()))


def holds(record: Json) -> bool:
    attributes = record.get("attributes")
    has_id = not record.keys().isdisjoint(("spanId", "span_id", "context"))
    return (has_id and "attributes" in record) or (type(attributes) is dict and INPUT in attributes)


def read(record: Json, place: Place) -> Row:
    found = _attributes(record)
    for event in record.get("events") or ():
        found = _attributes(event) | found
    gap = None
    if span_dialects.holds(found):
        gap = span_dialects.gap_in(record, found)
        found = span_dialects.in_conventions(record, found)
    is_genai = any(name.startswith("gen_ai.") for name in found)
    if not is_genai or found.get(OPERATION, "chat") not in _OPERATIONS:
        raise Skip("a span that is no call to a model")
    if not (said := decoded(found.get(INPUT))):
        setting = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
        raise Skip(f"a span without {INPUT}; set {setting}")
    answers, tools = decoded(found.get(OUTPUT)) or [], tools_in(found)
    if any(isinstance(each, str) for each in (said, answers, tools)):
        raise Skip("an attribute that was cut short; raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
    if system := decoded(found.get("gen_ai.system_instructions")):
        parts = system if isinstance(system, list) else [{"type": "text", "content": system}]
        said = [{"role": "system", "parts": parts}, *said]
    given = {name: found.get(f"gen_ai.request.{name}") for name in _SETTINGS}
    given |= {"stop": found.get("gen_ai.request.stop_sequences"), "tools": tools}
    request = {name: value for name, value in given.items() if value is not None}
    span = record.get("spanId") or record.get("span_id") or record.get("context", {}).get("span_id")
    return Row(
        place,
        OPENTELEMETRY,
        "chat",
        {"messages": chat_messages(said), **request},
        completion(answers) if answers else None,
        model=found.get("gen_ai.request.model") or found.get("gen_ai.response.model"),
        failure=NO_ANSWER if found.get("error.type") or not answers else None,
        gap=gap or gap_in(said),
        id=span,
    )


def tools_in(attributes: Json) -> Any:
    """Schemas are optional here. Without any, the names alone would make every argument wrong."""
    listed = decoded(attributes.get(TOOLS))
    if not isinstance(listed, list):
        return listed
    tools: list[Json] = []
    for entry in listed:
        tool = entry.get("function", entry)
        schema = decoded(next(filter(None, map(tool.get, SCHEMA_FIELDS)), None))
        if entry.get("type", "function") == "function" or schema:
            fields = {name: tool.get(name) for name in ("name", "description", "strict")}
            given = {k: v for k, v in (fields | {"parameters": schema}).items() if v is not None}
            tools.append({"type": "function", "function": given})
    return tools if any("parameters" in each["function"] for each in tools) else None


def gap_in(said: list[Json]) -> str | None:
    kinds = {part["type"] for message in said for part in message["parts"]}
    return None if kinds.isdisjoint(("blob", "file", "uri")) else "an attachment that was left out"


def completion(answers: list[Json]) -> Json:
    reasons = (each.get("finish_reason") for each in answers)
    return completion_of(
        *(
            _message(answer) | {"finish_reason": _FINISH_REASONS.get(reason or "", reason)}
            for answer, reason in zip(answers, reasons, strict=True)
        )
    )


def chat_messages(said: list[Json]) -> list[Json]:
    messages: list[Json] = []
    unanswered: list[str] = []
    for each in said:
        results = [part for part in each["parts"] if part["type"] == "tool_call_response"]
        for result in results:
            # Some instrumentations give a call its item's id, and the result the call's.
            id = result.get("id") or ""
            if unanswered:
                id = unanswered.pop(unanswered.index(id) if id in unanswered else 0)
            content = _text(result.get("response", result.get("result")))
            messages.append({"role": "tool", "tool_call_id": id, "content": content})
        if not results or len(results) < len(each["parts"]):
            messages.append(message := _message(each))
            unanswered += [call["id"] for call in message.get("tool_calls", ())]
    return messages


def _message(said: Json) -> Json:
    texts, calls = [], []
    for part in said["parts"]:
        if part["type"] == "text":
            texts.append(part.get("content") or "")
        elif part["type"] == "tool_call":
            arguments = "{}" if part.get("arguments") is None else _text(part["arguments"])
            function = {"name": part["name"], "arguments": arguments}
            calls.append({"id": part.get("id") or "", "type": "function", "function": function})
    role = "assistant" if said["role"] == "model" else said["role"]
    return {"role": role, "content": "\n".join(texts)} | ({"tool_calls": calls} if calls else {})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value, ensure_ascii=False)


def _attributes(holder: Json) -> Json:
    given = holder.get("attributes") or {}
    return given if isinstance(given, dict) else _members(given)


def _members(pairs: list[Json]) -> Json:
    return {pair["key"]: _plain(pair.get("value")) for pair in pairs}


def _plain(value: Json | None) -> Any:
    """OTLP wraps each value in the name of its type."""
    match value:
        case {"kvlistValue": members}:
            return _members(members.get("values", ()))
        case {"arrayValue": items}:
            return list(map(_plain, items.get("values", ())))
        case {"intValue": digits}:
            return int(digits)
    return next(iter((value or {}).values()), None)
