"""The probability of each option of a choice.

Decoding under masks picks an option by its first tokens, and so favours one that merely starts
well. Here the model scores every option whole, its end included, and the answer is drawn from that.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toolrail.generation.pending import PendingTurn
from toolrail.generation.plan import Plan
from toolrail.runtimes.interface import Job, Runtime, Sampling, Step, TokenMatcher
from toolrail.runtimes.script import Script
from toolrail.vocabulary import Vocabulary

MAX_OPTIONS = 256
OPTIONS_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Scored:
    steps: list[Step]
    logprob: float


async def settle_choice(
    runtime: Runtime,
    vocabulary: Vocabulary,
    plan: Plan,
    pending: PendingTurn,
    options: Mapping[str, Sequence[int]],
) -> dict[str, float]:
    """Rewrite the answer as an option drawn by score, and return each one's probability."""
    if (start := _answer_start(plan, pending, options)) is None:
        return {}
    prompt = [*plan.prompt, *pending.tokens[:start]]
    ending = _ending(pending, vocabulary)
    slots = asyncio.Semaphore(OPTIONS_AT_ONCE)

    async def score(tokens: Sequence[int]) -> Scored:
        sampling = Sampling(temperature=0, top_logprobs=plan.sampling.top_logprobs or 0)
        script = [*tokens, *ending]
        job = Job(prompt, len(script), plan.end_tokens, sampling, Script(script))
        async with slots, aclosing(runtime.generate(job)) as generated:
            steps = [step async for step in generated]
        return Scored(steps, sum(step.logprob or 0.0 for step in steps))

    tasks = [asyncio.create_task(score(tokens)) for tokens in options.values()]
    try:
        scored = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    logprobs = np.maximum([option.logprob for option in scored], -1e9)
    chosen = scored[_draw(logprobs, plan.sampling)].steps
    if start + len(chosen) <= plan.max_tokens and chosen[-1].token in plan.end_tokens:
        pending.rewrite(start, chosen)
    return dict(zip(options, _softmax(logprobs).tolist(), strict=True))


def _answer_start(
    plan: Plan, pending: PendingTurn, options: Mapping[str, Sequence[int]]
) -> int | None:
    """The last place from which every option can still be written."""
    reader, found = plan.new_reader(), None
    for position, token in enumerate(pending.tokens[: (pending.held_from or 0) + 1]):
        is_open = position >= pending.released and not reader.in_reasoning
        if is_open and all(_can_write(reader.job_matcher(), each) for each in options.values()):
            found = position
        reader.feed(token)
    return found


def _can_write(matcher: TokenMatcher | None, tokens: Sequence[int]) -> bool:
    return matcher is None or all(map(matcher.accept, tokens))


def _ending(pending: PendingTurn, vocabulary: Vocabulary) -> list[int]:
    """The markup with which the model ended its own answer."""
    tokens = pending.tokens
    after_start = range(pending.held_from or 0, len(tokens))
    return tokens[next((i for i in after_start if tokens[i] in vocabulary.control_tokens), -1) :]


def _draw(logprobs: NDArray[np.float64], sampling: Sampling) -> int:
    if sampling.temperature < 1e-6 or sampling.top_k == 1:
        return int(np.argmax(logprobs))
    weights = _softmax(logprobs / sampling.temperature)
    return int(np.random.default_rng(sampling.seed).choice(len(weights), p=weights))


def _softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = np.exp(scores - scores.max())
    return weights / float(weights.sum())
