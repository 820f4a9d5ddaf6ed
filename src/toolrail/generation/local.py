"""Turns from a model whose logits we can mask."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import TypeVar

from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, Report, Started, TurnEvent, Usage
from toolrail.constraint import ChoiceAnswer
from toolrail.generation.choices import MAX_OPTIONS
from toolrail.generation.decoding import Decoder
from toolrail.generation.delivery import Delivery
from toolrail.generation.plan import Plan, Planner
from toolrail.generation.samplers import sampler_for, with_sampler_budget
from toolrail.runtimes.interface import Runtime
from toolrail.sampling import HMM

T = TypeVar("T")

# Far more than there are cores, so that a few slow schemas can't make a quick one wait its turn.
PLANNING_THREADS = 32


class LocalGenerator:
    def __init__(
        self, model: str, planner: Planner, runtime: Runtime, hmm: HMM | None = None
    ) -> None:
        self.model = model
        self._planner = planner
        self._runtime = runtime
        self._hmm = hmm
        self._threads = ThreadPoolExecutor(PLANNING_THREADS, thread_name_prefix="toolrail-plan")

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        plan, decoder = await self._on_thread(self._prepare, request)
        delivery = Delivery(request, plan, self._planner.vocabulary)
        yield Started(len(plan.prompt))
        async with aclosing(decoder.pieces()) as released:
            async for pieces in released:
                for event in delivery.take(pieces):
                    yield event
                if delivery.stop_string:
                    break
        for event in delivery.finish(*decoder.pending.release_rest()):
            yield event
        yield _finished(plan, decoder, delivery)

    async def count_tokens(self, request: TurnRequest) -> int:
        request.conversation.offered_tools()  # Refuses what `generate` would.
        return len((await self._on_thread(self._planner.prompt, request)).tokens)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._runtime.close)

    async def _on_thread(self, work: Callable[[TurnRequest], T], request: TurnRequest) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, request)

    def _prepare(self, request: TurnRequest) -> tuple[Plan, Decoder]:
        plan = self._planner.plan(with_sampler_budget(request))
        sampler = sampler_for(request, plan, self._runtime, self._hmm)
        options = self._options(request)
        return plan, Decoder(self._runtime, self._planner.vocabulary, plan, options, sampler)

    def _options(self, request: TurnRequest) -> dict[str, list[int]]:
        answer, encoder = request.answer, self._planner.prompter.encoder
        if self._planner.canvas:  # It draws whole options already, and can't score a given one.
            return {}
        if not isinstance(answer, ChoiceAnswer) or len(answer.options) > MAX_OPTIONS:
            return {}
        return {option: encoder.encode(encoder.shield(option)) for option in answer.options}


def _finished(plan: Plan, decoder: Decoder, delivery: Delivery) -> Finished:
    pending, sampler = decoder.pending, decoder.sampler
    return Finished(
        message=delivery.message,
        reason=delivery.reason(pending.ended),
        usage=Usage(
            prompt_tokens=len(plan.prompt),
            completion_tokens=len(pending.pieces),
            cached_tokens=decoder.cached_tokens or 0,
            reasoning_tokens=pending.reasoning_tokens,
        ),
        report=Report(
            notes=plan.notes + (sampler.notes if sampler else ()),
            retries=decoder.retries,
            budget_forced=delivery.budget_forced,
            budget_forced_calls=tuple(delivery.budget_forced_calls),
            probabilities=decoder.probabilities,
            pressure=delivery.pressure,
            sampler=sampler.report if sampler else {},
        ),
        stop_string=delivery.stop_string,
        logprobs=tuple(delivery.logprobs),
        compile_seconds=plan.compile_seconds,
        mask_seconds=decoder.mask_seconds,
    )
