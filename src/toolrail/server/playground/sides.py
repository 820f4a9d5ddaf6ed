"""The two sides of the page. Each runs a turn in its own way, and writes what happened in it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import asdict, replace

from toolrail.apis.chat_response import message_json
from toolrail.apis.wire import Json, frame, openai_error
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Content, Finished, Reasoning, TurnEvent
from toolrail.errors import SchemaError
from toolrail.generation.interface import Generator
from toolrail.generation.local import LocalGenerator
from toolrail.pacing import off_loop
from toolrail.server.playground.attempts import WatchedGenerator
from toolrail.turn.findings import review
from toolrail.turn.loop import run_turn


class Side(ABC):
    """A `Writer`, whose frames hold `text`, `reasoning`, and last the `turn` or an `error`."""

    def __init__(self, generator: Generator) -> None:
        self._watched = WatchedGenerator(generator)
        self._started = time.perf_counter()

    @abstractmethod
    def run(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]: ...

    @abstractmethod
    def _outcome(self, turn: Finished) -> Json: ...

    def whole(self, turns: Sequence[Finished]) -> Json:
        (turn,), attempts = turns, [attempt for _, attempt in self._watched.attempts]
        return {
            **self._outcome(turn),
            "text": turn.message.text,
            "reasoning": turn.message.reasoning,
            "reason": turn.reason,
            "usage": asdict(turn.usage),
            "attempts": self._watched.as_json(),
            "seconds": {
                "total": round(time.perf_counter() - self._started, 4),
                "compile": round(sum(attempt.compile_seconds for attempt in attempts), 4),
                "masks": round(sum(attempt.mask_seconds for attempt in attempts), 4),
            },
        }

    def frames(self, index: int, event: TurnEvent) -> Iterator[str]:
        if isinstance(event, Content | Reasoning):
            yield frame({"text" if isinstance(event, Content) else "reasoning": event.text})

    def keep_alive(self) -> str:
        return frame({})

    def last_frames(self, turns: Sequence[Finished]) -> Iterator[str]:
        yield frame({"turn": self.whole(turns)})

    def error_frames(self, error: RequestError) -> Iterator[str]:
        yield frame({**openai_error(error), "attempts": self._watched.as_json()})


class Delivered(Side):
    def run(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        return run_turn(self._watched, request)

    def _outcome(self, turn: Finished) -> Json:
        return {
            "message": message_json(turn.message),
            "conflicts": [asdict(conflict) for conflict in turn.report.conflicts],
        }


class Unconstrained(Side):
    """One attempt with no masks, no repairs and no retries. Its calls are only described."""

    def __init__(self, generator: Generator) -> None:
        if isinstance(generator, LocalGenerator):
            planner = replace(generator.planner, strict_level="off")
            generator = LocalGenerator(generator.model, planner, generator.runtime)
        super().__init__(generator)
        self._faults: list[str] = []

    async def run(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        async with aclosing(self._watched.generate(request)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    self._faults = await off_loop(_faults_in, event, request)
                yield event

    def _outcome(self, turn: Finished) -> Json:
        wrote = [{"name": call.name, "arguments": call.arguments} for call in turn.message.calls]
        return {"wrote": wrote, "faults": self._faults}


def _faults_in(turn: Finished, request: TurnRequest) -> list[str]:
    unchecked: dict[str | None, int] = dict.fromkeys((call.id for call in turn.message.calls), 0)
    try:
        found = review(replace(turn, unchecked=unchecked), request)
    except SchemaError as error:
        return [f"its schema is broken, so no call can be checked ({error})"]
    return [str(problem) for problem in (*found.repaired, *found.problems)]
