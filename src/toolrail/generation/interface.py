"""What the turn loop needs from a source of attempts, be it a local model or an upstream server."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Protocol

from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import TurnEvent


class Generator(Protocol):
    @property
    def model(self) -> str: ...

    @property
    def max_retries(self) -> int:
        """The most attempts that may follow a turn's first."""
        ...

    def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        """One attempt, from `Started` to `Finished`, or a `RequestError`. Closing it stops it.

        Events show only what is valid as far as it goes. The rest is in `Finished` alone.
        """
        ...

    async def count_tokens(self, request: TurnRequest) -> int:
        """The length of the request's prompt."""
        ...

    async def close(self) -> None: ...
