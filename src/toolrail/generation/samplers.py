"""A request's own sampler, run in place of the runtime's token-by-token decoding."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.constraint import TurnReader
from toolrail.constraint.automaton import token_automaton
from toolrail.errors import BudgetError, SchemaError
from toolrail.generation.pending import PendingTurn
from toolrail.generation.plan import Plan
from toolrail.pacing import Caller, current_caller
from toolrail.runtimes.interface import Job, Runtime, Sampling, ShowsLogits, Step
from toolrail.sampling.hmm import HMM
from toolrail.sampling.model import Predictor, generator_for
from toolrail.sampling.prefixes import Lookahead, Prefix
from toolrail.sampling.retry import Retry
from toolrail.sampling.smc import run_particles
from toolrail.schema.notes import Note

# Each may hold a whole batch's caches, so further requests wait their turn.
_threads = ThreadPoolExecutor(4, thread_name_prefix="toolrail-sampler")
_THREADS_A_REQUEST = 2  # Or all of its choices would be queued ahead of the next request.

PARTICLES, ATTEMPTS = 8, 32
_PARAM = "toolrail.sampler"


def with_sampler_budget(request: TurnRequest) -> TurnRequest:
    """`gcd` is masks that close the turn in time. `pgcd` closes it by its automaton instead."""
    method = request.options.sampler
    if method not in ("gcd", "pgcd"):
        return request
    if request.options.on_budget == "length":
        message = f"The {method} sampler always closes the turn, so on_budget can't be 'length'."
        raise RequestError(message, param="toolrail.on_budget")
    on_budget = "close" if method == "gcd" else "length"
    return replace(request, options=request.options.model_copy(update={"on_budget": on_budget}))


def sampler_for(
    request: TurnRequest, plan: Plan, runtime: Runtime, hmm: HMM | None
) -> TurnSampler | None:
    """None if the runtime's own decoding will do. It blocks, and refuses what can't be done."""
    method, param = request.options.sampler, _PARAM
    if method == "mask":
        return None
    asked, reader = f"The {method} sampler", plan.mode.new_reader()
    if not isinstance(reader, TurnReader):
        message = f"{asked} can't be used on a turn with a grammar, or on one without masks."
        raise RequestError(message, param=param)
    if method == "gcd":
        return None
    if not isinstance(runtime, ShowsLogits) or not runtime.max_branches:
        raise RequestError(f"{asked} needs the transformers runtime.", param=param)
    if method != "retry" and (request.options.particles or PARTICLES) > runtime.max_branches:
        message = f"particles is over the runtime's --max-batch of {runtime.max_branches}."
        raise RequestError(message, param="toolrail.particles")
    if method == "pgcd" and hmm is None:
        raise RequestError(f"{asked} needs a server that was started with --hmm.", param=param)
    _check_sampling(asked, plan.sampling)
    return TurnSampler(request, plan, runtime, reader, hmm if method == "pgcd" else None)


def _check_sampling(asked: str, sampling: Sampling) -> None:
    if sampling.temperature == 0:
        message = f"{asked} draws from the model's distribution, so temperature must be above 0."
        raise RequestError(message, param="temperature")
    plain = Sampling(sampling.temperature, seed=sampling.seed)
    for field in fields(Sampling):
        if getattr(sampling, field.name) != getattr(plain, field.name):
            name = "logprobs" if field.name == "top_logprobs" else field.name
            raise RequestError(f"{asked} can't be combined with {name}.", param=name)


class TurnSampler:
    def __init__(
        self,
        request: TurnRequest,
        plan: Plan,
        runtime: ShowsLogits,
        reader: TurnReader,
        hmm: HMM | None,
    ) -> None:
        self._options = options = request.options
        # A constrained answer has no call to back up to.
        self._scope = "turn" if request.answer else options.scope or "call"
        self._runtime = runtime
        self._constraint = reader._constraint
        self._start: Lookahead | None = None
        self.notes: tuple[Note, ...] = ()
        self.report: dict[str, Any] = {"method": options.sampler}
        if hmm:
            self._look_ahead(hmm, plan.mode.max_tokens)

    def _look_ahead(self, hmm: HMM, budget: int) -> None:
        from toolrail.sampling.product import look_ahead

        try:
            self._start = look_ahead(self._constraint, hmm, budget)
        except (SchemaError, BudgetError) as error:
            param = "max_tokens" if isinstance(error, BudgetError) else _PARAM
            raise RequestError(f"The pgcd sampler can't be used: {error}.", param=param) from None
        self.notes = token_automaton(self._constraint).notes

    async def steps(self, job: Job, pending: PendingTurn) -> AsyncGenerator[Step, None]:
        """Go on from the pending turn. Closing the generator stops the work at the next pass."""
        assert isinstance(pending.reader, TurnReader)
        lookahead = self._start
        for token in pending.tokens:
            lookahead = lookahead and lookahead.after(token)
        start = Prefix(pending.reader.fork(), job.max_tokens, lookahead)
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        outbox: asyncio.Queue[Step | None] = asyncio.Queue()

        def send(step: Step) -> None:
            loop.call_soon_threadsafe(outbox.put_nowait, step)

        shared = (current_caller.get() or Caller()).shared
        async with shared.setdefault(_threads, asyncio.Semaphore(_THREADS_A_REQUEST)):
            work = loop.run_in_executor(_threads, self._work, job, start, send, abandoned)
            work.add_done_callback(lambda _: outbox.put_nowait(None))
            try:
                while step := await outbox.get():
                    yield step
                await work
            finally:
                abandoned.set()
                work.cancel()

    def _work(
        self, job: Job, start: Prefix, send: Callable[[Step], None], abandoned: threading.Event
    ) -> None:
        matcher = start.reader.matcher
        branches = self._runtime.branches(job.prompt, abandoned, matcher, job.cache_salt, job.tools)
        with closing(branches):
            size, sent = len(self._constraint._vocabulary), 0
            predictor = Predictor(branches, job.prompt, size, job.sampling.temperature)
            for prefix in self._prefixes(predictor, start, job.sampling.seed):
                for token, removed, forced, _ in prefix.choices[sent:]:
                    send(Step(token, branches.cached_tokens, forced, removed=removed))
                sent = len(prefix.choices)

    def _prefixes(self, predictor: Predictor, start: Prefix, seed: int | None) -> Iterator[Prefix]:
        rng = generator_for(seed)
        if self._options.sampler != "retry":
            population = run_particles(predictor, start, self._options.particles or PARTICLES, rng)
            self.report["log_total_probability"] = population.log_mean_weight
            yield population.choose(rng)
            return
        retry = Retry(predictor, rng, self._scope, self._options.attempts or ATTEMPTS)
        rejections, fell_back = self.report.get("rejections", 0), self.report.get("fell_back")
        for prefix in retry.run(start):
            self.report["rejections"] = rejections + retry.rejections
            self.report["fell_back"] = fell_back or retry.fell_back
            yield prefix
