"""Jobs as requests to a vLLM engine client."""

from __future__ import annotations

import math
import random
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import numpy as np
import vllm
from vllm.exceptions import GracefulHTTPError, RetryableRequestError, VLLMValidationError
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from toolrail.chat.errors import RequestError
from toolrail.constraint import Matcher
from toolrail.runtimes.checks import check_job
from toolrail.runtimes.interface import (
    DraftingMatcher,
    Job,
    OverloadedError,
    Recipe,
    Step,
    TokenMatcher,
)
from toolrail.runtimes.script import Script
from toolrail.runtimes.vllm import PLUGIN, SUPPORTED_VERSIONS
from toolrail.runtimes.vllm.envelope import Scripted, seal
from toolrail.vocabulary import Vocabulary

# Only a request with some structured output reaches the hook, which then replaces it.
STAND_IN_PATTERN = "0"
CHECK_TOKENS = 6
FIRST_SCORED_RUN = 32
RAW_LOGPROBS = "raw_logprobs"
MAX_LOGIT_BIASES = 1024  # Only vLLM's workers check this, and there it stops the engine.


class VllmRuntime:
    def __init__(
        self, engine: Any, vocabulary: Vocabulary, close: Callable[[], None] = lambda: None
    ) -> None:
        """`engine` has the `generate` and `vllm_config` of vLLM's `EngineClient`."""
        self._engine = engine
        self._vocabulary = vocabulary
        self._mask_words = (len(vocabulary) + 31) // 32
        self.close = close
        model = engine.vllm_config.model_config
        self._logprobs_mode = getattr(model, "logprobs_mode", RAW_LOGPROBS)
        self.context_length: int = model.max_model_len
        self._vocabulary_size = min(len(vocabulary), model.get_vocab_size())

    def sampling_defaults(self) -> dict[str, Any]:
        """The model's own, as changed by vLLM's flags."""
        return dict(self._engine.vllm_config.model_config.get_diff_sampling_param())

    async def check_masks(self) -> None:
        """Dictate random tokens through masks on every engine core, or raise ValueError."""
        parallel = self._engine.vllm_config.parallel_config
        local_only = parallel.local_engines_only
        ranks = parallel.data_parallel_size_local if local_only else parallel.data_parallel_size
        end = self._vocabulary.end_tokens[0]
        words = [
            t for t in range(self._vocabulary_size) if t not in self._vocabulary.control_tokens
        ]
        for rank in range(ranks):
            script = [*random.sample(words, CHECK_TOKENS), end]
            job = Job(script[:1], len(script), frozenset([end]), recipe=Recipe(Scripted(script)))
            try:
                steps = self._steps(job, rank if ranks > 1 else None)
                if [step.token async for step in steps] == script:
                    continue
                problem = "it wrote tokens that they forbid"
            except (RuntimeError, RequestError) as error:
                problem = str(error)
            raise ValueError(
                f"vLLM doesn't apply Toolrail's masks on data-parallel rank {rank}: {problem}. "
                f"Every node needs Toolrail installed and {PLUGIN!r} in VLLM_PLUGINS. "
                f"This is vLLM {vllm.__version__}, and {SUPPORTED_VERSIONS} are supported"
            )

    async def generate(self, job: Job) -> AsyncGenerator[Step, None]:
        check_job(job, self.context_length, self._vocabulary_size)
        if len(job.sampling.logit_bias) > MAX_LOGIT_BIASES:
            message = f"On vLLM, logit_bias can name at most {MAX_LOGIT_BIASES} tokens."
            raise RequestError(message, param="logit_bias")
        if job.sampling.top_logprobs is not None and self._logprobs_mode != RAW_LOGPROBS:
            message = f"logprobs need vLLM's --logprobs-mode to be {RAW_LOGPROBS}."
            raise RequestError(message, param="logprobs")
        job = replace(job, max_tokens=min(job.max_tokens, self.context_length - len(job.prompt)))
        if job.max_tokens <= 0:
            return
        if job.matcher is None:
            steps = self._steps(job)
        elif isinstance(job.matcher, Script):
            steps = self._scored(job, job.matcher)
        elif job.recipe is not None:
            unscored = replace(job, sampling=replace(job.sampling, top_logprobs=None))
            steps = self._masked(unscored, job.matcher, job.recipe)
            if job.sampling.top_logprobs is not None:
                steps = self._with_own_logprobs(job, steps)
        else:
            raise ValueError("on vLLM, a job with a matcher needs its recipe")
        async with aclosing(steps):
            async for step in steps:
                yield step

    async def _masked(
        self, job: Job, matcher: TokenMatcher, recipe: Recipe
    ) -> AsyncGenerator[Step, None]:
        """The budget joins the masks only once it refuses a token.

        That draws from the same distribution, and tells a forced close from the model's own.
        """
        tokens: list[int] = []
        unbudgeted = replace(job, recipe=replace(recipe, budget=None))
        async with aclosing(self._steps(unbudgeted)) as steps:
            async for step in steps:
                if not self._follow(matcher, step.token):
                    break
                tokens.append(step.token)
                yield step
            else:
                return
        if recipe.budget is None or not isinstance(matcher, DraftingMatcher):
            raise _mask_failure(step.token)
        rest = replace(
            job,
            prompt=[*job.prompt, *tokens],
            max_tokens=job.max_tokens - len(tokens),
            recipe=replace(recipe, accepted=[*recipe.accepted, *tokens]),
        )
        async with aclosing(self._steps(rest)) as steps:
            async for step in steps:
                forced = self._budget_narrows(matcher)
                if not matcher.accept(step.token):
                    raise _mask_failure(step.token)
                yield replace(step, budget_forced=forced)

    async def _with_own_logprobs(
        self, job: Job, steps: AsyncGenerator[Step, None]
    ) -> AsyncGenerator[Step, None]:
        """Masked steps, scored again without the mask. Each run is twice as long as the last."""
        run: list[Step] = []
        length = FIRST_SCORED_RUN
        async with aclosing(steps):
            while True:
                if step := await anext(steps, None):
                    run.append(step)
                if run and (step is None or len(run) == length):
                    tokens = [each.token for each in run]
                    scores = [score async for score in self._scored(job, Script(tokens))]
                    for each, score in zip(run, scores, strict=False):
                        yield replace(each, logprob=score.logprob, top_logprobs=score.top_logprobs)
                    for each in run[len(scores) :]:  # The context's last token can't be scored.
                        yield each
                    job, run, length = replace(job, prompt=[*job.prompt, *tokens]), [], 2 * length
                if step is None:
                    return

    def _follow(self, matcher: TokenMatcher, token: int) -> bool:
        # Under a grammar, only the mask refuses all that it should.
        if not isinstance(matcher, Matcher):
            matcher.fill_mask(mask := np.zeros(self._mask_words, np.int32))
            if token >> 5 >= len(mask) or not mask[token >> 5] >> (token & 31) & 1:
                return False
        return matcher.accept(token)

    def _budget_narrows(self, matcher: DraftingMatcher) -> bool:
        within, without = np.zeros((2, self._mask_words), np.int32)
        matcher.fill_mask(within)
        matcher._fill_unbudgeted(without)
        return not np.array_equal(within, without)

    async def _steps(self, job: Job, rank: int | None = None) -> AsyncGenerator[Step, None]:
        top = job.sampling.top_logprobs
        async with aclosing(self._outputs(job, rank, logprobs=top)) as outputs:
            async for output in outputs:
                (delta,) = output.outputs
                if delta.finish_reason not in (None, "stop", "length"):
                    raise RuntimeError(
                        f"vLLM ended a request by {delta.finish_reason}; see its log"
                    )
                for position, token in enumerate(delta.token_ids):
                    logprobs = None if top is None else delta.logprobs[position]
                    yield _step(token, output, logprobs, top)

    async def _scored(self, job: Job, script: Script) -> AsyncGenerator[Step, None]:
        """vLLM takes log-probabilities after the mask, so a script is scored as a prompt."""
        tokens = script.tokens[: min(job.max_tokens, self.context_length - len(job.prompt) - 1)]
        whole = Job([*job.prompt, *tokens], 1, job.end_tokens, cache_salt=job.cache_salt)
        top = job.sampling.top_logprobs
        async with aclosing(self._outputs(whole, None, prompt_logprobs=top or 0)) as outputs:
            output = await anext(outputs)
        for token, logprobs in zip(tokens, output.prompt_logprobs[len(job.prompt) :], strict=True):
            script.accept(token)
            yield _step(token, output, logprobs, top)

    async def _outputs(self, job: Job, rank: int | None, **asked: Any) -> AsyncGenerator[Any, None]:
        try:
            outputs = self._engine.generate(
                tokens_input(list(job.prompt), cache_salt=job.cache_salt or None),
                self._sampling_params(job, asked),
                f"toolrail-{uuid.uuid4().hex}",
                data_parallel_rank=rank,
                reasoning_ended=True,  # Or a reasoning parser would hide reasoning from the masks.
            )
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        except VLLMValidationError as error:
            raise RequestError(f"vLLM refuses this request: {error}") from None
        except (GracefulHTTPError, RetryableRequestError) as error:
            raise OverloadedError(str(error)) from None

    def _sampling_params(self, job: Job, asked: Mapping[str, Any]) -> Any:
        sampling, recipe = job.sampling, job.recipe
        return SamplingParams(
            temperature=sampling.temperature,
            top_p=sampling.top_p or 1.0,
            top_k=max(sampling.top_k or 0, 0) if sampling.top_p else 1,
            min_p=sampling.min_p,
            frequency_penalty=sampling.frequency_penalty,
            presence_penalty=sampling.presence_penalty,
            repetition_penalty=sampling.repetition_penalty,
            logit_bias=dict(sampling.logit_bias) or None,
            seed=None if sampling.seed is None else sampling.seed % 2**63,
            max_tokens=job.max_tokens,
            ignore_eos=True,  # The job's end tokens are the only ones.
            stop_token_ids=sorted(job.end_tokens),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            structured_outputs=recipe and StructuredOutputsParams(regex=STAND_IN_PATTERN),
            extra_args=recipe and seal(recipe, self._vocabulary),
            skip_clone=True,
            **asked,
        )


def _step(token: int, output: Any, logprobs: Mapping[int, Any] | None, top: int | None) -> Step:
    step = Step(token, cached_tokens=output.num_cached_tokens or 0)
    if logprobs is None:
        return step
    ranked = sorted(logprobs.items(), key=lambda item: -item[1].logprob)[: top or 0]
    likeliest = [(other, entry.logprob) for other, entry in ranked if math.isfinite(entry.logprob)]
    return replace(step, logprob=logprobs[token].logprob, top_logprobs=likeliest)


def _mask_failure(token: int) -> RuntimeError:
    return RuntimeError(f"vLLM wrote token {token}, which the mask forbids")
