"""Jobs as requests to a vLLM engine client."""

from __future__ import annotations

import copy
import math
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Self

import vllm
from vllm.entrypoints.serve import create_error_response
from vllm.exceptions import GracefulHTTPError, RetryableRequestError, VLLMClientError
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from toolrail.chat.errors import RequestError
from toolrail.runtimes.interface import Job, Step
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.remote.runtime import RemoteRuntime, Steps
from toolrail.runtimes.vllm import PLUGIN, PROPOSER, SUPPORTED_VERSIONS
from toolrail.runtimes.vllm.extra_args import KEY, SALT_KEY
from toolrail.vocabulary import Vocabulary

# Only a request with some structured output reaches the hook, which then replaces it.
STAND_IN_PATTERN = "0"
RAW_LOGPROBS = "raw_logprobs"
MAX_LOGIT_BIASES = 1024  # Only vLLM's workers check this, and there it stops the engine.
TRANSFER_FIELDS = ("kv_transfer_params", "ec_transfer_params")


async def text_input(tokens: Sequence[int], cache_salt: str) -> Any:
    return tokens_input(list(tokens), cache_salt=cache_salt or None)


@dataclass(slots=True)
class Carried:
    """What a client asked of vLLM itself, which goes with each job of its request."""

    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Of the engine's `generate`."""
    request_id: str = PLUGIN
    extra_args: Mapping[str, Any] = field(default_factory=dict)
    watermarking: bool | None = None
    transfers: dict[str, Any] = field(default_factory=dict)
    """The first job takes these, since another server's cache can be fetched only once."""
    returned: dict[str, Any] = field(default_factory=dict)
    """The engine's answer to `transfers`."""
    engine_input: Callable[[Sequence[int], str], Awaitable[Any]] = text_input
    log_inputs: Callable[..., None] | None = None
    """For `--enable-log-requests`."""


