"""An upstream's Chat Completions reply, put together from its chunks or read whole."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolrail.apis.habits import REASONING_PARTS, reasoning_in
from toolrail.apis.wire import Json
from toolrail.chat.turn import Logprob, Usage
from toolrail.client.calls import FunctionPiece
from toolrail.gateway.calls import CallList, CallPiece, RawCall, is_signature


class Lenient(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Delta(Lenient, extra="allow"):
    content: str | list[str | Json] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[CallPiece] | None = None
    function_call: FunctionPiece | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or self.refusal or ""
        parts = (part for part in self.content if not _is_thought(part))
        return "".join(p if isinstance(p, str) else str(p.get("text") or "") for p in parts)

    @property
    def thought(self) -> str:
        """Providers that fill several of these say the same in each."""
        parts = list(filter(_is_thought, self.content)) if isinstance(self.content, list) else []
        others = [(self.model_extra or {}).get(name) for name in ("reasoning_text", "thinking")]
        places = (self.reasoning, self.reasoning_content, self.reasoning_details, parts, *others)
        return next(filter(None, map(reasoning_in, places)), "")


def _is_thought(part: str | Json) -> bool:
    return isinstance(part, dict) and part.get("type") in REASONING_PARTS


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
    system_fingerprint: Any = None

    @property
    def says_something(self) -> bool:
        """Whether it adds to the text, the reasoning or a call's arguments."""
        delta = self.choices[0].delta if self.choices else None
        if delta is None:
            return False
        arguments = (call.function and call.function.arguments for call in delta.tool_calls or ())
        return bool(delta.text or delta.thought or delta.function_call or any(arguments))


DONE = Chunk()
"""Stands for the event that ends a stream."""


class UpstreamReply:
    def __init__(self, offered: Collection[str] = ()) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self.refusal = False
        """Whether the upstream refused. Its words are in `text`."""
        self.logprobs: list[Logprob] = []
        self.finish_reason: str | None = None
        self.is_done = False
        self.usage = Usage()
        self._offered = offered
        self._calls = CallList(offered)
        self._echoed: Json = {}
        self._details: list[Json] = []

    @property
    def calls(self) -> list[RawCall]:
        return self._calls.distinct()

    def echoed_fields(self) -> Json:
        """What the upstream may insist on seeing in this message again."""
        fields = self._echoed | ({"reasoning_details": self._details} if self._details else {})
        return (
            fields | {"reasoning_content": self.reasoning}
            if "reasoning_content" in fields
            else fields
        )

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    def add(self, chunk: Chunk) -> tuple[str, str]:
        """Take a chunk, and return the reasoning and the text that it adds."""
        self.is_done = chunk is DONE
        if chunk.usage:
            self.usage = _usage(chunk.usage)
        if not chunk.choices:
            return "", ""
        choice = chunk.choices[0]
        is_whole = choice.delta is None and choice.message is not None
        reason = (choice.finish_reason or "").lower()
        self.finish_reason = reason or ("stop" if is_whole else self.finish_reason)
        if choice.logprobs:
            self.logprobs += map(_logprob, choice.logprobs.content or ())
        delta = choice.delta or choice.message or Delta()
        self._add_calls(delta, is_whole)
        self._add_echoed(delta)
        reasoning, text = delta.thought, delta.text
        if is_whole:  # Some end a stream with the whole message once more.
            reasoning, text = reasoning.removeprefix(self.reasoning), text.removeprefix(self.text)
        self._reasoning.append(reasoning)
        self._text.append(text)
        self.refusal |= bool(delta.refusal)
        return reasoning, text

    def _add_calls(self, delta: Delta, is_whole: bool) -> None:
        old_form = [CallPiece(function=delta.function_call)] if delta.function_call else []
        pieces = delta.tool_calls or old_form
        if is_whole and pieces:
            self._calls = CallList(self._offered)
        for piece in pieces:
            self._calls.add(piece, is_whole=is_whole)

    def _add_echoed(self, delta: Delta) -> None:
        extra = (delta.model_extra or {}).items()
        self._echoed |= {key: value for key, value in extra if is_signature(key, value)}
        if delta.reasoning_content is not None:
            self._echoed["reasoning_content"] = ""
        for detail in delta.reasoning_details or ():  # A signature covers its whole text.
            last = self._details[-1] if self._details else {}
            is_text = last.get("type") == detail.get("type") == "reasoning.text"
            if is_text and last.get("index") == detail.get("index"):
                last |= {key: value for key, value in detail.items() if value and key != "text"}
                text = str(last.pop("text", None) or "")  # With no other owner, it grows in place.
                text += str(detail.get("text") or "")
                last["text"] = text
            else:
                self._details.append(dict(detail))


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
