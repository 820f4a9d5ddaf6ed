"""Running a plan: one job as a rule, and another after each retry or forced end of reasoning."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.errors import RequestError
from toolrail.generation.choices import settle_choice
from toolrail.generation.pending import PendingTurn, Piece, Unchecked
from toolrail.generation.plan import Plan
from toolrail.generation.pressure import excess
from toolrail.generation.samplers import TurnSampler
from toolrail.runtimes.interface import Job, Runtime, Sampling, Step
from toolrail.vocabulary import Vocabulary

# The least temperature of each retry. It rises, so that even a greedy request can differ.
RETRY_TEMPERATURES = (0.7, 0.9, 1.1, 1.3, 1.5)


class Decoder:
    def __init__(
        self,
        runtime: Runtime,
        vocabulary: Vocabulary,
        plan: Plan,
        options: Mapping[str, Sequence[int]],
        sampler: TurnSampler | None = None,
    ) -> None:
        """`options` are the tokens of each option, if the answer is a choice to be scored."""
        self._runtime = runtime
        self._vocabulary = vocabulary
        self._plan = plan
        self._options = options
        self.sampler = sampler
        self._failures = 0  # Of the call now being written.
        self.pending = PendingTurn(plan, {*plan.checks, *([None] if options else [])})
        self.retries = 0
        self.cached_tokens: int | None = None
        self.mask_seconds = 0.0
        self.probabilities: dict[str, float] = {}

    async def pieces(self) -> AsyncGenerator[list[Piece], None]:
        """Yield the pending turn's pieces as they become final, until it ends or has no room."""
        pending = self.pending
        while pending.room and not pending.ended:
            if closer := self._due_closer():
                for token in closer[: pending.room]:
                    pending.add(Step(token))
                yield pending.release()
                continue
            job = self._job()
            steps = (
                self.sampler.steps(job, pending) if self.sampler else self._runtime.generate(job)
            )
            async with aclosing(steps):
                async for step in steps:
                    goes_on = await self._take(step)
                    yield pending.release()
                    if not goes_on or self._due_closer():
                        break
                else:
                    return

    def _due_closer(self) -> list[int] | None:
        budget, reader = self._plan.thinking_budget, self.pending.reader
        if budget is None or not reader.in_reasoning or self.pending.reasoning_tokens < budget:
            return None
        return reader.reasoning_closer()

    def _job(self) -> Job:
        plan, pending = self._plan, self.pending
        prompt = [*plan.prompt, *pending.tokens]
        matcher = pending.reader.job_matcher()
        recipe = plan.recipe and replace(plan.recipe, accepted=pending.tokens)
        automaton_position = plan.automaton_position and plan.automaton_position.after(
            pending.tokens
        )
        return Job(
            prompt,
            pending.room,
            plan.end_tokens,
            self._sampling(),
            matcher,
            recipe,
            automaton_position,
        )

    def _sampling(self) -> Sampling:
        sampling = self._plan.sampling
        if not (self.retries or self.pending.pieces):
            return sampling
        # A request that is repeatable stays so, but each job gets its own random numbers.
        if sampling.seed is not None or sampling.temperature == 0:
            place = f"{sampling.seed} {self.retries} {len(self.pending.pieces)}"
            sampling = replace(sampling, seed=random.Random(place).getrandbits(63))
        if not self._failures:
            return sampling
        temperature = max(sampling.temperature, RETRY_TEMPERATURES[self._failures - 1])
        return replace(sampling, temperature=temperature, top_p=1.0, top_k=None, min_p=0.0)

    async def _take(self, step: Step) -> bool:
        """Add a step to the pending turn, and say whether its job may go on."""
        if self.cached_tokens is None:
            self.cached_tokens = min(step.cached_tokens, len(self._plan.prompt))
        self.mask_seconds += step.mask_seconds
        completed = self.pending.add(step)
        for unchecked in completed:
            if unchecked.tool is None and self._options:
                self.probabilities = await settle_choice(
                    self._runtime, self._vocabulary, self._plan, self.pending, self._options
                )
            elif not await self._passes(unchecked):
                return False
        if completed and self._failures:
            self._failures = 0  # The rest of the turn is sampled as the client asked.
            return False
        return True

    async def _passes(self, unchecked: Unchecked) -> bool:
        """If it doesn't, the pending turn goes back to its start, or the request fails."""
        limit, check = self._plan.pressure_limit, self._plan.checks.get(unchecked.tool)
        if limit and (refusal := excess(limit, unchecked.tool, self.pending.pieces[-1].pressure)):
            if limit.action == "refuse":
                raise refusal
            self._retry(refusal)
            return False
        if check and (problem := await asyncio.to_thread(check, unchecked.text)):
            what = f"call to {unchecked.tool!r}" if unchecked.tool else "answer"
            message = (
                f"The model wrote no valid {what} in {self._failures + 1} attempts. Masks can't "
                f"enforce all of its schema, and the last attempt failed validation: {problem}"
            )
            self._retry(RequestError(message, code="regeneration_exhausted", status=422))
            return False
        return True

    def _retry(self, if_exhausted: RequestError) -> None:
        if self._failures == len(RETRY_TEMPERATURES):
            raise if_exhausted
        self._failures += 1
        self.retries += 1
        self.pending.rewrite(self.pending.held_from or 0)
