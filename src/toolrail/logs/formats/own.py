"""Our recordings, and the results of `verify` and of the K2 Vendor Verifier."""

from __future__ import annotations

from toolrail.apis import recordings
from toolrail.files import REPLAY_ID, Json
from toolrail.logs.fields import api_of
from toolrail.logs.formats.requests import with_system_role
from toolrail.logs.rows import (
    NO_ANSWER,
    REPLAY,
    Place,
    Row,
    Skip,
    api_at,
    completion_of,
    decoded,
    http_failure,
)

RECORDING = "recording"
RESULTS = "results"
RESULTS_VERSION = 1


def holds(record: Json) -> bool:
    if "route" in record and "request" in record:
        return True
    request = decoded(record.get("request"))
    return isinstance(request, dict) and not request.keys().isdisjoint(("messages", "input"))


def read(record: Json, place: Place) -> Row:
    is_recorded = "route" in record
    known = recordings.VERSION if is_recorded else RESULTS_VERSION
    if (is_recorded or "reply" in record) and (version := record.get("version", known)) != known:
        raise Skip("written by another version", f"lines of version {version!r} can't be read")
    if is_recorded and str(record.get("id")).startswith(REPLAY_ID):
        raise Skip(REPLAY)
    request, response = decoded(record["request"]), decoded(record.get("response"))
    api = api_at(record["route"]) if is_recorded else api_of(request)
    reply = record.get("reply")
    if reply:
        response = _completion(reply)
    is_unanswered = (is_recorded or "response" in record) and not response
    return Row(
        place,
        RECORDING if is_recorded else RESULTS,
        api,
        with_system_role(request),
        response,
        failure=http_failure(record.get("status")) or (NO_ANSWER if is_unanswered else None),
        keeps_tools=True,
        reply=reply,
    )


def _completion(reply: Json) -> Json:
    if reply.get("error"):
        return {"error": reply["error"]}
    calls = [{"id": call.get("id"), "function": call} for call in reply.get("calls", ())]
    message = {**reply, "tool_calls": calls}
    return {**completion_of(message), "toolrail": {"conflicts": reply.get("conflicts", [])}}
