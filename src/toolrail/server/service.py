"""What every route shares: the generator, the limits, and the books kept on requests."""

from __future__ import annotations

import asyncio
import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request

from toolrail.apis.recordings import Recorder
from toolrail.chat.errors import RequestError
from toolrail.chat.options import OnConflict
from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import Rule
from toolrail.generation.interface import Generator
from toolrail.pacing import Caller, calling, current_caller
from toolrail.server.memory import release_memory
from toolrail.server.metrics import EngineMetrics, Metrics
from toolrail.server.shares import Claim, Shares
from toolrail.server.store import ResponseStore, Shelves

SMALL_BODY_BYTES = 2**20
LAST_WORDS_SECONDS = 5
IDLE_SECONDS = 0.5
ORIGIN = re.compile(r"[\w+.-]+://[^/*\s]+")
HOST = re.compile(r"[\w.-]+")


def tenant_of(key: str) -> str:
    """Digests have one length, so comparing them gives away not even a key's length."""
    return hashlib.sha256(key.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Settings:
    api_keys: Sequence[str] = field(default=(), repr=False)
    max_body_bytes: int = 16 * 2**20
    max_tools: int = 1024
    max_queue: int = 256
    record: Path | None = None
    on_conflict: OnConflict = "tell"
    client_timeout: float = 60
    """Seconds for which a client may neither send its body nor read the response."""
    origins: Sequence[str] = ()
    hosts: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    is_plugin: bool = False
    """Whether requests come through another server, which has its own rules for web pages."""
    defer_tools: int | None = None
    max_deferred_tools: int = 32768
    shelves: Shelves | None = None
    """The stored responses, if this is one worker of several that share them."""

    @property
    def tenants(self) -> set[str]:
        return {tenant_of(key) for key in self.api_keys}

    def check(self) -> None:
        """Raise now what would otherwise go wrong once the model has loaded."""
        if not all(key.strip() for key in self.api_keys):
            raise ValueError("an API key can't be empty")
        for origin in self.origins:
            if not ORIGIN.fullmatch(origin):
                raise ValueError(f"an origin is like https://example.com, with no path: {origin}")
        for host in self.hosts:
            if not HOST.fullmatch(host):
                raise ValueError(f"a host is like example.com, with no scheme or port: {host}")
        if self.record:
            Recorder(self.record).close()


class Service:
    def __init__(self, generator: Generator, settings: Settings) -> None:
        self.generator = generator
        self.settings = settings
        self.metrics = Metrics(is_worker=settings.shelves is not None)
        if not settings.is_plugin:  # There, the engine's server shows them.
            self.metrics.registry.register(EngineMetrics())
        self.responses = ResponseStore(settings.max_body_bytes, settings.shelves or Shelves())
        self.recorder = Recorder(settings.record) if settings.record else None
        self.tenants = settings.tenants
        self._places = Shares(settings.max_queue, 1, self.tenants)
        body_bytes = max(settings.max_queue * SMALL_BODY_BYTES, 16 * settings.max_body_bytes)
        self.body_bytes = Shares(body_bytes, SMALL_BODY_BYTES, self.tenants)
        self.open_requests = 0
        self._is_bloated = False
        self._release: asyncio.TimerHandle | None = None

    @contextmanager
    def working_for(self, tenant: str) -> Iterator[Claim]:
        """What is done inside counts as one request of the tenant. Yields its body's claim."""
        with calling(tenant) as caller, self.body_bytes.claim(tenant) as claim:
            try:
                yield claim
            finally:
                self._is_bloated |= claim.amount > SMALL_BODY_BYTES or caller.is_heavy

    @contextmanager
    def open_request(self) -> Iterator[None]:
        """From a request's arrival until it is recorded."""
        self.open_requests += 1
        if self._release:
            self._release.cancel()
        try:
            yield
        finally:
            self.open_requests -= 1
            if self._is_bloated and not self.open_requests:
                self._release = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._when_idle)

    def _when_idle(self) -> None:
        self._is_bloated = False
        release_memory()

    @contextmanager
    def admit(self, requests: Sequence[TurnRequest]) -> Iterator[int]:
        """Hold places in the queue, or refuse at once. Yields how many turns may run together."""
        limits = self.settings
        self._check_tools(requests[0])
        with self._places.claim((current_caller.get() or Caller()).tenant) as places:
            while places.amount < len(requests) and places.grow(1):
                pass
            if not places.amount:
                message = (
                    f"There is no room among the server's {limits.max_queue} turns. "
                    "Try again shortly."
                )
                raise RequestError(message, code="queue_full", status=429)
            self.metrics.turns_in_progress.inc(places.amount)
            try:
                yield places.amount
            finally:
                self.metrics.turns_in_progress.dec(places.amount)

    def _check_tools(self, request: TurnRequest) -> None:
        offered, deferral = request.conversation.offered_tools(), request.deferred_tools()
        hidden = deferral.names.difference(request.tool_choice.names or ()) if deferral else set()
        for kind, count, limit in (
            ("tools", len(offered.keys() - hidden), self.settings.max_tools),
            ("deferred tools", len(hidden), self.settings.max_deferred_tools),
        ):
            if count > limit:
                message = f"The request has {count} {kind}; the limit is {limit}."
                raise RequestError(message, param="tools", code="too_many_tools", status=413)

    def cache_salt(self, tenant: str, asked: str) -> str:
        """One tenant can't name another's salt, whatever it asks for."""
        return tenant_of(f"{tenant} {asked!a}") if asked or len(self.tenants) > 1 else ""

    async def close(self) -> None:
        # Requests that the shutdown has just cancelled are still to be answered and recorded.
        deadline = time.monotonic() + LAST_WORDS_SECONDS
        while self.open_requests and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.generator.close()
        if self.recorder:
            self.recorder.close()


def service_of(http: Request) -> Service:
    service: Service = http.app.state.service
    return service
