"""LiteLLM's standard logging payloads, which its callbacks write, and its proxy's spend logs."""

from __future__ import annotations

from toolrail.files import Json
from toolrail.logs.rows import NO_ANSWER, NO_GENERATION, TORN, Api, Place, Row, Skip, decoded

LITELLM = "litellm"
CACHED = "answered from LiteLLM's cache"
APIS: dict[str, Api] = {
    **dict.fromkeys(("completion", "acompletion"), "chat"),
    **dict.fromkeys(("responses", "aresponses"), "responses"),
    **dict.fromkeys(("anthropic_messages", "aanthropic_messages"), "messages"),
}
_REDACTED = "redacted-by-litellm"
_SHORTENED = ("litellm_truncated", "truncated by litellm")


def holds(record: Json) -> bool:
    parts = ("messages", "proxy_server_request", "startTime")
    is_cut_down = record.keys() >= {"messages", "model_parameters"}
    return is_cut_down or ("call_type" in record and not record.keys().isdisjoint(parts))


def read(record: Json, place: Place) -> Row:
    is_failure = record.get("status") == "failure"
    if (api := APIS.get(record.get("call_type", "completion").removeprefix("litellm."))) is None:
        raise Skip(NO_ANSWER if is_failure else NO_GENERATION)
    if record.get("cache_hit") in (True, "True"):
        raise Skip(CACHED)
    received = decoded(record.get("proxy_server_request")) or {}
    request = received.get("body", received) or _request(record, api)
    said, response = (
        request.get("messages") or request.get("input"),
        decoded(record.get("response")),
    )
    if not said or _REDACTED in (history := repr(said)):
        raise Skip("LiteLLM was set not to log messages")
    if _is_shortened(repr([response, request.get("tools")])):
        raise Skip("LiteLLM cut its answer or its tools short")
    if response and not isinstance(response, dict) and not is_failure:
        raise Skip(TORN, "its response is not a JSON object")
    return Row(
        place,
        LITELLM,
        api,
        request,
        response if isinstance(response, dict) else None,
        model=record.get("model"),
        failure=NO_ANSWER if is_failure or not response else None,
        gap="LiteLLM cut its messages short" if _is_shortened(history) else None,
        id=record.get("litellm_call_id"),
        keeps_tools=bool(received or record.get("model_parameters")),
    )


def _request(record: Json, api: Api) -> Json:
    settings = decoded(record.get("model_parameters") or record.get("optional_params")) or {}
    tools = {"tools": decoded(record["tools"])} if record.get("tools") else {}
    request = {**tools, **settings, **(settings.get("extra_body") or {})}
    said = decoded(record.get("messages"))
    match api, said:
        case "responses", _:
            return {**request, "input": said}
        case "messages", [{"role": "system", "content": system}, *rest]:
            return {**request, "system": system, "messages": rest}
    return {**request, "messages": said}


def _is_shortened(text: str) -> bool:
    return any(mark in text for mark in _SHORTENED)
