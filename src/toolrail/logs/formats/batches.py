"""OpenAI's and Anthropic's batch files, where `custom_id` joins a request to its answer."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolrail import exact_json
from toolrail.files import Json
from toolrail.logs.rows import NO_ANSWER, Place, Row, Skipped, api_at, http_failure

BATCH = "batch"
TABLES = (
    "create table waiting (id, is_request, record, path, line, item)",
    "create index by_id on waiting (id)",
)


@dataclass(frozen=True, slots=True)
class Pair:
    place: Place
    """The request's."""
    asked: Json
    answered: Json | None = None


def holds(record: Json) -> bool:
    parts = ("body", "params", "response", "result")
    is_whole = "messages" in record or "request" in record
    return "custom_id" in record and not is_whole and not record.keys().isdisjoint(parts)


def read(pair: Pair) -> Row:
    asked, answered = pair.asked, pair.answered or {}
    api = api_at(asked.get("url", "/chat/completions")) if "body" in asked else "messages"
    outcome = answered.get("response") or answered.get("result") or {}
    response = outcome.get("body") or outcome.get("message")
    failure = NO_ANSWER if answered and not response else None
    failure = http_failure(outcome.get("status_code")) or failure
    request = asked.get("body") or asked["params"]
    return Row(pair.place, BATCH, api, request, response, failure=failure, keeps_tools=True)


class Batches:
    """Answers come in any order and in other files, so each half waits for the other."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def add(self, record: Json, place: Place) -> Pair | None:
        id, is_request = ascii(record["custom_id"]), "body" in record or "params" in record
        if is_request and ("response" in record or "result" in record):  # Joined by its owner.
            return Pair(place, record, record)
        waiting = self._run("select * from waiting where id = ? limit 2", [id]).fetchall()
        if len(waiting) != 1 or waiting[0][1] == is_request:
            stored = exact_json.dumps(record), os.fsencode(place.path), place.line, place.item
            self._run("insert into waiting values (?, ?, ?, ?, ?, ?)", [id, is_request, *stored])
            return None
        self._run("delete from waiting where id = ?", [id])
        at, other = _restored(*waiting[0][2:])
        return Pair(place, record, other) if is_request else Pair(at, other, record)

    def unpaired(self) -> Iterator[Pair | Skipped]:
        opposed = "select 1 from waiting b where b.id = a.id and b.is_request != a.is_request"
        query = f"select exists({opposed}), * from waiting a order by rowid"
        for is_ambiguous, _, is_request, *stored in self._run(query):
            place, record = _restored(*stored)
            if is_ambiguous:
                yield Skipped(place, "a custom_id of several batches; give each a folder")
            elif is_request:
                yield Pair(place, record)
            else:
                yield Skipped(place, "an answer whose batch input file is missing")


def _restored(record: str, path: bytes, line: int, item: int) -> tuple[Place, Json]:
    return Place(Path(os.fsdecode(path)), line, item), exact_json.loads_verbatim(record)
