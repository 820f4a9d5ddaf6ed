"""Rows as turns: what the model was asked and what it wrote, whatever the API."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from toolrail.chat.conversation import Assistant, Message, ToolChange
from toolrail.chat.errors import RequestError
from toolrail.chat.history import paragraphs
from toolrail.chat.request import TurnRequest
from toolrail.files import Json
from toolrail.logs.formats.batches import BATCH
from toolrail.logs.formats.litellm import LITELLM
from toolrail.logs.formats.own import RECORDING, RESULTS
from toolrail.logs.neutral import answers_in
from toolrail.logs.rows import MISSHAPEN, NO_ANSWER, Row, Skip, Skipped
from toolrail.logs.scratch import scratch_database

NO_TOOLS = "calls, but not the tools that were offered"
_WHOLE_REQUESTS = (RECORDING, RESULTS, LITELLM, BATCH)
_SEEN = "create table seen (turn blob primary key, only_as_history) without rowid"


@dataclass(frozen=True, slots=True)
class Turn:
    row: Row
    request: TurnRequest
    message: Assistant
    finish_reason: str | None = None
    report: Json = field(default_factory=dict)
    """What a Toolrail server said under the response's `toolrail` key."""


def read_turns(
    rows: Iterable[Row | Skipped], read_request: Callable[[Row], TurnRequest]
) -> Iterator[Turn | Skipped]:
    """Each turn once, although every later request of its conversation repeats it.

    A row's turn is its answer. The history counts only where a log keeps no answers apart from it.
    `read_request` is one of those in `neutral`.
    """
    with scratch_database(_SEEN) as database:
        for row in rows:
            yield from [row] if isinstance(row, Skipped) else _read(row, read_request, database)


def _read(
    row: Row, read_request: Callable[[Row], TurnRequest], database: sqlite3.Connection
) -> list[Turn] | list[Skipped]:
    try:
        turns = _turns(row, read_request)
    except Skip as skip:
        return [Skipped(row.place, *skip.args)]
    except RequestError as error:
        # The path's last step may be a key of the client's own, but its first is a field's name.
        part = (error.param or "request").partition(".")[0]
        return [Skipped(row.place, f"a form that Toolrail doesn't serve ({part})", error.message)]
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        return [Skipped(row.place, MISSHAPEN, "the response is not one of its API's")]
    if row.response and not row.is_transcript:
        return turns
    named = zip(turns, _names(turns), strict=True)
    return [
        turn
        for turn, name in named
        if _is_new(name, bool(row.response) and turn is turns[-1], database)
    ]


def _turns(row: Row, read_request: Callable[[Row], TurnRequest]) -> list[Turn]:
    response = row.response or {}
    if row.failure or response.get("error"):
        raise Skip(row.failure or NO_ANSWER)
    answers = answers_in(response) if response else []
    request, report = read_request(row), response.get("toolrail") or {}
    request.callable_tools()  # Refuses a tool_choice that can't be met.
    history = request.conversation.messages
    turns = list(_earlier_turns(row, request)) if row.is_transcript or not response else []
    if sum(isinstance(each, Assistant) for each in history) not in row.unweighted:
        turns += [Turn(row, request, _joined(said), why, report) for said, why in answers]
    if not turns:
        raise Skip(NO_ANSWER)
    is_toolless = row.format not in _WHOLE_REQUESTS and not request.conversation.offered_tools()
    if is_toolless and not row.request.get("tools") and any(turn.message.calls for turn in turns):
        raise Skip(NO_TOOLS)
    return turns


def _earlier_turns(row: Row, request: TurnRequest) -> Iterator[Turn]:
    messages, start, number = request.conversation.messages, 0, 0
    for is_models, group in groupby(messages, lambda each: isinstance(each, Assistant)):
        parts = list(group)
        if is_models and number not in row.unweighted:
            before = replace(request.conversation, messages=messages[:start])
            yield Turn(row, TurnRequest(before), _joined(parts))
        start, number = start + len(parts), number + is_models * len(parts)


def _joined(parts: Iterable[Message]) -> Assistant:
    """The Responses API sends a turn as several messages."""
    said = [part for part in parts if isinstance(part, Assistant)]
    return Assistant(
        paragraphs(*(part.text for part in said)),
        paragraphs(*(part.reasoning for part in said)),
        tuple(call for part in said for call in part.calls),
    )


def _names(turns: list[Turn]) -> Iterator[bytes]:
    """A turn is named by the whole conversation up to its end, since files reuse calls' ids."""
    digest, done = hashlib.blake2b(digest_size=16), 0
    for turn in turns:
        history = turn.request.conversation.messages
        for message in history[done:]:
            digest.update(_spelled(message))
        done, ended = len(history), digest.copy()
        ended.update(_spelled(turn.message))
        yield ended.digest()


def _spelled(message: Message) -> bytes:
    calls = message.calls if isinstance(message, Assistant) else ()
    text = "" if isinstance(message, ToolChange) else message.text
    return f"{type(message).__name__}{text!a}{calls!a}".encode()


def _is_new(name: bytes, is_answer: bool, database: sqlite3.Connection) -> bool:
    """Equal answers of two rows are two turns. History is a copy of one, in whichever order."""
    run = database.execute
    if run("insert or ignore into seen values (?, ?)", [name, not is_answer]).rowcount:
        return True
    claim = "update seen set only_as_history = 0 where turn = ? and only_as_history"
    return is_answer and not run(claim, [name]).rowcount
