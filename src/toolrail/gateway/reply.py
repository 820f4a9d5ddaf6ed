"""An upstream's Chat Completions reply, put together from its chunks or read whole."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolrail.chat.turn import Logprob, Usage
from toolrail.client.calls import CallPiece, FunctionPiece


class Lenient(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Part(Lenient):
    text: str | None = None


class Delta(Lenient):
    content: str | list[Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[CallPiece] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content)
        return self.content or self.refusal or ""


class Token(Lenient):
    token: str
    logprob: float
    bytes: list[int] | None = None
    top_logprobs: list[Token] | None = None


class Logprobs(Lenient):
    content: list[Token] | None = None


class Choice(Lenient):
    delta: Delta | None = None
    message: Delta | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Details(Lenient):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Counts(Lenient):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Chunk(Lenient):
    choices: list[Choice] | None = None
    usage: Counts | None = None
    error: Any = None

    @property
    def says_something(self) -> bool:
        """Whether it adds to the text, the reasoning or a call's arguments."""
        delta = self.choices[0].delta if self.choices else None
        if delta is None:
            return False
        arguments = (call.function and call.function.arguments for call in delta.tool_calls or ())
        return bool(delta.text or delta.reasoning or delta.reasoning_content or any(arguments))


@dataclass(slots=True)
class RawCall:
    index: int | None
    id: str | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class UpstreamReply:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self.refusal = False
        """Whether the upstream refused. Its words are in `text`."""
        self.calls: list[RawCall] = []
        self._latest: dict[int | None, RawCall] = {}  # By index; under None, of them all.
        self.logprobs: list[Logprob] = []
        self.finish_reason: str | None = None
        self.usage = Usage()

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    def add(self, chunk: Chunk) -> tuple[str, str]:
        """Take a chunk, and return the reasoning and the text that it adds."""
        if chunk.usage:
            self.usage = _usage(chunk.usage)
        if not chunk.choices:
            return "", ""
        choice = chunk.choices[0]
        is_whole = choice.delta is None and choice.message is not None
        self.finish_reason = choice.finish_reason or ("stop" if is_whole else self.finish_reason)
        if choice.logprobs:
            self.logprobs += map(_logprob, choice.logprobs.content or ())
        delta = choice.delta or choice.message or Delta()
        for piece in delta.tool_calls or ():
            self._add_to_call(piece, is_whole)
        reasoning, text = delta.reasoning or delta.reasoning_content or "", delta.text
        self._reasoning.append(reasoning)
        self._text.append(text)
        self.refusal |= bool(delta.refusal)
        return reasoning, text

    def _add_to_call(self, piece: CallPiece, is_whole: bool) -> None:
        function = piece.function or FunctionPiece()
        call = self._latest.get(piece.index)
        # Some servers give every call index 0, or none, and tell them apart only by their ids.
        is_another = call and function.name and piece.id and piece.id != call.id
        if call is None or is_whole or is_another:
            self.calls.append(call := RawCall(piece.index, piece.id))
            self._latest[piece.index] = self._latest[None] = call
        if function.name and function.name != call.name:  # Others repeat it in every chunk.
            call.name += function.name
        call.pieces.append(function.text)


def _usage(counts: Counts) -> Usage:
    numbers = (
        counts.prompt_tokens,
        counts.completion_tokens,
        (counts.prompt_tokens_details or Details()).cached_tokens,
        (counts.completion_tokens_details or Details()).reasoning_tokens,
    )
    return Usage(*(max(number or 0, 0) for number in numbers))


def _logprob(token: Token) -> Logprob:
    top = tuple((_spelling(other), other.logprob) for other in token.top_logprobs or ())
    return Logprob(_spelling(token), token.logprob, top)


def _spelling(token: Token) -> bytes:
    return bytes(byte & 0xFF for byte in token.bytes) if token.bytes else token.token.encode()
