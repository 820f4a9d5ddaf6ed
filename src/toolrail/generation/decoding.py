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
from toolrail.generation.refusals import Refusals, runs_away
from toolrail.generation.samplers import TurnSampler
from toolrail.pacing import off_loop
from toolrail.runtimes.interface import Job, Runtime, Sampling, ShowsLogits, Step

UNLIKELY = 0.1
"""Where the mask forbids less probability than this, a sampled token that it refuses is noise."""


class TurnDecoder:
    """Unless the attempt is masked, each token is drawn as if there were no mask.

    While the constraint accepts them, that changes nothing. From the first name or value that it
    refuses, the model finishes the turn under the open constraint, which holds it only to the form.
    """

    def __init__(
        self,
        runtime: Runtime,
        plan: Plan,
        attempt: Attempt,
        sampler: TurnSampler | None,
    ) -> None:
        self._runtime = runtime
        self._plan = plan
        self._attempt = attempt
        self._shows_wanted = isinstance(runtime, ShowsLogits)
        self._is_canvas = plan.mode.automaton_position is not None
        self._refusals = Refusals(plan.watched) if plan.watched and not attempt.masked else None
        self._is_redrawing = attempt.redraws > 0
        self._mends_slip = False
        self.sampler = sampler
        self.pending = PendingTurn(plan.mode, attempt.kept)
        self.refused_at: int | None = None
        self.cached_tokens: int | None = None
        self.mask_seconds = 0.0

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        """Yield each piece of the pending turn, until it ends or has no room."""
        for piece in self.pending.pieces:
            yield piece
        goes_on = True
        while goes_on and self.pending.room > 0 and not self.pending.ended:
            if closer := self._due_closer():
                for token in closer[: self.pending.room]:
                    yield self.pending.add(Step(token))
                continue
            job, sampler = self._job(), self.sampler
            goes_on, self._mends_slip = self._mends_slip, False
            steps = sampler.steps(job, self.pending) if sampler else self._runtime.generate(job)
            async with aclosing(steps):
                async for step in steps:
                    if (wanted := self._refused(job, step)) and await self._leaves(job, wanted):
                        goes_on = not (self._is_canvas and self.refused_at is not None)
                        break
                    yield (piece := self.pending.add(step))
                    if self.refused_at is not None and runs_away(self.pending, self.refused_at):
                        return
                    if self._ends_redraw(piece) or self._due_closer():
                        goes_on = True
                        break

    def _refused(self, job: Job, step: Step) -> Step | None:
        """The model's own step, if the constraint doesn't take it."""
        if self.cached_tokens is None:
            self.cached_tokens = min(step.cached_tokens, len(self._plan.prompt))
        self.mask_seconds += step.mask_seconds
        if step.budget_forced:  # From here on it is the budget that shapes the turn.
            self._refusals = None
        if self._refusals is None:
            return None
        if job.matcher is None:
            return None if self.pending.reader.allows(step.token) else step
        is_noise = job.sampling.temperature > 0 and (step.removed or 0) < UNLIKELY
        return None if is_noise else step.wanted

    async def _leaves(self, job: Job, wanted: Step) -> bool:
        """Deal with a refusal, and say whether the job must end for it."""
        if self._refusals is None or self.refused_at is not None:
            return True
        opened = await off_loop(self._refusals.opened, self.pending, wanted.token)
        takes_it = opened is not None and opened.reader.allows(wanted.token)
        if self._is_canvas and not takes_it:  # A canvas can't be masked for one token.
            self._refusals = None
            return True
        if opened is None:
            self._mends_slip = job.matcher is None
            return self._mends_slip
        self.refused_at, self.pending = len(self.pending.pieces), opened
        if takes_it and not self._is_canvas:
            opened.add(wanted)
        return not self._is_canvas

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
        room = 1 if self._mends_slip else self.pending.room
        job = Job([*self._plan.prompt, *tokens], room, mode.end_tokens, self._sampling())
        recipe = mode.recipe and replace(mode.recipe, accepted=tokens)
        job = replace(job, recipe=recipe, cache_salt=self._plan.cache_salt)
        watches = self._refusals is not None and self.refused_at is None and not self._mends_slip
        if (watches and not self._shows_wanted) or (self._is_canvas and self._refusals):
            return job
        return replace(
            job,
            matcher=self.pending.reader.job_matcher(),
            automaton_position=mode.automaton_position and mode.automaton_position.after(tokens),
            shows_wanted=watches,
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
