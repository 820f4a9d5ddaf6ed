"""A chat completion's first choice, read from a whole body or from a stream."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from toolrail import exact_json
from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import INPUT_KEY
from toolrail.client.calls import CallPiece
from toolrail.client.transport import read_events
from toolrail.evals.replies import Call, Reply, holds_markup
from toolrail.evals.wire_faults import call_faults, index_faults
from toolrail.files import describe


class BadCompletion(Exception):
    """The body is an error, is cut short, or is no completion."""


class _Message(BaseModel):
    role: Any = None
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[CallPiece] | None = None
    function_call: Any = None

    @property
    def thought(self) -> str:
        return str(self.reasoning or self.reasoning_content or "")

    @property
    def text(self) -> str:
        parts = self.content if isinstance(self.content, list) else [self.content]
        return "".join(str((p.get("text") if isinstance(p, dict) else p) or "") for p in parts)


class _Choice(BaseModel):
    index: int | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    completion_tokens: int | None = None


class _Report(BaseModel):
    conflicts: tuple[Conflict, ...] = ()
    discarded: _Usage = _Usage()


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    toolrail: _Report = _Report()

    @property
    def tokens(self) -> int | None:
        shown = self.usage.completion_tokens if self.usage else None
        return shown and shown + (self.toolrail.discarded.completion_tokens or 0)


def read_refusal(body: str) -> Reply | None:
    """Toolrail's 422 for a conflict, which is an answer, and no failure to try again."""
    try:
        completion = _Completion.model_validate_json(body)
    except ValueError:
        return None
    conflicts = completion.toolrail.conflicts if completion.error else ()
    return Reply(error=json.dumps(completion.error), conflicts=conflicts) if conflicts else None


def read_completion(value: Any) -> Reply:
    completion = _checked(value)
    if not completion.choices or (message := completion.choices[0].message) is None:
        raise BadCompletion(f"the answer holds no message: {exact_json.dumps(value)}")
    calls = [[call] for call in message.tool_calls or ()]
    return Reply(
        finish_reason=completion.choices[0].finish_reason,
        content=message.text,
        calls=tuple(map(_joined, calls)),
        tokens=completion.tokens,
        conflicts=completion.toolrail.conflicts,
        wire_faults=dict([*_message_faults([message]), *call_faults(calls)]),
    )


async def read_whole(body: str) -> Reply:
    async def as_one_chunk() -> AsyncIterator[str]:
        yield body

    if is_events(body):
        return await read_stream(as_one_chunk(), None)
    return read_completion(_parsed(body))


def is_events(body: str) -> bool:
    """Whether it is a stream, although its content type is another."""
    return body.lstrip().startswith("data:")


async def read_stream(chunks: AsyncIterator[str], started: float | None) -> Reply:
    """`started` is when the request was sent, on the performance counter."""
    stream = _Stream(started)
    async for data in read_events(chunks):
        if data == "[DONE]":
            return stream.reply()
        if '"conflicts"' in data and (refusal := read_refusal(data)):
            return refusal
        stream.add(_checked(_parsed(data)))
    if stream.finish_reason is None:
        raise BadCompletion("the stream ended before the answer did")
    return stream.reply()


class _Stream:
    def __init__(self, started: float | None) -> None:
        self.finish_reason: str | None = None
        self._started = started
        self._first_token_seconds: float | None = None
        self._tokens: int | None = None
        self._deltas: list[_Message] = []
        self._conflicts: tuple[Conflict, ...] = ()
        self._latest = 0
        self._ids: dict[str, int] = {}
        self._calls: dict[int, list[CallPiece]] = {}

    def add(self, chunk: _Completion) -> None:
        self._tokens = chunk.tokens if chunk.usage else self._tokens
        self._conflicts += chunk.toolrail.conflicts
        for choice in chunk.choices or ():
            if not choice.index:
                self.finish_reason = choice.finish_reason or self.finish_reason
                self._add_delta(choice.delta or _Message())

    def _add_delta(self, delta: _Message) -> None:
        says = delta.text or delta.tool_calls or delta.thought
        if says and self._first_token_seconds is None and self._started is not None:
            self._first_token_seconds = time.perf_counter() - self._started
        self._deltas.append(delta)
        for piece in delta.tool_calls or ():
            self._calls.setdefault(self._index_of(piece), []).append(piece)

    def _index_of(self, piece: CallPiece) -> int:
        """Some servers send no index. Then an id tells calls apart, or else a name opens one."""
        id = piece.id or ""
        if piece.index is not None:
            self._latest = piece.index
        elif id in self._ids:
            self._latest = self._ids[id]
        elif _name([piece]) and _name(self._calls.get(self._latest, ())):
            self._latest = max(self._calls) + 1
        if id:
            self._ids[id] = self._latest
        return self._latest

    def reply(self) -> Reply:
        calls = list(self._calls.values())
        faults = [*_message_faults(self._deltas), *call_faults(calls), *index_faults(calls)]
        return Reply(
            finish_reason=self.finish_reason,
            content="".join(delta.text for delta in self._deltas),
            calls=tuple(map(_joined, calls)),
            tokens=self._tokens,
            conflicts=self._conflicts,
            first_token_seconds=self._first_token_seconds,
            wire_faults=dict(faults),
        )


def _name(pieces: Sequence[CallPiece]) -> str:
    parts = (piece.function or piece.custom for piece in pieces[::-1])
    return next((part.name for part in parts if part and part.name), "")


def _joined(pieces: Sequence[CallPiece]) -> Call:
    arguments = "".join(piece.function.text for piece in pieces if piece.function)
    if texts := [piece.custom.input or "" for piece in pieces if piece.custom]:
        arguments = json.dumps({INPUT_KEY: "".join(texts)})
    return Call(name=_name(pieces), arguments=arguments)


def _message_faults(parts: Sequence[_Message]) -> Iterator[tuple[str, str]]:
    """`parts` are a stream's deltas, or the one whole message."""
    calls = any(part.tool_calls for part in parts)
    if not any(part.role == "assistant" for part in parts):
        yield "malformed_field", "the role is not 'assistant'"
    if not all(isinstance(part.content, str | None) for part in parts):
        yield "malformed_field", "the content is not a string"
    if not calls and any(part.function_call for part in parts):
        yield "malformed_field", "the call is in function_call, and not in tool_calls"
    is_empty = not calls and not any(part.text.strip() for part in parts)
    if is_empty and holds_markup("".join(part.thought for part in parts)):
        yield "call_in_reasoning", "the reasoning holds a call's markup, and nothing follows it"


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadCompletion(f"the answer is not JSON: {text.strip()}") from None


def _checked(value: Any) -> _Completion:
    try:
        completion = _Completion.model_validate(value)
    except ValueError as fault:
        raise BadCompletion(f"the answer is no chat completion: {describe(fault)}") from None
    if completion.error:
        raise BadCompletion(f"the server reported an error: {exact_json.dumps(completion.error)}")
    return completion
