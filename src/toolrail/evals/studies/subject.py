"""The model under study, which decodes with masks and without over one runtime."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.chat.request import Attempt, TurnRequest
from toolrail.chat.turn import Finished
from toolrail.errors import RunError
from toolrail.evals.replies import Call, Reply
from toolrail.evals.runner import Work
from toolrail.files import Json
from toolrail.generation.loading import load_generator
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.interface import Job, Runtime, Sampling
from toolrail.turn.loop import run_turn


class Subject:
    def __init__(self, model: str, planner: Planner, runtime: Runtime) -> None:
        self.planner = planner
        self.runtime = runtime
        self._masked = LocalGenerator(model, planner, runtime)
        self._free = LocalGenerator(model, replace(planner, strict_level="off"), runtime)

    async def answer(self, body: Json, *, masked: bool = True, at_once: bool = False) -> Reply:
        """What `toolrail serve` answers to a chat request, with its constraint or without.

        `at_once` masks from the start, where the server first lets the model write what it means.
        """
        request = replace(turn_request(body), attempt=Attempt(masked=at_once))
        generator = self._masked if masked else self._free
        started = time.perf_counter()
        events = [event async for event in run_turn(generator, request)]
        (turn,) = (event for event in events if isinstance(event, Finished))
        return Reply(
            finish_reason=turn.reason,
            content=turn.message.text,
            calls=tuple(Call(name=c.name, arguments=c.arguments) for c in turn.message.calls),
            cut_call=turn.cut_call is not None,
            tokens=turn.usage.completion_tokens + turn.report.discarded.get("completion_tokens", 0),
            conflicts=turn.report.conflicts,
            seconds=time.perf_counter() - started,
        )

    async def prefill(self, prompt: Sequence[int]) -> None:
        """Put a prompt in the prefix cache, so that no condition pays for it."""
        if self.planner.canvas:  # A diffusion model caches nothing.
            return
        job = Job(prompt, 1, frozenset(), Sampling(temperature=0))
        async with aclosing(self.runtime.generate(job)) as steps:
            async for _ in steps:
                pass

    async def close(self) -> None:
        await self._masked.close()
        await self._free.close()


def turn_request(body: Json) -> TurnRequest:
    return read(ChatRequest, body).turn_requests()[0]


@dataclass(frozen=True, slots=True)
class Model:
    """A subject that is loaded only once there is work for it."""

    name: str
    runtime: str = "transformers"
    format: str | None = None
    engine_args: Sequence[str] = ()

    @property
    def source(self) -> Json:
        flags = list(self.engine_args)
        return {"model": self.name, "runtime": self.runtime, "format": self.format, "flags": flags}

    def load(self) -> Subject:
        try:
            generator = load_generator(
                self.name, runtime=self.runtime, format=self.format, engine_args=self.engine_args
            )
        except ValueError as error:
            raise RunError(f"can't load {self.name}: {error}") from None
        # A study's conditions must draw from the one distribution that it states.
        planner = replace(generator.planner, sampling_defaults={})
        return Subject(self.name, planner, generator.runtime)

    @asynccontextmanager
    async def worker(self, work: Callable[[Subject, Json], Awaitable[Json]]) -> AsyncIterator[Work]:
        subject = self.load()
        try:
            yield partial(work, subject)
        finally:
            await subject.close()
