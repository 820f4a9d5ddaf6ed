"""The stored form of training sets and of the benchmark: one item a line."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.errors import RunError
from toolrail.files import Json, read_records, write_atomically
from toolrail.tune.instructions import Check

Axis = Literal["instructions", "calls", "general"]
AXES: tuple[Axis, ...] = get_args(Axis)


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class AnswerCall(_Stored):
    name: str
    arguments: Json


UNREADABLE = AnswerCall(name="", arguments={})
"""Stands for a call that was begun and botched, so that botching one is no way to abstain."""


class Answer(_Stored):
    """One assistant turn."""

    content: str = ""
    calls: tuple[AnswerCall, ...] = ()


class Item(_Stored):
    version: Literal[1] = 1
    id: str = Field(min_length=1)
    axis: Axis
    request: Json
    """A Chat Completions body. Only what shapes the prompt is used: messages, tools, thinking."""
    reference: Answer | None = None
    """A good answer. On the `calls` axis, one without calls says that no call is wanted."""
    checks: tuple[Check, ...] = ()
    """The instructions that the answer's text must follow."""
    stratum: str = ""
    """The kind of traffic that it stands for."""

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if self.axis == "instructions" and not self.checks:
            raise ValueError("an item of the instructions axis needs checks")
        if self.axis != "instructions" and self.reference is None:
            raise ValueError(f"an item of the {self.axis} axis needs a reference")
        if self.axis == "general" and not (self.reference and self.reference.content.strip()):
            raise ValueError("an item of the general axis needs a reference with content")
        try:
            offered = self.turn_request().conversation.offered_tools()
        except RequestError as error:
            raise ValueError(f"request: {error}") from None
        for call in self.reference.calls if self.reference else ():
            if call.name not in offered:
                raise ValueError(f"the reference calls {call.name!r}, which is not offered")
        return self

    @property
    def wants_call(self) -> bool:
        return bool(self.reference and self.reference.calls)

    def turn_request(self) -> TurnRequest:
        return read(ChatRequest, self.request).turn_requests()[0]


def read_items(path: Path) -> list[Item]:
    seen: set[str] = set()

    def read_item(record: Json) -> Item:
        item = Item.model_validate(record)
        if item.id in seen:
            raise ValueError(f"the id {item.id!r} is used twice")
        seen.add(item.id)
        return item

    return [item for _, item in read_records(path, read_item)]


def write_items(path: Path, items: Iterable[Item]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "".join(f"{item.model_dump_json()}\n" for item in items))


def refuse_overlap(path: Path, training: Sequence[Item], benchmark: Sequence[Item]) -> None:
    def asked(item: Item) -> str:
        return json.dumps(
            [item.request["messages"], item.request.get("tools") or []], sort_keys=True
        )

    held_out = set(map(asked, benchmark))
    if leaked := next((item for item in training if asked(item) in held_out), None):
        raise RunError(f"{path}: the request of item {leaked.id} is in the benchmark too")


def split_benchmark(items: Sequence[Item], search_share: float) -> tuple[list[Item], list[Item]]:
    """The items that choose a merge's coefficients, and the rest, on which models are compared.

    A merge that was reported on the items that chose it would look better than it is.
    """
    searched: set[str] = set()
    for axis in AXES:
        ids = [item.id for item in items if item.axis == axis]
        ids.sort(key=lambda id: hashlib.sha256(id.encode()).digest())
        searched.update(ids[: int(len(ids) * search_share)])
    return [i for i in items if i.id in searched], [i for i in items if i.id not in searched]
