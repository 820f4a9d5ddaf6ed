"""Sending a response to a client that may stop reading."""

from __future__ import annotations

import asyncio

from starlette.types import Message, Send

from toolrail.chat.errors import RequestError

CLIENT_GONE = 499
PIECE_BYTES = 2**16
"""The HTTP server buffers whatever it is given, and waits only before taking more."""


class ClientStalled(RequestError):
    def __init__(self) -> None:
        super().__init__("The client stopped reading.", code="client_timeout", status=CLIENT_GONE)


class Sender:
    """An ASGI `send` that adds the request's id, and raises `ClientStalled` after `seconds`."""

    def __init__(self, send: Send, request_id: str, seconds: float) -> None:
        self._send = send
        # OpenAI's SDK reads the first, and Anthropic's the second.
        self._id_headers = [
            (name, request_id.encode()) for name in (b"x-request-id", b"request-id")
        ]
        self._seconds = seconds
        self._stalled = False
        self.status: int | None = None

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message = {**message, "headers": [*message["headers"], *self._id_headers]}
        if len(body := message.get("body", b"")) <= PIECE_BYTES:
            await self._send_in_time(message)
            return
        for start in range(0, len(body), PIECE_BYTES):
            end = start + PIECE_BYTES
            more = end < len(body) or message.get("more_body", False)
            await self._send_in_time({**message, "body": body[start:end], "more_body": more})

    async def _send_in_time(self, message: Message) -> None:
        if not self._stalled:
            try:
                async with asyncio.timeout(self._seconds):
                    return await self._send(message)
            except TimeoutError:
                self._stalled = True
        raise ClientStalled
