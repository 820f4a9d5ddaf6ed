"""Jobs on an engine that keeps its logits. Each token is checked against the masks again here."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from toolrail.chat.errors import RequestError
from toolrail.constraint import Matcher
from toolrail.runtimes.checks import check_job
from toolrail.runtimes.interface import DraftingMatcher, Job, Recipe, Step, TokenMatcher
from toolrail.runtimes.remote.envelope import Scripted
from toolrail.runtimes.sampler import allows
from toolrail.runtimes.script import Script
from toolrail.vocabulary import Vocabulary

CHECK_TOKENS = 6
CHECK_SALT = "toolrail-check"  # Keeps its random tokens out of the clients' cache.
FIRST_SCORED_RUN = 32

Steps = AsyncGenerator[Step, None]


class RemoteRuntime(ABC):
    def __init__(
        self,
        vocabulary: Vocabulary,
        context_length: int,
        output_size: int,
        close: Callable[[], None],
    ) -> None:
        self.context_length = context_length
        self.close = close
        self._vocabulary = vocabulary
        self._vocabulary_size = min(len(vocabulary), output_size)
        self._mask_words = (len(vocabulary) + 31) // 32

    def _check(self, job: Job) -> None:  # noqa: B027
        """Raise `RequestError` for what this engine can't do."""

    @abstractmethod
    def _steps(self, job: Job) -> Steps:
        """One request to the engine. If the job has a matcher, its recipe masks the request."""

    @abstractmethod
    async def _scores(self, job: Job, tokens: Sequence[int]) -> list[Step]:
        """These tokens as steps after the job's prompt, with the model's own log-probabilities."""

    def _gives_own_logprobs(self, job: Job) -> bool:
        """Whether those of `_steps` are the model's own. Engines take them after the mask."""
        return job.matcher is None

    async def generate(self, job: Job) -> Steps:
        check_job(job, self.context_length, self._vocabulary_size)
        self._check(job)
        job = replace(job, max_tokens=min(job.max_tokens, self.context_length - len(job.prompt)))
        if job.max_tokens <= 0:
            return
        if isinstance(job.matcher, Script):
            for step in await self._scores_that_fit(job, job.matcher.tokens[: job.max_tokens]):
                job.matcher.accept(step.token)
                yield step
            return
        if job.matcher is None:
            steps = self._with_own_logprobs(job)
        elif job.recipe is not None:
            steps = self._constrained(job, job.matcher, job.recipe)
        else:
            raise ValueError("in another process, a job with a matcher needs its recipe")
        async with aclosing(steps):
            async for step in steps:
                yield step

    async def fault_in_masks(self) -> str | None:
        """Dictate random tokens through masks, and say what went wrong."""
        end, controls = self._vocabulary.end_tokens[0], self._vocabulary.control_tokens
        words = [token for token in range(self._vocabulary_size) if token not in controls]
        script = [*random.sample(words, CHECK_TOKENS), end]
        job = Job(script[:1], len(script), frozenset([end]), recipe=Recipe(Scripted(script)))
        try:
            steps = self._steps(replace(job, matcher=Script(script), cache_salt=CHECK_SALT))
            written = [step.token async for step in steps]
        except (RuntimeError, RequestError) as error:
            return str(error)
        return None if written == script else "it wrote tokens that they forbid"

    async def _constrained(self, job: Job, matcher: TokenMatcher, recipe: Recipe) -> Steps:
        """Each stage is stricter than the last, and takes over where the matcher refuses a token.

        That draws from the same distribution. So a plain turn seldom needs masks at all, and a
        close that the budget forced can be told from the model's own.
        """
        stages = [replace(job, matcher=None, recipe=None)] if recipe.source.is_plain else []
        stages.append(replace(job, recipe=replace(recipe, budget=None)))
        budgeted = matcher if recipe.budget and isinstance(matcher, DraftingMatcher) else None
        if budgeted:
            stages.append(job)
        tokens: list[int] = []
        for stage in stages:
            async with aclosing(self._with_own_logprobs(after(stage, tokens))) as steps:
                async for step in steps:
                    if budgeted and stage is job:
                        step = replace(step, budget_forced=self._budget_narrows(budgeted))
                    if not self._follow(matcher, step.token):
                        break
                    tokens.append(step.token)
                    yield step
                else:
                    return
        raise RuntimeError(f"the engine wrote token {step.token}, which the mask forbids")

    def _with_own_logprobs(self, job: Job) -> Steps:
        if job.sampling.top_logprobs is None or self._gives_own_logprobs(job):
            return self._steps(job)
        return self._scored_again(job)

    async def _scored_again(self, job: Job) -> Steps:
        """In runs, each twice as long as the last."""
        run: list[Step] = []
        length = FIRST_SCORED_RUN
        unscored = replace(job, sampling=replace(job.sampling, top_logprobs=None))
        async with aclosing(self._steps(unscored)) as steps:
            while True:
                if step := await anext(steps, None):
                    run.append(step)
                if run and (step is None or len(run) == length):
                    tokens = [each.token for each in run]
                    scores = await self._scores_that_fit(job, tokens)
                    for each, score in zip(run, scores, strict=False):
                        yield replace(each, logprob=score.logprob, top_logprobs=score.top_logprobs)
                    for each in run[len(scores) :]:
                        yield each
                    job, run, length = after(job, tokens), [], 2 * length
                if step is None:
                    return

    async def _scores_that_fit(self, job: Job, tokens: Sequence[int]) -> list[Step]:
        """They are scored as a prompt, which can't take the context's last place."""
        return await self._scores(job, tokens[: self.context_length - len(job.prompt) - 1])

    def _follow(self, matcher: TokenMatcher, token: int) -> bool:
        if not isinstance(matcher, Matcher):  # Under a grammar, only the mask refuses enough.
            matcher.fill_mask(mask := np.zeros(self._mask_words, np.int32))
            if not allows(mask, token):
                return False
        return matcher.accept(token)

    def _budget_narrows(self, matcher: DraftingMatcher) -> bool:
        within, without = np.zeros((2, self._mask_words), np.int32)
        matcher.fill_mask(within)
        matcher._fill_unbudgeted(without)
        return not np.array_equal(within, without)


def after(job: Job, tokens: Sequence[int]) -> Job:
    """The job that goes on from these tokens."""
    recipe = job.recipe and replace(job.recipe, accepted=[*job.recipe.accepted, *tokens])
    return replace(
        job, prompt=[*job.prompt, *tokens], max_tokens=job.max_tokens - len(tokens), recipe=recipe
    )
