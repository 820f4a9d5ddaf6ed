"""The one loop: make an attempt, review it, and deliver it or go again."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.errors import RequestError
from toolrail.chat.request import Attempt, TurnRequest
from toolrail.chat.turn import Finished, TurnEvent, Usage
from toolrail.generation.interface import Generator
from toolrail.turn.relay import Relay
from toolrail.turn.review import review


async def run_turn(generator: Generator, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
    """The events of a turn that passed the review. Closing this stops the work."""
    live = request.streamed
    relay, spent = Relay(text=live, calls=live, reasoning=live), Usage()
    for retries in range(generator.max_retries + 1):
        async with aclosing(generator.generate(request)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    turn = event
                else:
                    for passed in relay.feed(event):
                        yield passed
        is_vouched_for = not (turn.unchecked or turn.fault)
        problems = [] if is_vouched_for else await asyncio.to_thread(review, turn, request)
        if not problems and not (excess := _excess_pressure(turn, request)):
            report = replace(turn.report, retries=turn.report.retries + retries)
            for event in relay.settle(replace(turn, report=report, usage=turn.usage + spent)):
                yield event
            return
        if not problems and request.options.on_pressure != "retry":
            break
        relay.discard(turn.message.text)
        spent += Usage() if turn.steps else turn.usage
        starts = (turn.unchecked.get(p.call.id if p.call else None, 0) for p in problems)
        kept = turn.steps[: min(starts, default=0)]
        request = replace(request, attempt=Attempt(kept, redraws=retries + 1))
    if not problems:
        raise RequestError(excess, code="pressure_exceeded", status=422)
    tool = f"{problems[0].call.name}: " if problems[0].call else ""
    message = f"The model wrote no valid turn in {retries + 1} attempts. {tool}{problems[0]}."
    raise RequestError(message, code="regeneration_exhausted", status=422)


def _excess_pressure(turn: Finished, request: TurnRequest) -> str:
    limit = request.options.max_pressure
    for pressure in turn.report.pressure.values():
        if limit is not None and pressure.argument_removed > limit:
            return f"Masks removed over max_pressure at the argument {pressure.argument!r}."
    return ""
