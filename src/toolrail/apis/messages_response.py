"""A turn, written as a Messages response or stream."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolrail.apis.blocks import Block, BlockStream, blocks_of
from toolrail.apis.messages_request import Reading
from toolrail.apis.messages_tools import SEARCH_ID_PREFIX
from toolrail.apis.wire import Json, anthropic_error, frame, report_json
from toolrail.chat.conversation import Search
from toolrail.chat.errors import RequestError
from toolrail.chat.history import arguments_of
from toolrail.chat.turn import Finished, Started, TurnEvent, Usage

# Clients send a thinking block back only if it is signed. Nothing checks this signature.
SIGNATURE = "toolrail"
STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "refusal": "refusal",
}
DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "refusal": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
    "search": ("input_json_delta", "partial_json"),
}


class MessagesWriter:
    def __init__(self, reading: Reading, model: str) -> None:
        self._reading = reading
        self._head = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
        }
        self._stream = BlockStream()

    def whole(self, turns: Sequence[Finished]) -> Json:
        (turn,) = turns
        return {
            **self._head,
            "content": [self._block(block) for block in blocks_of(turn)],
            **_ending(turn),
            "usage": _usage(turn.usage),
            **self._report(turn),
        }

    def frames(self, index: int, event: TurnEvent) -> Iterator[str]:
        if isinstance(event, Started):
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
            usage = _usage(Usage(event.prompt_tokens))
            yield _event("message_start", message={**self._head, **empty, "usage": usage})
        for change, block in self._stream.feed(event):
            if change == "open":
                yield _event(
                    "content_block_start", index=block.index, content_block=self._block(block)
                )
            elif change == "grow":
                kind, field = DELTAS[block.kind]
                yield _delta(block, {"type": kind, field: block.pieces[-1]})
            else:
                if block.kind == "reasoning":
                    yield _delta(block, {"type": "signature_delta", "signature": SIGNATURE})
                yield _event("content_block_stop", index=block.index)

    def keep_alive(self) -> str:
        return _event("ping")

    def last_frames(self, turns: Sequence[Finished]) -> Iterator[str]:
        (turn,) = turns
        usage = _usage(turn.usage)
        yield _event("message_delta", delta=_ending(turn), usage=usage, **self._report(turn))
        yield _event("message_stop")

    def error_frames(self, error: RequestError) -> Iterator[str]:
        yield frame(anthropic_error(error), "error")

    def _block(self, block: Block) -> Json:
        search, deferral = block.search, self._reading.turn.deferral
        id = SEARCH_ID_PREFIX + search.id
        if block.kind == "search" and deferral:
            given = search.arguments if block.pieces else {}
            return {
                "type": "server_tool_use",
                "id": id,
                "name": deferral.search_name,
                "input": given,
            }
        if block.kind == "found":
            return {"type": "tool_search_tool_result", "tool_use_id": id, "content": _found(search)}
        return _block(block)

    def _report(self, turn: Finished) -> Json:
        report = replace(turn.report, notes=self._reading.notes + turn.report.notes)
        return report_json(report, self._reading.ignored)


def _event(kind: str, **fields: object) -> str:
    return frame({"type": kind, **fields}, kind)


def _delta(block: Block, delta: Json) -> str:
    return _event("content_block_delta", index=block.index, delta=delta)


def _block(block: Block) -> Json:
    if block.kind in ("text", "refusal"):
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        signature = SIGNATURE if block.pieces else ""
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    call = block.call
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}


def _found(search: Search) -> Json:
    if search.error:
        return {"type": "tool_search_tool_result_error", "error_code": search.error}
    references = [{"type": "tool_reference", "tool_name": name} for name in search.found]
    return {"type": "tool_search_tool_search_result", "tool_references": references}


def _ending(turn: Finished) -> Json:
    if turn.reason == "stop" and turn.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": turn.stop_string}
    return {"stop_reason": STOP_REASONS[turn.reason], "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    """Unlike OpenAI's count of input tokens, Anthropic's leaves out the cached ones."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
