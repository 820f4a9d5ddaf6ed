"""The requests to send, and what an earlier run answered to them, from any log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from toolrail.errors import FileError, RunError
from toolrail.evals.completions import BadCompletion, read_completion
from toolrail.evals.replies import Reply
from toolrail.evals.runner import content_keys
from toolrail.files import Json, describe
from toolrail.logs.formats.own import RESULTS
from toolrail.logs.formats.requests import REQUESTS
from toolrail.logs.reader import log_files, read_rows
from toolrail.logs.rows import MISSHAPEN, NO_GENERATION, REPLAY, TORN, Row, Skipped
from toolrail.logs.skips import Skips, faults_in

OTHER_API = "a request of another API than Chat Completions"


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
    """The log's chat requests, and what else it holds, under the summary's names."""
    rows, skips, skipped = [], Skips(), dict[str, list[str]]()
    for each in _chat_rows(path):
        if isinstance(each, Row):
            rows.append(each)
        else:
            skips.add(each)
            skipped.setdefault(each.reason, []).append(str(each.place))
    if not rows:
        raise skips.nothing_in([path], "a Chat Completions request")
    # A crash can tear any line of a log, but in a file of requests a bad line is a mistake.
    if skips.broken and all(row.format == REQUESTS for row in rows):
        raise FileError(faults_in(skips.broken))
    counts = skips.counts
    left_out = {
        "recordings_of_other_apis": counts.pop(OTHER_API, 0) + counts.pop(NO_GENERATION, 0),
        "recorded_replays": counts.pop(REPLAY, 0),
        "torn_lines": counts.pop(TORN, 0),
        "other_rows_skipped": counts.total(),
        "skipped": skipped,
        "fields_not_sent": sorted({name for row in rows for name in row.left_out}),
    }
    return [_request(row, in_folder=path.is_dir()) for row in rows], left_out


def _request(row: Row, *, in_folder: bool) -> Request:
    id = str(row.place) if in_folder else f"line {row.place.in_file}"
    return Request(id, _body(row), recorded=row.format not in (REQUESTS, RESULTS))


def _body(row: Row) -> Json:
    return {name: value for name, value in row.request.items() if name != "model"}


def _chat_rows(path: Path) -> Iterator[Row | Skipped]:
    for row in read_rows(log_files([path])):
        yield row if isinstance(row, Skipped) else _why_not_sent(row) or row


def _why_not_sent(row: Row) -> Skipped | None:
    if row.api != "chat" or row.gap:
        return Skipped(row.place, row.gap or OTHER_API)
    try:
        _Body.model_validate(row.request)
    except ValueError as fault:
        return Skipped(row.place, MISSHAPEN, describe(fault))
    return None


def read_run(path: Path, requests: list[Request]) -> list[Reply | None]:
    """What an earlier run answered to each request, matched by content and not by position.

    The run is an output folder of ours, the K2 Vendor Verifier's results, or a log.
    """
    rows = (row for row in _chat_rows(path) if isinstance(row, Row))
    answered = [(_body(row), _reply(row)) for row in rows if row.response or row.failure]
    keys = content_keys(body for body, _ in answered)
    replies = {key: reply for key, (_, reply) in zip(keys, answered, strict=True)}
    matched = [replies.get(key) for key in content_keys(request.body for request in requests)]
    if not any(reply and not reply.error for reply in matched):
        raise RunError(f"{path} answers none of these requests; it must be a run of the same ones")
    return matched


def _reply(row: Row) -> Reply:
    try:
        if row.reply:
            return Reply.model_validate(row.reply)
        return Reply(error=row.failure) if row.failure else read_completion(row.response)
    except BadCompletion as failure:
        return Reply(error=str(failure))
    except ValueError as fault:
        raise FileError(f"{row.place}: {describe(fault)}") from None
