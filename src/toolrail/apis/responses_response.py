"""A turn, written as a Responses response or stream."""

from __future__ import annotations

import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from toolrail.apis.blocks import Block, BlockStream, blocks_of
from toolrail.apis.responses_request import Reading
from toolrail.apis.responses_tools import Address, definitions_of
from toolrail.apis.wire import Json, frame, openai_error, report_json
from toolrail.chat.errors import RequestError
from toolrail.chat.history import arguments_of
from toolrail.chat.turn import Finished, Started, TurnEvent, Usage

# The settings that a response repeats from its request, with their defaults.
REPEATED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
# Codex sends a request again unless its code says that the failure will last.
FAILURE_CODES = {400: "invalid_prompt", 422: "invalid_prompt", 429: "rate_limit_exceeded"}
ID_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
}
ITEM_TYPES = {"reasoning": "reasoning", "search": "tool_search_call", "found": "tool_search_output"}
# For each type of item that streams: its events' name, and the field that holds its whole text.
TEXT_EVENTS = {
    "reasoning": ("reasoning_text", "text"),
    "message": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


class ResponsesWriter:
    def __init__(
        self, body: Json, reading: Reading, model: str, keep: Callable[[Json], None]
    ) -> None:
        """`keep` gets the finished response before the client does."""
        self._keep = keep
        self._reading = reading
        self._key = secrets.token_hex(12)
        self._head: Json = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            **_settings(body),
        }
        self._stream = BlockStream()
        self._sequence = itertools.count()

    def whole(self, turns: Sequence[Finished]) -> Json:
        return self._finished(turns[0], blocks_of(turns[0]))

    def frames(self, index: int, event: TurnEvent) -> Iterator[str]:
        if isinstance(event, Started):
            yield self._event("created", response=self._response("in_progress"))
            yield self._event("in_progress", response=self._response("in_progress"))
        cut = isinstance(event, Finished) and event.reason == "length"
        for change, block in self._stream.feed(event):
            if change == "open":
                yield from self._open(block)
            elif change == "grow":
                yield from self._text_event(block, "delta")
            else:
                yield from self._close(block, "incomplete" if cut else "completed")

    def keep_alive(self) -> str:
        return self._event("in_progress", response=self._response("in_progress"))

    def last_frames(self, turns: Sequence[Finished]) -> Iterator[str]:
        response = self._finished(turns[0], self._stream.closed)
        yield self._event(response["status"], response=response)

    def error_frames(self, error: RequestError) -> Iterator[str]:
        # The SDKs raise on the first event's `error` key, and Codex reads only the second event.
        body = openai_error(error)
        flat = {"code": error.code, "message": error.message, "param": error.param}
        yield self._frame("error", {**flat, **body})
        code = FAILURE_CODES.get(error.status, "server_error")
        code = error.code if error.code == "context_length_exceeded" else code
        failure = {"code": code, "message": error.message}
        yield self._event("failed", response={**self._response("failed"), "error": failure})

    def _open(self, block: Block) -> Iterator[str]:
        item = self._item(block, "in_progress")
        yield self._event("output_item.added", output_index=block.index, item=item)
        if block.is_said:
            yield self._event("content_part.added", **self._place(block), part=_part(block))
        yield from self._summary_event(block, "part.added", part=_summary(block))

    def _close(self, block: Block, status: str) -> Iterator[str]:
        yield from self._text_event(block, "done")
        if block.is_said:
            yield self._event("content_part.done", **self._place(block), part=_part(block))
        yield from self._summary_event(block, "part.done", part=_summary(block))
        item = self._item(block, status)
        yield self._event("output_item.done", output_index=block.index, item=item)

    def _text_event(self, block: Block, stage: str) -> Iterator[str]:
        kind = "refusal" if block.kind == "refusal" else self._type(block)
        if kind not in TEXT_EVENTS:
            return
        name, field = TEXT_EVENTS[kind]
        fields: Json = {"delta": block.pieces[-1]} if stage == "delta" else {field: block.text}
        if kind == "message":
            fields["logprobs"] = []
        elif kind == "function_call" and stage == "done":
            fields["name"] = self._address(block).name
        yield self._event(f"{name}.{stage}", **self._place(block), **fields)
        yield from self._summary_event(block, f"text.{stage}", **fields)

    def _summary_event(self, block: Block, name: str, /, **fields: object) -> Iterator[str]:
        """Many clients read only the summary of reasoning, so it is the whole text once more."""
        if block.kind == "reasoning":
            place = {"item_id": self._item_id(block), "output_index": block.index}
            yield self._event(f"reasoning_summary_{name}", **place, summary_index=0, **fields)

    def _place(self, block: Block) -> Json:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return place if block.kind == "call" else {**place, "content_index": 0}

    def _event(self, name: str, /, **fields: object) -> str:
        return self._frame(f"response.{name}", fields)

    def _frame(self, kind: str, fields: Json) -> str:
        return frame({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)

    def _response(self, status: str) -> Json:
        empty = {"error": None, "incomplete_details": None, "usage": None}
        return {**self._head, "status": status, "output": [], **empty}

    def _finished(self, turn: Finished, blocks: Sequence[Block]) -> Json:
        cut = turn.reason == "length"
        output = [self._item(block, "completed") for block in blocks]
        if cut and blocks and blocks[-1].is_said:
            output[-1]["status"] = "incomplete"
        report = replace(turn.report, notes=self._reading.notes + turn.report.notes)
        response = {
            **self._response("incomplete" if cut else "completed"),
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": output,
            "usage": _usage(turn.usage),
            **report_json(report, self._reading.ignored),
        }
        self._keep(response)
        return response

    def _item(self, block: Block, status: str) -> Json:
        kind = self._type(block)
        item: Json = {"id": self._item_id(block), "type": kind, "status": status}
        if block.kind in ("search", "found"):
            return item | self._search_fields(block)
        if block.is_said:
            summary = [] if status == "in_progress" else [_summary(block)]
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": summary}
            return item | own | {"content": [] if status == "in_progress" else [_part(block)]}
        item["call_id"] = block.opening.id
        if (address := self._address(block)).is_search:
            return item | {"execution": "client", "arguments": arguments_of(block.call)}
        namespace = {"namespace": address.namespace} if address.namespace else {}
        return item | {"name": address.name, **namespace, TEXT_EVENTS[kind][1]: block.text}

    def _search_fields(self, block: Block) -> Json:
        search = block.search
        fields: Json = {"call_id": search.id, "execution": "server"}
        if block.kind == "search":
            return fields | {"arguments": search.arguments}
        failure = {"status": "incomplete"} if search.error else {}
        return fields | failure | {"tools": definitions_of(search.found, self._head["tools"])}

    def _item_id(self, block: Block) -> str:
        return f"{ID_PREFIXES[self._type(block)]}_{self._key}{block.index:04x}"

    def _type(self, block: Block) -> str:
        if block.kind != "call":
            return ITEM_TYPES.get(block.kind, "message")
        if self._address(block).is_search:
            return "tool_search_call"
        return "custom_tool_call" if block.opening.custom else "function_call"

    def _address(self, block: Block) -> Address:
        return self._reading.addresses.get(block.opening.name) or Address(block.opening.name)


def _part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _summary(block: Block) -> Json:
    return {"type": "summary_text", "text": block.text}


def _settings(body: Json) -> Json:
    given = {name: body[name] for name in REPEATED if body.get(name) is not None}
    return REPEATED | given


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
