"""Events on their way from a request's turns to its one writer."""

from __future__ import annotations

import asyncio
import time
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_EVENTS = 64
WRITES_A_SECOND = 1000
"""For all streams together. A write costs as much as several tokens, so beyond this they bunch."""
MAX_GAP_SECONDS = 0.05


class Outbox(Generic[T]):
    def __init__(self) -> None:
        self._events: list[T] = []
        self._is_due, self._has_room = asyncio.Event(), asyncio.Event()
        self._gap_ends = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def put(self, event: T, *, is_urgent: bool) -> None:
        while len(self._events) >= MAX_EVENTS:
            self._is_due.set()
            self._has_room.clear()
            await self._has_room.wait()
        self._events.append(event)
        if is_urgent:
            self._is_due.set()
        elif len(self._events) == 1:
            if (wait := self._gap_ends - time.monotonic()) <= 0:
                self._is_due.set()
            else:
                self._timer = asyncio.get_running_loop().call_later(wait, self._is_due.set)

    async def take(self, patience: float, streams: int) -> list[T]:
        """All that has piled up, or nothing if none came within `patience` seconds."""
        timer = asyncio.get_running_loop().call_later(patience, self._is_due.set)
        try:
            await self._is_due.wait()
        finally:
            timer.cancel()
            if self._timer:
                self._timer.cancel()
        self._is_due.clear()
        self._has_room.set()
        events, self._events = self._events, []
        self._gap_ends = time.monotonic() + min(streams / WRITES_A_SECOND, MAX_GAP_SECONDS)
        return events
