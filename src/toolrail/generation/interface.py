"""What the server needs from a source of turns, be it a local model or an upstream server."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Protocol

from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import TurnEvent


class Generator(Protocol):
    @property
    def model(self) -> str: ...

    def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        """Yield `Started` to `Finished`, or raise `RequestError`. Closing it stops the work."""
        ...

    async def count_tokens(self, request: TurnRequest) -> int:
        """The length of the request's prompt."""
        ...

    async def close(self) -> None: ...
