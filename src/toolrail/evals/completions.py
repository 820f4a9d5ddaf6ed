"""A chat completion's first choice, read from a whole body or from a stream."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolrail.chat.conflicts import Conflict
from toolrail.client.calls import CallPiece, FunctionPiece
from toolrail.client.transport import read_events
from toolrail.evals.replies import Call, Reply
from toolrail.files import describe


class BadCompletion(Exception):
    """The body is an error, is cut short, or is no completion."""


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")

    content: Any = None
    tool_calls: list[CallPiece] | None = None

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


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    toolrail: _Report = _Report()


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
        raise BadCompletion(f"the answer holds no message: {json.dumps(value)}")
    functions = [call.function or FunctionPiece() for call in message.tool_calls or ()]
    return Reply(
        finish_reason=completion.choices[0].finish_reason,
        content=message.text,
        calls=tuple(Call(name=each.name or "", arguments=each.text) for each in functions),
        tokens=completion.usage.completion_tokens if completion.usage else None,
        conflicts=completion.toolrail.conflicts,
    )


async def read_whole(body: str) -> Reply:
    async def as_one_chunk() -> AsyncIterator[str]:
        yield body

    if body.lstrip().startswith("data:"):  # A stream under another content type.
        return await read_stream(as_one_chunk(), None)
    return read_completion(_parsed(body))


async def read_stream(chunks: AsyncIterator[str], started: float | None) -> Reply:
    """`started` is when the request was sent, on the performance counter."""
    stream = _Stream(started)
    async for data in read_events(chunks):
        if data == "[DONE]":
            stream.finish_reason = stream.finish_reason or "stop"
            break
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
        self._content: list[str] = []
        self._conflicts: tuple[Conflict, ...] = ()
        self._latest = 0
        self._ids: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._arguments: dict[int, list[str]] = {}

    def add(self, chunk: _Completion) -> None:
        self._tokens = chunk.usage.completion_tokens if chunk.usage else self._tokens
        self._conflicts += chunk.toolrail.conflicts
        for choice in chunk.choices or ():
            if not choice.index:
                self.finish_reason = choice.finish_reason or self.finish_reason
                self._add_delta(choice.delta or _Message())

    def _add_delta(self, delta: _Message) -> None:
        reasons = any(map((delta.model_extra or {}).get, ("reasoning", "reasoning_content")))
        says = delta.text or delta.tool_calls or reasons
        if says and self._first_token_seconds is None and self._started is not None:
            self._first_token_seconds = time.perf_counter() - self._started
        self._content.append(delta.text)
        for call in delta.tool_calls or ():
            index, function = self._index_of(call), call.function or FunctionPiece()
            self._names[index] = function.name or self._names.get(index, "")
            self._arguments.setdefault(index, []).append(function.text)

    def _index_of(self, call: CallPiece) -> int:
        """Some servers send no index. Then an id tells calls apart, or else a name opens one."""
        id, fresh = call.id or "", max(self._names, default=-1) + 1
        if call.index is not None:
            self._latest = call.index
        elif id in self._ids:
            self._latest = self._ids[id]
        elif call.function and call.function.name and self._names.get(self._latest):
            self._latest = fresh
        if id:
            self._ids[id] = self._latest
        return self._latest

    def reply(self) -> Reply:
        names, arguments = self._names, self._arguments
        return Reply(
            finish_reason=self.finish_reason,
            content="".join(self._content),
            calls=tuple(Call(name=names[i], arguments="".join(arguments[i])) for i in names),
            tokens=self._tokens,
            conflicts=self._conflicts,
            first_token_seconds=self._first_token_seconds,
        )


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
        raise BadCompletion(f"the server reported an error: {json.dumps(completion.error)}")
    return completion