class VllmRuntime(RemoteRuntime):
    def __init__(
        self, engine: Any, vocabulary: Vocabulary, close: Callable[[], None] = lambda: None
    ) -> None:
        """`engine` has the `generate` and `vllm_config` of vLLM's `EngineClient`."""
        model = engine.vllm_config.model_config
        super().__init__(vocabulary, model.max_model_len, model.get_vocab_size(), close)
        self._engine = engine
        self._logprobs_mode = getattr(model, "logprobs_mode", RAW_LOGPROBS)
        self._has_our_drafts = _has_our_drafts(engine.vllm_config.speculative_config)
        self._carried = Carried()

    def carrying(self, carried: Carried) -> Self:
        """The runtime for one request."""
        runtime = copy.copy(self)
        runtime._carried = carried
        return runtime

    def sampling_defaults(self) -> dict[str, Any]:
        """The model's own, as changed by vLLM's flags."""
        return dict(self._engine.vllm_config.model_config.get_diff_sampling_param())

    async def check_masks(self) -> None:
        """Raise ValueError unless every engine core applies them."""
        parallel = self._engine.vllm_config.parallel_config
        local_only = parallel.local_engines_only
        ranks = parallel.data_parallel_size_local if local_only else parallel.data_parallel_size
        for rank in range(ranks):
            on_rank = self.carrying(Carried({"data_parallel_rank": rank if ranks > 1 else None}))
            if fault := await on_rank.fault_in_masks():
                raise ValueError(
                    f"vLLM doesn't apply Toolrail's masks on data-parallel rank {rank}: {fault}. "
                    f"Every node needs Toolrail installed and {PLUGIN!r} in VLLM_PLUGINS. "
                    f"This is vLLM {vllm.__version__}, and {SUPPORTED_VERSIONS} are supported"
                )

    def _check(self, job: Job) -> None:
        if len(job.sampling.logit_bias) > MAX_LOGIT_BIASES:
            message = f"On vLLM, logit_bias can name at most {MAX_LOGIT_BIASES} tokens."
            raise RequestError(message, param="logit_bias")
        if job.sampling.top_logprobs is not None and self._logprobs_mode != RAW_LOGPROBS:
            message = f"logprobs need vLLM's --logprobs-mode to be {RAW_LOGPROBS}."
            raise RequestError(message, param="logprobs")

    async def _steps(self, job: Job) -> Steps:
        top = job.sampling.top_logprobs
        async with aclosing(self._outputs(job, logprobs=top)) as outputs:
            async for output in outputs:
                (delta,) = output.outputs
                if delta.finish_reason not in (None, "stop", "length"):
                    raise RuntimeError(
                        f"vLLM ended a request by {delta.finish_reason}; see its log"
                    )
                for position, token in enumerate(delta.token_ids):
                    logprobs = None if top is None else delta.logprobs[position]
                    yield _step(token, output, logprobs, top)

    async def _scores(self, job: Job, tokens: Sequence[int]) -> list[Step]:
        whole = Job([*job.prompt, *tokens], 1, job.end_tokens, cache_salt=job.cache_salt)
        top = job.sampling.top_logprobs
        async with aclosing(self._outputs(whole, prompt_logprobs=top or 0)) as outputs:
            output = await anext(outputs)
        scored = zip(tokens, output.prompt_logprobs[len(job.prompt) :], strict=True)
        return [_step(token, output, logprobs, top) for token, logprobs in scored]

    async def _outputs(self, job: Job, **asked: Any) -> AsyncGenerator[Any, None]:
        carried = self._carried
        id = f"{carried.request_id}-{uuid.uuid4().hex}"
        try:
            prompt = await carried.engine_input(job.prompt, job.cache_salt)
            params = self._sampling_params(job, asked)
            if carried.log_inputs:
                carried.log_inputs(id, prompt, params, carried.arguments["lora_request"])
            outputs = self._engine.generate(
                prompt,
                params,
                id,
                reasoning_ended=True,  # Or a reasoning parser would hide reasoning from the masks.
                **carried.arguments,
            )
            async with aclosing(outputs):
                async for output in outputs:
                    for name in TRANSFER_FIELDS:
                        if params := getattr(output, name):
                            carried.returned[name] = params
                    yield output
        except (VLLMClientError, GracefulHTTPError, RetryableRequestError) as error:
            raise refusal(create_error_response(error)) from None

    def _sampling_params(self, job: Job, asked: Mapping[str, Any]) -> Any:
        sampling, carried, is_masked = job.sampling, self._carried, job.matcher is not None
        extra_args, carried.transfers = {**carried.extra_args, **carried.transfers}, {}
        if job.recipe and (is_masked or self._has_our_drafts):
            extra_args |= {KEY: seal(job.recipe, self._vocabulary), SALT_KEY: job.cache_salt}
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
            watermarking=carried.watermarking,
            max_tokens=job.max_tokens,
            ignore_eos=True,  # The job's end tokens are the only ones.
            stop_token_ids=sorted(job.end_tokens),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            structured_outputs=StructuredOutputsParams(regex=STAND_IN_PATTERN)
            if is_masked
            else None,
            extra_args=extra_args or None,
            skip_clone=True,
            **asked,
        )


def _has_our_drafts(speculation: Any) -> bool:
    method, model = (getattr(speculation, name, None) for name in ("custom_method", "model"))
    return bool(method == PLUGIN or model == PROPOSER)


def refusal(response: Any) -> RequestError:
    """vLLM's `ErrorResponse`, with its own words and status."""
    error = response.error
    return RequestError(error.message, param=error.param, status=error.code)


def _step(token: int, output: Any, logprobs: Mapping[int, Any] | None, top: int | None) -> Step:
    step = Step(token, cached_tokens=output.num_cached_tokens or 0)
    if logprobs is None:
        return step
    ranked = sorted(logprobs.items(), key=lambda item: -item[1].logprob)[: top or 0]
    likeliest = [(other, entry.logprob) for other, entry in ranked if math.isfinite(entry.logprob)]
    return replace(step, logprob=logprobs[token].logprob, top_logprobs=likeliest)
