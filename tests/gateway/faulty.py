"""An upstream that follows a script of faults, and a gateway before it."""

import asyncio
import json
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}


@dataclass
class Say:
    """A reply. `calls` are pairs of a name and the arguments, as text or as a value."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    break_at: int | None = None
    """The number of chunks after which a stream ends, or of characters after which a body does."""
    before_calls: object = None
    """An async function, awaited between a stream's text and its calls."""

    def __call__(self, body):
        calls = [
            {"name": name, "arguments": value if isinstance(value, str) else json.dumps(value)}
            for name, value in self.calls
        ]
        finish = self.finish or ("tool_calls" if calls else "stop")
        if body.get("stream"):
            return StreamingResponse(self._stream(calls, finish), media_type="text/event-stream")
        made = [{"id": "same", "type": "function", "function": call} for call in calls]
        choice = {"message": {"content": self.text, "tool_calls": made}, "finish_reason": finish}
        whole = json.dumps({"choices": [choice], "usage": USAGE})
        return Response(whole[: self.break_at], media_type="application/json")

    async def _stream(self, calls, finish):
        deltas = [{"content": piece} for piece in pieces(self.text)]
        text_ends = len(deltas)
        for index, call in enumerate(calls):
            opening = {"index": index, "id": f"id{index}", "function": {"name": call["name"]}}
            rest = [
                {"index": index, "function": {"arguments": p}} for p in pieces(call["arguments"])
            ]
            deltas += [{"tool_calls": [piece]} for piece in (opening, *rest)]
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{"delta": {}, "finish_reason": finish}]}, {"usage": USAGE}]
        for position, chunk in enumerate(chunks[: self.break_at]):
            if position == text_ends and self.before_calls:
                await self.before_calls()
            yield f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n"
        if self.break_at is None:
            yield "data: [DONE]\n\n"


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def refuse(status, message="No.", code=None, wait="0"):
    error = {"error": {"message": message, "code": code}}
    return lambda body: JSONResponse(error, status, {"retry-after": wait})


def raw_stream(*data):
    text = "".join(f"data: {d if isinstance(d, str) else json.dumps(d)}\n\n" for d in data)
    return lambda body: Response(text, media_type="text/event-stream")


def stall(body):
    async def comments():
        while True:
            yield ": still here\n\n"
            await asyncio.sleep(0.02)

    return StreamingResponse(comments(), media_type="text/event-stream")


class FaultyUpstream:
    """Answers each request with the next of `replies`, whose last repeats."""

    def __init__(self):
        self.follow(Say("Hi."))
        self.app = Starlette(
            routes=[
                Route("/v1/chat/completions", self._complete, methods=["POST"]),
                Route("/v1/models", lambda http: JSONResponse({"data": [{"id": "faulty"}]})),
            ]
        )

    def follow(self, *replies):
        self._replies = list(replies)
        self.bodies = []
        self.headers = []

    async def _complete(self, http):
        self.bodies.append(await http.json())
        self.headers.append(http.headers)
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        return reply(self.bodies[-1])
