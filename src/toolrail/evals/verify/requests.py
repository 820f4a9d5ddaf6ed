"""The requests to send: a K2 Vendor Verifier file, or a recording made by `toolrail serve`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from toolrail.apis import recordings
from toolrail.apis.chat_request import REFUSED_FIELDS, ChatRequest
from toolrail.errors import RunError
from toolrail.evals.completions import BadCompletion, read_completion
from toolrail.evals.replies import Reply
from toolrail.evals.report import results_file
from toolrail.evals.runner import content_keys
from toolrail.files import Json, is_replay, read_records

# A log keeps answers, keys and names beside a request's fields, so only these are sent.
_REQUEST_FIELDS = {
    *ChatRequest.model_fields,
    *REFUSED_FIELDS,
    *("prediction", "service_tier", "store", "verbosity", "prompt_cache_key"),
    *("prompt_cache_retention", "reasoning", "include_reasoning", "enable_thinking", "think"),
    *("thinking_budget", "thinking_token_budget", "reasoning_format", "tool_stream", "top_a"),
    *("min_tokens", "ignore_eos", "stop_token_ids", "skip_special_tokens", "bad_words"),
    *("include_stop_str_in_output", "add_generation_prompt", "continue_final_message"),
    *("chat_template", "documents", "cache_salt", "cache_prompt", "priority", "length_penalty"),
    *("typical_p", "repeat_penalty", "random_seed", "safe_prompt", "do_sample"),
}
# Requests have these too, but in a row with other fields they are the log's.
_LABEL_FIELDS = {"user", "metadata", "safety_identifier"}


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    body: Json
    recorded: bool = False


class _Message(BaseModel, strict=True):
    tools: list[Any] | None = None


class _Body(BaseModel, strict=True):
    """Only what judging relies on. The rest is for the endpoint to accept or refuse."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[Any] | None = None
    stream: bool | None = None


def read_requests(path: Path) -> tuple[list[Request], Json]:
    """The file's chat requests, and what else it holds, under the summary's names."""
    torn: list[int] = []
    records = read_records(path, lambda record: (record, read_body(record)), torn=torn)
    kept = [(line, record, body) for line, (record, body) in records if not is_replay(record)]
    chats = [(line, record, body) for line, record, body in kept if body is not None]
    if not chats:
        causes = "replays and those of other APIs aren't sent"
        raise RunError(f"{path} has no Chat Completions request; {causes}")
    fields = {key for _, record, body in chats for key in _request_in(record) if key not in body}
    left_out = {
        "recordings_of_other_apis": len(kept) - len(chats),
        "recorded_replays": len(records) - len(kept),
        "torn_lines": len(torn),
        "fields_not_sent": sorted(fields - {"model"}),
    }
    return [Request(f"line {n}", body, "route" in record) for n, record, body in chats], left_out


def _request_in(record: Json) -> Json:
    inner = record.get("request")
    if isinstance(inner, dict) and ("messages" in inner or "messages" not in record):
        return inner
    return record


def read_body(record: Json) -> Json | None:
    """A request, bare or inside a recording or a result. None if it is for another API."""
    if (body := _request_in(record)) is not record:
        if "route" in record and record.get("version") != recordings.VERSION:
            raise ValueError(f"recordings of version {record.get('version')} can't be read")
        if not str(record.get("route", "/chat/completions")).endswith("/chat/completions"):
            return None
    _Body.model_validate(body)
    messages = [
        {**m, "role": "system"} if m.get("role") == "_input" else m for m in body["messages"]
    ]
    with_labels = _REQUEST_FIELDS | _LABEL_FIELDS
    sent = (with_labels if body.keys() <= with_labels else _REQUEST_FIELDS) - {"model"}
    return {**{key: body[key] for key in body if key in sent}, "messages": messages}


def read_run(path: Path, requests: list[Request]) -> list[Reply | None]:
    """What an earlier run answered to each request, matched by content and not by position.

    The run is an output folder of ours, the K2 Vendor Verifier's results, or a recording.
    """
    path = results_file(path)
    answered = [pair for _, pair in read_records(path, _read_answered, torn=[]) if pair]
    keys = content_keys(body for body, _ in answered)
    replies = {key: reply for key, (_, reply) in zip(keys, answered, strict=True)}
    matched = [replies.get(key) for key in content_keys(request.body for request in requests)]
    if not any(reply and not reply.error for reply in matched):
        raise RunError(f"{path} answers none of these requests; it must be a run of the same ones")
    return matched


def _read_answered(record: Json) -> tuple[Json, Reply] | None:
    if "request" not in record or not record.keys() & {"reply", "response"}:
        raise ValueError("expected a result, with a request and what it was answered")
    if is_replay(record) or (body := read_body(record)) is None:
        return None
    if "reply" in record:
        return body, Reply.model_validate(record["reply"])
    try:
        return body, read_completion(record["response"])
    except BadCompletion as failure:
        return body, Reply(error=str(failure))
