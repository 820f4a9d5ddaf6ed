"""Attempts from a model whose logits we can mask."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, Report, Started, TurnEvent, Usage
from toolrail.constraint import ChoiceAnswer
from toolrail.constraint.events import CallStart, Content
from toolrail.generation.choices import MAX_OPTIONS, settle_choice
from toolrail.generation.decoding import TurnDecoder
from toolrail.generation.delivery import Delivery
from toolrail.generation.once import OncePerRequest
from toolrail.generation.pending import Piece
from toolrail.generation.plan import Plan, Planner
from toolrail.generation.samplers import sampler_for, with_sampler_budget
from toolrail.pacing import off_loop, off_loop_unless
from toolrail.runtimes.interface import Runtime
from toolrail.sampling import HMM


class LocalGenerator:
    max_retries = 5

    def __init__(
        self, model: str, planner: Planner, runtime: Runtime, hmm: HMM | None = None
    ) -> None:
        self.model = model
        self.planner = planner
        self.runtime = runtime
        self._hmm = hmm
        self._plan = OncePerRequest(self._plan_with_options)

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        plan, options = await self._plan(request)
        plan = replace(plan, sampling=replace(plan.sampling, seed=request.sampling.get("seed")))
        decoder = await off_loop_unless(
            _starts_at_once(request, plan), self._decoder, request, plan
        )
        vocabulary = self.planner.vocabulary
        held = plan.mode.unchecked | ({None} if options else set())
        live, is_held = Delivery(request, plan, vocabulary), False
        yield Started(len(plan.prompt))
        async with aclosing(decoder.pieces()) as pieces:
            async for piece in pieces:
                if not (
                    is_held := is_held or decoder.refused_at is not None or _opens(piece, held)
                ):
                    for event in live.take(piece):
                        yield event
                if live.stop_string:
                    break
        probabilities: dict[str, float] = {}
        is_held |= decoder.refused_at is not None
        if options and decoder.pending.ended and decoder.refused_at is None:
            decoder.pending, probabilities = await settle_choice(
                self.runtime, vocabulary, plan, decoder.pending, options
            )
        whole = Delivery.of(request, plan, vocabulary, decoder.pending) if is_held else live
        for event in [] if is_held else live.finish(decoder.pending):
            yield event
        turn = _finished(plan, decoder, whole, probabilities)
        yield replace(turn, unchecked=whole.starts) if is_held else turn

    async def count_tokens(self, request: TurnRequest) -> int:
        request.conversation.offered_tools()  # Refuses what `generate` would.
        return await off_loop(self.planner.count_tokens, request)

    async def close(self) -> None:
        await asyncio.to_thread(self.runtime.close)

    def _plan_with_options(self, request: TurnRequest) -> tuple[Plan, dict[str, list[int]]]:
        return self.planner.plan(with_sampler_budget(request)), self._options(request)

    def _decoder(self, request: TurnRequest, plan: Plan) -> TurnDecoder:
        sampler = sampler_for(request, plan, self.runtime, self._hmm)
        return TurnDecoder(self.runtime, plan, request.attempt, sampler)

    def _options(self, request: TurnRequest) -> dict[str, list[int]]:
        """The tokens of each option, if the answer is a choice to be scored."""
        answer, encoder = request.answer, self.planner.prompter.encoder
        if self.planner.canvas:  # It draws whole options already, and can't score a given one.
            return {}
        if not isinstance(answer, ChoiceAnswer) or len(answer.options) > MAX_OPTIONS:
            return {}
        return {option: encoder.encode(encoder.shield(option)) for option in answer.options}


def _starts_at_once(request: TurnRequest, plan: Plan) -> bool:
    """With no budget to plan for, no sampler to build and no kept tokens to read again."""
    is_unbudgeted = plan.mode.recipe is not None and plan.mode.recipe.budget is None
    return is_unbudgeted and request.options.sampler == "mask" and not request.attempt.kept


def _opens(piece: Piece, parts: Collection[str | None]) -> bool:
    """Whether the piece starts a call to one of these tools or, under None, the answer."""
    return bool(parts) and any(
        (event.name if isinstance(event, CallStart) else None) in parts
        for event in piece.events
        if isinstance(event, CallStart | Content)
    )


def _finished(
    plan: Plan, decoder: TurnDecoder, delivery: Delivery, probabilities: dict[str, float]
) -> Finished:
    pending, sampler = decoder.pending, decoder.sampler
    return Finished(
        message=delivery.message,
        reason=delivery.reason(pending.ended and len(pending.pieces) <= plan.mode.max_tokens),
        usage=Usage(
            prompt_tokens=len(plan.prompt),
            completion_tokens=len(pending.pieces),
            cached_tokens=decoder.cached_tokens or 0,
            reasoning_tokens=pending.reasoning_tokens,
        ),
        report=Report(
            notes=plan.notes + (sampler.notes if sampler else ()),
            budget_forced=delivery.budget_forced,
            budget_forced_calls=tuple(delivery.budget_forced_calls),
            probabilities=probabilities,
            pressure=delivery.pressure,
            sampler=sampler.report if sampler else {},
        ),
        stop_string=delivery.stop_string,
        logprobs=delivery.logprobs,
        compile_seconds=plan.compile_seconds,
        mask_seconds=decoder.mask_seconds,
        steps=pending.steps,
        refused_at=decoder.refused_at,
        cut_call=delivery.cut_call,
    )
