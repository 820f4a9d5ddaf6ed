"""The requests to send: a K2 Vendor Verifier file, or a recording made by `toolrail serve`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from toolrail.apis import recordings
from toolrail.errors import RunError
from toolrail.evals.completions import BadCompletion, read_completion
from toolrail.evals.replies import Reply
from toolrail.evals.report import results_file
from toolrail.evals.runner import content_keys
from toolrail.files import Json, read_records


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    body: Json


class _Message(BaseModel, strict=True):
    tools: list[Any] | None = None


class _Body(BaseModel, strict=True):
    """Only what judging relies on. The rest is for the endpoint to accept or refuse."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[Any] | None = None
    stream: bool | None = None


def read_requests(path: Path) -> tuple[list[Request], int]:
    """The file's chat requests, and how many recordings of other APIs it holds besides."""
    records = read_records(path, read_body)
    requests = [Request(f"line {line}", body) for line, body in records if body is not None]
    if not requests:
        raise RunError(f"{path} has no Chat Completions request; those of other APIs aren't sent")
    return requests, len(records) - len(requests)


def read_body(record: Json) -> Json | None:
    """A request, bare or inside a recording or a result. None if it is for another API."""
    body = record
    if "messages" not in record and isinstance(record.get("request"), dict):
        if "route" in record and record.get("version") != recordings.VERSION:
            raise ValueError(f"recordings of version {record.get('version')} can't be read")
        if not str(record.get("route", "/chat/completions")).endswith("/chat/completions"):
            return None
        body = record["request"]
    _Body.model_validate(body)
    messages = [
        {**m, "role": "system"} if m.get("role") == "_input" else m for m in body["messages"]
    ]
    return {**{key: body[key] for key in body if key != "model"}, "messages": messages}


def read_run(path: Path, requests: list[Request]) -> list[Reply | None]:
    """What an earlier run answered to each request, matched by content and not by position.

    The run is an output folder of ours, the K2 Vendor Verifier's results, or a recording.
    """
    path = results_file(path)
    answered = [pair for _, pair in read_records(path, _read_answered) if pair]
    keys = content_keys(body for body, _ in answered)
    replies = {key: reply for key, (_, reply) in zip(keys, answered, strict=True)}
    matched = [replies.get(key) for key in content_keys(request.body for request in requests)]
    if not any(reply and not reply.error for reply in matched):
        raise RunError(f"{path} answers none of these requests; it must be a run of the same ones")
    return matched


def _read_answered(record: Json) -> tuple[Json, Reply] | None:
    if "request" not in record or not record.keys() & {"reply", "response"}:
        raise ValueError("expected a result, with a request and what it was answered")
    if (body := read_body(record)) is None:
        return None
    if "reply" in record:
        return body, Reply.model_validate(record["reply"])
    try:
        return body, read_completion(record["response"])
    except BadCompletion as failure:
        return body, Reply(error=str(failure))
