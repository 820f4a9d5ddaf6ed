"""Rows as turns: what the model was asked and what it wrote, whatever the API."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from pydantic import TypeAdapter

from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import Assistant, Message, ToolChange
from toolrail.chat.errors import RequestError
from toolrail.chat.history import paragraphs
from toolrail.chat.request import TurnRequest
from toolrail.logs.neutral import answers_in
from toolrail.logs.rows import MISSHAPEN, NO_ANSWER, Row, Skip, Skipped, completion_of
from toolrail.logs.scratch import scratch_database

NO_TOOLS = "calls, but not the tools that were offered"
_CONFLICTS = TypeAdapter(tuple[Conflict, ...])
_SEEN = "create table seen (turn blob primary key, counted, answers, next_turns) without rowid"
_SEE = (
    "insert into seen values (?1, 0, ?2, ?3) on conflict (turn) do update "
    "set answers = answers + ?2, next_turns = next_turns + ?3"
)
_COUNT = (
    "update seen set counted = counted + 1 where turn = ? and counted < max(1, answers, next_turns)"
)


@dataclass(frozen=True, slots=True)
class Turn:
    row: Row
    request: TurnRequest
    message: Assistant
    finish_reason: str | None = None
    conflicts: tuple[Conflict, ...] = ()
    """This and `budget_forced` are what a Toolrail server said under its own key."""
    budget_forced: bool = False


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
    return _new_among(turns, bool(row.response), database)


def _turns(row: Row, read_request: Callable[[Row], TurnRequest]) -> list[Turn]:
    response = row.response or {}
    report = response.get("toolrail") or {}
    try:
        conflicts = _CONFLICTS.validate_python(report.get("conflicts") or ())
    except ValueError:
        raise Skip("a conflict that can't be read") from None
    if conflicts and response.get("error"):  # A 422 says what a declined turn says in words.
        response = completion_of({"content": response["error"]["message"], "finish_reason": "stop"})
    elif row.failure or response.get("error"):
        raise Skip(row.failure or NO_ANSWER)
    answers = answers_in(response) if response else []
    request, is_forced = read_request(row), bool(report.get("budget_forced"))
    request.callable_tools()  # Refuses a tool_choice that can't be met.
    history = request.conversation.messages
    turns = list(_earlier_turns(row, request)) if row.is_transcript or not response else []
    if sum(isinstance(each, Assistant) for each in history) not in row.unweighted:
        turns += [
            Turn(row, request, _joined(said), why, conflicts, is_forced) for said, why in answers
        ]
    if not turns:
        raise Skip(NO_ANSWER)
    is_toolless = not row.keeps_tools and not request.conversation.offered_tools()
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


def _new_among(turns: list[Turn], is_answered: bool, database: sqlite3.Connection) -> list[Turn]:
    """A turn counts once for each transcript through it, in whichever order the rows come.

    A row that a longer one continues is no transcript of its own. Nor is a bare request, which may
    be a retry.
    """
    new, is_answer, has_new_next = [], is_answered, False
    for turn, name in reversed(list(zip(turns, _names(turns), strict=True))):
        database.execute(_SEE, [name, is_answer, has_new_next])
        if is_new := bool(database.execute(_COUNT, [name]).rowcount):
            new.append(turn)
        is_answer, has_new_next = False, is_new and is_answered
    return new[::-1]
