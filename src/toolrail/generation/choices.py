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

from toolrail.constraint.events import Content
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
) -> tuple[PendingTurn, dict[str, float]]:
    """The turn with its answer drawn again by score, and each option's probability."""
    said = (i for i, p in enumerate(pending.pieces) if any(type(e) is Content for e in p.events))
    first = next(said, None)
    if first is None or (start := _answer_start(pending, first, options)) is None:
        return pending, {}
    prompt, end_tokens = [*plan.prompt, *pending.tokens[:start]], plan.mode.end_tokens
    ending = _ending(pending.tokens[first:], vocabulary)
    slots = asyncio.Semaphore(OPTIONS_AT_ONCE)

    async def score(tokens: Sequence[int]) -> Scored:
        sampling = Sampling(temperature=0, top_logprobs=plan.sampling.top_logprobs or 0)
        script = [*tokens, *ending]
        job = Job(
            prompt, len(script), end_tokens, sampling, Script(script), cache_salt=plan.cache_salt
        )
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
    if start + len(chosen) <= plan.mode.max_tokens and chosen[-1].token in end_tokens:
        pending = PendingTurn(plan.mode, [*pending.steps[:start], *chosen])
    return pending, dict(zip(options, _softmax(logprobs).tolist(), strict=True))


def _answer_start(
    pending: PendingTurn, first: int, options: Mapping[str, Sequence[int]]
) -> int | None:
    """The last place, up to the answer's `first` token, from which every option can be written."""
    reader, found = pending.mode.new_reader(), None
    for position, token in enumerate(pending.tokens[: first + 1]):
        can_start = (_can_write(reader.job_matcher(), each) for each in options.values())
        if not reader.in_reasoning and all(can_start):
            found = position
        reader.feed(token)
    return found


def _can_write(matcher: TokenMatcher | None, tokens: Sequence[int]) -> bool:
    return matcher is None or all(map(matcher.accept, tokens))


def _ending(answer: list[int], vocabulary: Vocabulary) -> list[int]:
    """The markup with which the model ended its own answer."""
    controls = (i for i, token in enumerate(answer) if token in vocabulary.control_tokens)
    return answer[next(controls, -1) :]


def _draw(logprobs: NDArray[np.float64], sampling: Sampling) -> int:
    if sampling.temperature < 1e-6 or sampling.top_k == 1:
        return int(np.argmax(logprobs))
    weights = _softmax(logprobs / sampling.temperature)
    return int(np.random.default_rng(sampling.seed).choice(len(weights), p=weights))


def _softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = np.exp(scores - scores.max())
    return weights / float(weights.sum())
