"""Blocking work for a server's request: off the event loop, in fair turns, and cancellable.

Python runs one thread at a time, so a hundred slow schemas on a hundred threads would leave the
event loop a hundredth of the time. Loops that can run long therefore call `pace`. Quick work never
waits there. Slow work goes on one at a time, and stops once nobody waits for its result.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

QUICK_SECONDS = 0.005
"""Of processor time, before work has to take turns."""
TURN_SECONDS = 0.005
HEAVY_SECONDS = 0.04
"""Beyond this a request rests for as long as it works, while any lighter one is open."""
LONG_SECONDS = 1.0
"""Beyond this a tenant's requests finish in order, or they would all hold their memory at once."""
THREADS_A_REQUEST = 2
MAX_THREADS = 4096  # Work that waits for its turn holds one, so they must never run out.


@dataclass(eq=False, slots=True)
class Caller:
    """The request on whose behalf work is done."""

    tenant: str = ""
    arrival: float = field(default_factory=time.monotonic)
    slow_seconds: float = 0.0
    threads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(THREADS_A_REQUEST))
    shared: dict[object, Any] = field(default_factory=dict)
    """What its turns have in common, by who made it."""

    @property
    def is_heavy(self) -> bool:
        return self.slow_seconds > HEAVY_SECONDS

    @property
    def must_rest(self) -> bool:
        return self.is_heavy and not all(each.is_heavy for each in _open_callers.copy())


current_caller = contextvars.ContextVar[Caller | None]("caller", default=None)
_open_callers: set[Caller] = set()


@contextmanager
def calling(tenant: str) -> Iterator[Caller]:
    """What is started inside is one request's work."""
    token = current_caller.set(caller := Caller(tenant))
    _open_callers.add(caller)
    try:
        yield caller
    finally:
        _open_callers.remove(caller)
        current_caller.reset(token)
        caller.shared.clear()


class Abandoned(BaseException):
    """Ends work whose result nobody waits for. No handler of errors may take it for a fault."""


class _Work:
    def __init__(self) -> None:
        self.caller = current_caller.get() or Caller()
        self.abandoned = False
        self.may_go = threading.Event()
        self.next_check = self._allowed_until = 0.0
        self._is_quick = True

    def run(self, function: Callable[..., T], *args: Any) -> T:
        _current_work.set(self)
        self._allowed_until = time.thread_time() + QUICK_SECONDS
        return function(*args)

    def check(self) -> None:
        seconds = self._allowed_until - time.thread_time()
        if seconds <= 0 or not self._is_quick:
            self._wait_for_turn(overrun=max(0.0, -seconds))
            seconds = TURN_SECONDS
        if self.abandoned:
            raise Abandoned
        self.next_check = time.monotonic() + seconds

    def _wait_for_turn(self, overrun: float) -> None:
        """A call into C can't be paused, so a long one is paid for afterwards."""
        self._is_quick = False
        self.caller.slow_seconds += overrun
        if self.caller.must_rest:
            time.sleep(overrun)
        _turns.wait(self)
        self._allowed_until = time.thread_time() + TURN_SECONDS


class _Turns:
    """Tenants take turns, and within one the request that has had least goes first.

    A turn lapses and is never handed back, so work that blocks can't hold up the rest.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: set[_Work] = set()
        self._last_turn: dict[str, int] = {}
        self._count = itertools.count(1)
        self._giver = ThreadPoolExecutor(1, thread_name_prefix="toolrail-turns")

    def wait(self, work: _Work) -> None:
        with self._lock:
            if work.abandoned:
                return
            work.may_go.clear()
            self._waiting.add(work)
        self._giver.submit(self._give)
        work.may_go.wait()

    def abandon(self, work: _Work) -> None:
        with self._lock:
            work.abandoned = True
            self._waiting.discard(work)
            work.may_go.set()

    def _give(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            self._waiting.remove(work := min(self._waiting, key=self._rank))
            self._last_turn[work.caller.tenant] = next(self._count)
            work.caller.slow_seconds += TURN_SECONDS
            work.may_go.set()
        time.sleep(TURN_SECONDS)
        if work.caller.must_rest:
            time.sleep(TURN_SECONDS)

    def _rank(self, work: _Work) -> tuple[int, float, float]:
        caller = work.caller
        had = min(caller.slow_seconds, LONG_SECONDS)
        return self._last_turn.get(caller.tenant, 0), had, caller.arrival


_current_work = contextvars.ContextVar[_Work | None]("work", default=None)
_threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="toolrail-work")
_turns = _Turns()


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run a blocking function on a thread. Cancelling this stops it at its next `pace`."""
    work, context = _Work(), contextvars.copy_context()
    try:
        async with work.caller.threads:
            running = _threads.submit(lambda: context.run(work.run, function, *args))
            return await asyncio.wrap_future(running)
    finally:
        _turns.abandon(work)


async def off_loop_unless(is_quick: bool, function: Callable[..., T], *args: Any) -> T:
    """The trip to a thread and back costs as much as ten tokens, so what is quick stays here."""
    return function(*args) if is_quick else await off_loop(function, *args)


def pace() -> None:
    """Under `off_loop`, wait if it is another's turn. Elsewhere it does nothing."""
    if (work := _current_work.get()) and time.monotonic() >= work.next_check:
        work.check()
