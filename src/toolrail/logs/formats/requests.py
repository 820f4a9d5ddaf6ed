"""Plain requests, and OpenAI's fine-tuning files, whose rows end with the answer."""

from __future__ import annotations

from typing import Any

from toolrail.files import Json
from toolrail.logs.fields import api_of
from toolrail.logs.rows import Place, Row, completion_of, decoded

REQUESTS = "requests"
FINE_TUNING = "fine-tuning"
# With any of these, a last message from the assistant is a start for the model to go on from.
_SETTINGS = (
    *("model", "max_tokens", "temperature", "stream"),
    *("continue_final_message", "add_generation_prompt"),
)


def holds(record: Json) -> bool:
    is_responses = "input" in record and not record.keys().isdisjoint(("model", "tools"))
    return "messages" in record or "preferred_output" in record or is_responses


def read(record: Json, place: Place) -> Row:
    if "preferred_output" in record:
        given = record["input"]
        record = {**given, "messages": given["messages"] + record["preferred_output"]}
    api, response = api_of(record), decoded(record.get("response"))
    if isinstance(response, dict) or not ends_with_answer(record):
        answer = response if isinstance(response, dict) else None
        return Row(place, REQUESTS, api, with_system_role(record), answer)
    messages = record["messages"]
    weights = [message.get("weight") for message in messages if message["role"] == "assistant"]
    *history, last = ({k: v for k, v in each.items() if k != "weight"} for each in messages)
    if "tools" in record:  # Data sets with fixed columns keep them as text.
        record = {**record, "tools": decoded(record["tools"])}
    return Row(
        place,
        FINE_TUNING,
        api,
        {**record, "messages": history},
        completion_of(last),
        is_transcript=True,
        unweighted=frozenset(i for i, weight in enumerate(weights) if weight == 0),
    )


def ends_with_answer(record: Json) -> bool:
    match record.get("messages"):
        case [_, *_, {"role": "assistant"} as last]:
            is_start = last.get("partial") or last.get("prefix") or record.keys() & _SETTINGS
            return bool(last.get("tool_calls") or not is_start)
    return False


def with_system_role(request: Json) -> Json:
    """The K2 Vendor Verifier's files call it `_input`."""

    def renamed(message: Any) -> Any:
        is_input = isinstance(message, dict) and message.get("role") == "_input"
        return {**message, "role": "system"} if is_input else message

    messages = request.get("messages")
    return {**request, "messages": [*map(renamed, messages)]} if type(messages) is list else request
