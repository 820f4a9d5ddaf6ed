"""A row of any log, cut down to a request and what it was answered."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from toolrail import exact_json
from toolrail.files import Json

Api = Literal["chat", "responses", "messages"]

TORN = "not whole JSON"
REPLAY = "a replay"
NO_ANSWER = "no answer"
NO_GENERATION = "a route that generates nothing"
STORED = "refers to stored items"
MISSHAPEN = "not in the shape of its format"

_ROUTES: dict[str, Api] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
}


@dataclass(frozen=True, slots=True)
class Place:
    path: Path
    line: int
    item: int = 1
    """A line can hold many rows, as an array or a batch of spans does."""

    @property
    def in_file(self) -> str:
        return f"{self.line}#{self.item}" if self.item > 1 else str(self.line)

    @property
    def brief(self) -> str:
        """Without the folders, for a page that is passed on."""
        return f"{self.path.name}:{self.in_file}"

    def __str__(self) -> str:
        return f"{self.path}:{self.in_file}" if self.line else str(self.path)


@dataclass(frozen=True, slots=True)
class Row:
    place: Place
    format: str
    api: Api
    request: Json
    """Only the API's own fields: none of the log's keys, users or costs."""
    response: Json | None = None
    """In any API's shape, which need not be the request's."""
    model: str | None = None
    failure: str | None = None
    """Why a request that was sent has no answer."""
    gap: str | None = None
    """Why the request lacks some of what the model read."""
    left_out: tuple[str, ...] = ()
    """The names of the fields that stood among the request's."""
    id: str | None = None
    """Shared by the copies of a row, where exports can overlap."""
    keeps_tools: bool = False
    """If it lists no tools, none were offered. Other logs may just have left them out."""
    is_transcript: bool = False
    """The turns in its history have no rows of their own."""
    unweighted: frozenset[int] = frozenset()
    """Which assistant messages, counted from 0, a fine-tuning file marks as not to be learnt."""
    reply: Json | None = None
    """In the results of `verify`, the answer as they store it."""


@dataclass(frozen=True, slots=True)
class Skipped:
    place: Place
    reason: str
    """One of a few phrases. It never quotes the log, so a report may show it."""
    fault: str | None = None
    """What is wrong with a broken row, which may quote it. Other rows just hold nothing for us."""


class Skip(Exception):
    """Raised with the `reason` and perhaps the `fault` of a `Skipped`."""


def api_at(route: str) -> Api:
    path = route.partition("?")[0].rstrip("/")
    if (api := next((api for end, api in _ROUTES.items() if path.endswith(end)), None)) is None:
        raise Skip(NO_GENERATION)
    return api


def http_failure(status: object) -> str | None:
    return f"HTTP {status}" if isinstance(status, int) and status != 200 else None


def decoded(value: Any) -> Any:
    """Databases and span attributes hold JSON as text, and some exports encode that again."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
        try:
            value = exact_json.loads_verbatim(value)
        except ValueError:
            break
    return value


def completion_of(*messages: Json) -> Json:
    """A chat completion, for a log that keeps only the messages."""
    return {"choices": [{"message": m, "finish_reason": m.get("finish_reason")} for m in messages]}
