"""What every route shares: the generator, the limits, and the books kept on requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request

from toolrail.apis.recordings import Recorder
from toolrail.chat.errors import RequestError
from toolrail.chat.options import OnConflict
from toolrail.chat.request import TurnRequest
from toolrail.generation.interface import Generator
from toolrail.server.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Settings:
    api_keys: Sequence[str] = field(default=(), repr=False)
    max_body_bytes: int = 16 * 2**20
    max_tools: int = 1024
    max_queue: int = 256
    record: Path | None = None
    on_conflict: OnConflict = "tell"

    def check(self) -> None:
        """Raise now what would otherwise go wrong once the model has loaded."""
        if not all(key.strip() for key in self.api_keys):
            raise ValueError("an API key can't be empty")
        if self.record:
            Recorder(self.record).close()


class Service:
    def __init__(self, generator: Generator, settings: Settings) -> None:
        self.generator = generator
        self.settings = settings
        self.metrics = Metrics()
        self.recorder = Recorder(settings.record) if settings.record else None
        self._turns_in_progress = 0

    @contextmanager
    def admit(self, requests: Sequence[TurnRequest]) -> Iterator[None]:
        """Hold a place in the queue for each turn, or refuse at once."""
        limits = self.settings
        if (tools := len(requests[0].conversation.offered_tools())) > limits.max_tools:
            message = f"The request has {tools} tools; the limit is {limits.max_tools}."
            raise RequestError(message, param="tools", code="too_many_tools", status=413)
        if len(requests) > limits.max_queue:
            raise RequestError(f"n can be at most {limits.max_queue} on this server.", param="n")
        if self._turns_in_progress + len(requests) > limits.max_queue:
            message = f"The server is at its limit of {limits.max_queue} turns. Try again shortly."
            raise RequestError(message, code="queue_full", status=429)
        self._count(len(requests))
        try:
            yield
        finally:
            self._count(-len(requests))

    def _count(self, turns: int) -> None:
        self._turns_in_progress += turns
        self.metrics.turns_in_progress.set(self._turns_in_progress)

    async def close(self) -> None:
        await self.generator.close()
        if self.recorder:
            self.recorder.close()


def service_of(http: Request) -> Service:
    service: Service = http.app.state.service
    return service
