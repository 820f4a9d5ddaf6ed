"""One request and its reply over HTTP. Callers set time limits, and meet httpx's own errors."""

from __future__ import annotations

import codecs
import json
import random
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from httpx_sse import EventSource

from toolrail.client.endpoint import Endpoint

FIRST_BACKOFF_SECONDS = 0.5
MAX_REPLY_BYTES = 256 * 2**20
EVENT_STREAM = "text/event-stream"


class StatusError(Exception):
    """The status is no success, or the listing names no model. `body` may quote a key."""

    def __init__(self, response: httpx.Response, body: str) -> None:
        self.status, self.body = response.status_code, body.strip()
        super().__init__(f"HTTP {self.status}: {self.body}")
        self.transient = self.status >= 500 or self.status in (408, 409, 429)
        seconds = response.headers.get("retry-after", "")
        self.retry_after = float(seconds) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", seconds) else None


class ReplyTooLarge(Exception):
    pass


class Transport:
    def __init__(self, endpoint: Endpoint, *, connect_seconds: float, bad_utf8: str) -> None:
        """`bad_utf8` is a codec's error handler, such as "strict" or "replace"."""
        self._url = endpoint.route("chat/completions")
        self._bad_utf8 = bad_utf8
        self._client = httpx.AsyncClient(
            headers={"content-type": "application/json", **endpoint.headers},
            timeout=httpx.Timeout(None, connect=connect_seconds),
            limits=httpx.Limits(max_connections=None),  # Callers bound them.
        )

    @asynccontextmanager
    async def post(
        self, body: bytes, headers: dict[str, str] | None = None
    ) -> AsyncIterator[tuple[bool, AsyncIterator[str]]]:
        """Whether the reply is a stream of events, and its text as it comes. Leaving hangs up."""
        async with self._client.stream(
            "POST", self._url, content=body, headers=headers
        ) as response:
            if not response.is_success:
                raise StatusError(response, await read_all(_text(response, "replace")))
            is_stream = EVENT_STREAM in response.headers.get("content-type", "")
            yield is_stream, _text(response, self._bad_utf8)

    async def aclose(self) -> None:
        await self._client.aclose()


async def read_all(text: AsyncIterator[str]) -> str:
    return "".join([piece async for piece in text])


async def read_events(text: AsyncIterator[str]) -> AsyncIterator[str]:
    """The data of each server-sent event."""

    async def ended() -> AsyncIterator[bytes]:
        held: list[str] = []  # The decoder would scan an unfinished line anew with each piece.
        async for piece in text:
            held.append(piece)
            if "\n" in piece or "\r" in piece:
                yield "".join(held).encode()
                held.clear()
        yield "".join(held).encode() + b"\n\n"  # Some servers leave the last event open.

    response = httpx.Response(200, headers={"content-type": EVENT_STREAM}, content=ended())
    async for event in EventSource(response).aiter_sse():
        if data := event.data.strip():
            yield data


def first_model(endpoint: Endpoint, timeout: float) -> str:
    url, deadline, body = endpoint.route("models"), time.monotonic() + timeout, bytearray()
    with httpx.stream("GET", url, headers=endpoint.headers, timeout=timeout) as response:
        for data in response.iter_bytes():
            body += data
            if len(body) > MAX_REPLY_BYTES or time.monotonic() > deadline:
                raise httpx.ReadError("the list of models doesn't end")
    if not response.is_success:
        raise StatusError(response, body.decode(errors="replace"))
    try:
        return str(json.loads(body)["data"][0]["id"])
    except (ValueError, LookupError, TypeError):
        raise StatusError(response, "none is listed") from None


def backoff(retries: int, longest: float) -> float:
    """Seconds to wait before another attempt, when `retries` have been made."""
    return min(
        FIRST_BACKOFF_SECONDS * 2.0 ** min(retries, 16) * random.uniform(0.75, 1.25), longest
    )


async def _text(response: httpx.Response, bad_utf8: str) -> AsyncIterator[str]:
    decoder, size = codecs.getincrementaldecoder("utf-8-sig")(bad_utf8), 0
    async for data in response.aiter_bytes():
        if (size := size + len(data)) > MAX_REPLY_BYTES:
            raise ReplyTooLarge(f"reply is over {MAX_REPLY_BYTES} bytes")
        yield decoder.decode(data)
    yield decoder.decode(b"", final=True)
