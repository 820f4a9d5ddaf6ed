"""Turns, written as a Chat Completions response or stream."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolrail import exact_json
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import Json, frame, openai_error, report_json
from toolrail.chat.conversation import Assistant, ToolCall
from toolrail.chat.errors import RequestError
from toolrail.chat.turn import (
    Arguments,
    CallOpened,
    Content,
    Finished,
    Logprob,
    Reasoning,
    Refusal,
    Report,
    Started,
    TurnEvent,
)

DONE = "data: [DONE]\n\n"
HOLE = secrets.token_hex(16)
LEAST_LOGPROB = -9999.0  # JSON has no infinity; this is the value that OpenAI documents.


class ChatWriter:
    def __init__(self, request: ChatRequest, model: str) -> None:
        self._request = request
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._calls_opened: Counter[int] = Counter()
        self._unfinished = set(range(request.n or 1))
        self._open_call: dict[int, CallOpened] = {}
        self._around_texts: dict[tuple[int, tuple[str, ...]], list[str]] = {}

    def whole(self, turns: Sequence[Finished]) -> Json:
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [self._choice(index, turn, len(turns)) for index, turn in enumerate(turns)],
            "usage": _usage(turns),
            **self._report(_overall(turns)),
        }

    def _report(self, report: Report) -> Json:
        report = replace(report, notes=self._request.notes() + report.notes)
        return report_json(report, self._request.ignored_fields())

    def _choice(self, index: int, turn: Finished, choices: int) -> Json:
        return {
            "index": index,
            "message": _refusal(turn.message)
            if turn.reason == "refusal"
            else message_json(turn.message),
            "logprobs": _logprobs(turn.logprobs) if self._request.logprobs else None,
            "finish_reason": _reason(turn),
            **(report_json(replace(turn.report, notes=())) if choices > 1 else {}),
        }

    def frames(self, index: int, event: TurnEvent) -> Iterator[str]:
        match event:
            case Content(text):
                yield self._text_chunk(index, text, "content")
            case Reasoning(text):
                yield self._text_chunk(index, text, "reasoning", "reasoning_content")
            case Started():
                yield self._chunk(index, {"role": "assistant"})
            case Refusal(text):
                yield self._chunk(index, {"refusal": text})
            case CallOpened():
                self._open_call[index] = event
                self._calls_opened[index] += 1
                call = ToolCall(event.id, event.name, "", event.custom)
                yield self._call_chunk(index, _call_json(call))
            case Arguments(text) if self._open_call[index].custom:
                yield self._call_chunk(index, {"custom": {"input": text}})
            case Arguments(text):
                yield self._call_chunk(index, {"function": {"arguments": text}})
            case Logprob():
                yield self._chunk(index, {}, {"logprobs": _logprobs([event])})
            case Finished(message):
                self._unfinished.discard(index)
                if not (message.text or message.calls):
                    yield self._chunk(index, {"content": ""})
                report = self._report(event.report)
                yield self._chunk(index, {}, {"finish_reason": _reason(event)}, report)

    def keep_alive(self) -> str:
        return self._chunk(min(self._unfinished, default=0), {})

    def last_frames(self, turns: Sequence[Finished]) -> Iterator[str]:
        options = self._request.stream_options
        if options and options.include_usage:
            yield self._frame({"choices": [], "usage": _usage(turns)})
        yield DONE

    def error_frames(self, error: RequestError) -> Iterator[str]:
        yield frame(openai_error(error))
        yield DONE

    def _text_chunk(self, index: int, text: str, *fields: str) -> str:
        """Most chunks differ only in their text, so the rest is serialised once."""
        if (around := self._around_texts.get((index, fields))) is None:
            chunk = self._chunk(index, dict.fromkeys(fields, HOLE))
            around = self._around_texts[index, fields] = chunk.split(f'"{HOLE}"')
        return exact_json.compact(text).join(around)

    def _call_chunk(self, index: int, call: Json) -> str:
        return self._chunk(
            index, {"tool_calls": [{"index": self._calls_opened[index] - 1, **call}]}
        )

    def _chunk(
        self, index: int, delta: Json, in_choice: Json | None = None, at_top: Json | None = None
    ) -> str:
        choice = {"index": index, "delta": delta, "finish_reason": None, **(in_choice or {})}
        return self._frame({"choices": [choice], **(at_top or {})})

    def _frame(self, fields: Json) -> str:
        return frame({**self._head, "object": "chat.completion.chunk", **fields})


def message_json(message: Assistant) -> Json:
    """An assistant message. Clients differ on the name of the reasoning field, so it has both."""
    fields: Json = {"role": "assistant", "content": message.text or (None if message.calls else "")}
    if message.reasoning:
        fields["reasoning"] = fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [_call_json(call) for call in message.calls]
    return fields


def _refusal(message: Assistant) -> Json:
    return {**message_json(message), "content": None, "refusal": message.text}


def _reason(turn: Finished) -> str:
    return "stop" if turn.reason == "refusal" else turn.reason


def _call_json(call: ToolCall) -> Json:
    kind, field = ("custom", "input") if call.custom else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.name, field: call.arguments}}


def _overall(turns: Sequence[Finished]) -> Report:
    reports = [turn.report for turn in turns]
    return replace(
        reports[0],
        conflicts=tuple(conflict for report in reports for conflict in report.conflicts),
        discarded=dict(sum((Counter(report.discarded) for report in reports), Counter[str]())),
        retries=sum(report.retries for report in reports),
        budget_forced=any(report.budget_forced for report in reports),
        budget_forced_calls=tuple(id for report in reports for id in report.budget_forced_calls),
        pressure={id: each for report in reports for id, each in report.pressure.items()},
    )


def _usage(turns: Sequence[Finished]) -> Json:
    """The choices share one prompt, which counts once."""
    prompt = turns[0].usage
    completion = sum(turn.usage.completion_tokens for turn in turns)
    return {
        "prompt_tokens": prompt.prompt_tokens,
        "completion_tokens": completion,
        "total_tokens": prompt.prompt_tokens + completion,
        "prompt_tokens_details": {"cached_tokens": prompt.cached_tokens},
        "completion_tokens_details": {
            "reasoning_tokens": sum(turn.usage.reasoning_tokens for turn in turns)
        },
    }


def _logprobs(logprobs: Sequence[Logprob]) -> Json:
    content = [
        {**_token(entry.token, entry.logprob), "top_logprobs": [_token(*top) for top in entry.top]}
        for entry in logprobs
    ]
    return {"content": content, "refusal": None}


def _token(token: bytes, logprob: float) -> Json:
    text = token.decode(errors="replace")
    return {"token": text, "logprob": max(logprob, LEAST_LOGPROB), "bytes": list(token)}
