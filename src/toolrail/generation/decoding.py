"""Running a plan: one job as a rule, and another wherever the turn must go on differently."""

from __future__ import annotations

import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.request import Attempt
from toolrail.constraint.events import CallEnd
from toolrail.generation.pending import PendingTurn, Piece
from toolrail.generation.plan import Plan
from toolrail.generation.samplers import TurnSampler
from toolrail.runtimes.interface import Job, Runtime, Sampling, Step


class TurnDecoder:
    def __init__(
        self, runtime: Runtime, plan: Plan, attempt: Attempt, sampler: TurnSampler | None
    ) -> None:
        self._runtime = runtime
        self._plan = plan
        self._attempt = attempt
        self._is_redrawing = attempt.redraws > 0
        self.sampler = sampler
        self.pending = PendingTurn(plan.mode, attempt.kept)
        self.cached_tokens: int | None = None
        self.mask_seconds = 0.0

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        """Yield each piece of the pending turn, until it ends or has no room."""
        pending = self.pending
        for piece in pending.pieces:
            yield piece
        while pending.room and not pending.ended:
            if closer := self._due_closer():
                for token in closer[: pending.room]:
                    yield pending.add(Step(token))
                continue
            job, sampler = self._job(), self.sampler
            steps = sampler.steps(job, pending) if sampler else self._runtime.generate(job)
            async with aclosing(steps):
                async for step in steps:
                    yield (piece := self._take(step))
                    if self._ends_redraw(piece) or self._due_closer():
                        break
                else:
                    return

    def _take(self, step: Step) -> Piece:
        if self.cached_tokens is None:
            self.cached_tokens = min(step.cached_tokens, len(self._plan.prompt))
        self.mask_seconds += step.mask_seconds
        return self.pending.add(step)

    def _ends_redraw(self, piece: Piece) -> bool:
        """Past the call that failed, the turn is sampled as the client asked."""
        ends = self._is_redrawing and CallEnd() in piece.events
        self._is_redrawing &= not ends
        return ends

    def _due_closer(self) -> list[int] | None:
        budget, reader = self._plan.thinking_budget, self.pending.reader
        if budget is None or not reader.in_reasoning or self.pending.reasoning_tokens < budget:
            return None
        return reader.reasoning_closer()

    def _job(self) -> Job:
        mode, tokens = self.pending.mode, self.pending.tokens
        return Job(
            [*self._plan.prompt, *tokens],
            self.pending.room,
            mode.end_tokens,
            self._sampling(),
            self.pending.reader.job_matcher(),
            mode.recipe and replace(mode.recipe, accepted=tokens),
            mode.automaton_position and mode.automaton_position.after(tokens),
        )

    def _sampling(self) -> Sampling:
        sampling, redraws, written = self._plan.sampling, self._attempt.redraws, self.pending.pieces
        # A request that is repeatable stays so, but each job gets its own random numbers.
        if (redraws or written) and (sampling.seed is not None or sampling.temperature == 0):
            place = f"{sampling.seed} {redraws} {len(written)}"
            sampling = replace(sampling, seed=random.Random(place).getrandbits(63))
        if not self._is_redrawing:
            return sampling
        temperature = max(sampling.temperature, self._attempt.least_temperature)
        return replace(sampling, temperature=temperature, top_p=1.0, top_k=None, min_p=0.0)
