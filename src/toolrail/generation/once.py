"""Work that a request's choices and attempts have in common, done once for them all."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from toolrail.chat.request import Attempt, TurnRequest
from toolrail.pacing import current_caller, off_loop_unless

T = TypeVar("T")

KEPT = 4
"""For each request: its own prompt, and the latest in which the model is told of a conflict."""


@dataclass(slots=True)
class _Shared(Generic[T]):
    request: TurnRequest
    task: asyncio.Task[T]
    waiters: int = 0


class OncePerRequest(Generic[T]):
    """`prepare` blocks. It is given the request without its seed and its attempt."""

    def __init__(
        self,
        prepare: Callable[[TurnRequest], T],
        is_quick: Callable[[TurnRequest], bool] = lambda request: False,
    ) -> None:
        self._prepare, self._is_quick = prepare, is_quick

    async def __call__(self, request: TurnRequest) -> T:
        sampling = {name: value for name, value in request.sampling.items() if name != "seed"}
        request = replace(request, sampling=sampling, attempt=Attempt())
        if (caller := current_caller.get()) is None:
            return await self._prepared(request)
        kept: deque[_Shared[T]] = caller.shared.setdefault(self, deque(maxlen=KEPT))
        shared = next((each for each in kept if each.request == request), None)
        if shared is None or shared.task.cancelling():
            shared = _Shared(request, asyncio.create_task(self._prepared(request)))
            kept.appendleft(shared)
        shared.waiters += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiters -= 1
            if not shared.waiters:
                shared.task.cancel()

    async def _prepared(self, request: TurnRequest) -> T:
        return await off_loop_unless(self._is_quick(request), self._prepare, request)
