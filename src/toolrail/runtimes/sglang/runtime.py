"""Jobs as requests to an SGLang engine."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from http import HTTPStatus
from typing import Any

from toolrail.chat.errors import RequestError
from toolrail.runtimes.interface import Job, OverloadedError, Step
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.remote.runtime import RemoteRuntime, Steps, after
from toolrail.runtimes.sglang.tag import as_tag
from toolrail.vocabulary import Vocabulary

Generate = Callable[..., AsyncGenerator[Any, None]]
"""`Engine.async_generate` as a stream, each of whose outputs has only the new tokens."""


class SglangRuntime(RemoteRuntime):
    def __init__(
        self,
        generate: Generate,
        vocabulary: Vocabulary,
        context_length: int,
        output_size: int,
        close: Callable[[], None],
    ) -> None:
        super().__init__(vocabulary, context_length, output_size, close)
        self._generate = generate

    def _gives_own_logprobs(self, job: Job) -> bool:
        return False  # SGLang takes them after penalties and temperature too.

    async def _steps(self, job: Job) -> Steps:
        """SGLang also stops at the model's end tokens, and a format may use one inside a turn."""
        while job.max_tokens:
            tokens, finish = [], None
            async with aclosing(self._outputs(job, self._sampling_params(job))) as outputs:
                async for output in outputs:
                    about, finish = output["meta_info"], output["meta_info"]["finish_reason"]
                    for token in output["output_ids"]:
                        tokens.append(token)
                        yield Step(token, cached_tokens=about["cached_tokens"])
            if not (finish and finish["type"] == "stop" and tokens) or tokens[-1] in job.end_tokens:
                return
            job = after(job, tokens)

    async def _scores(self, job: Job, tokens: Sequence[int]) -> list[Step]:
        top = job.sampling.top_logprobs or 0
        asked = {"logprob_start_len": len(job.prompt) - 1, "top_logprobs_num": top}
        whole = after(job, tokens)
        outputs = self._outputs(whole, {"max_new_tokens": 1}, return_logprob=True, **asked)
        about, *_ = [output["meta_info"] async for output in outputs]
        own = about["input_token_logprobs"][1:]  # The first position has none.
        tops = about["input_top_logprobs"][1:] if top else [()] * len(own)
        return [
            Step(token, about["cached_tokens"], logprob=logprob, top_logprobs=_finite(likeliest))
            for token, (logprob, *_), likeliest in zip(tokens, own, tops, strict=True)
        ]

    async def _outputs(self, job: Job, params: Any, **asked: Any) -> AsyncGenerator[Any, None]:
        salt = job.cache_salt or None
        outputs = self._generate(
            input_ids=list(job.prompt), sampling_params=params, cache_salt=salt, **asked
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    _raise_if_aborted(output["meta_info"]["finish_reason"])
                    yield output
        except ValueError as error:  # It checks the sampling parameters' ranges.
            raise RequestError(str(error)) from None

    def _sampling_params(self, job: Job) -> dict[str, Any]:
        sampling, recipe = job.sampling, job.recipe if job.matcher is not None else None
        return {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p or 1.0,
            "top_k": (max(sampling.top_k or 0, 0) or -1) if sampling.top_p else 1,
            "min_p": sampling.min_p,
            "frequency_penalty": sampling.frequency_penalty,
            "presence_penalty": sampling.presence_penalty,
            "repetition_penalty": sampling.repetition_penalty,
            "logit_bias": {str(token): bias for token, bias in sampling.logit_bias.items()} or None,
            "sampling_seed": None if sampling.seed is None else sampling.seed % 2**63,
            "max_new_tokens": job.max_tokens,
            "stop_token_ids": sorted(job.end_tokens),
            "structural_tag": recipe and as_tag(seal(recipe, self._vocabulary)),
        }


def _raise_if_aborted(finish: Any) -> None:
    if finish and finish["type"] == "abort":
        is_busy = finish.get("status_code") == HTTPStatus.SERVICE_UNAVAILABLE
        raise (OverloadedError if is_busy else RuntimeError)(f"SGLang: {finish.get('message')}")


def _finite(entries: Sequence[Sequence[Any]]) -> list[tuple[int, float]]:
    return [(token, logprob) for logprob, token, *_ in entries if math.isfinite(logprob)]
