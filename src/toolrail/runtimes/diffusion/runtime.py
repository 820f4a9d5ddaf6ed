"""The diffusion runtime: jobs take turns on one thread, a denoising step at a time."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from toolrail.chat.errors import RequestError
from toolrail.runtimes.checks import check_job
from toolrail.runtimes.diffusion.model import MaskedModel
from toolrail.runtimes.diffusion.options import read_options
from toolrail.runtimes.interface import Job, OverloadedError, Step
from toolrail.runtimes.sampler import log_probabilities
from toolrail.sampling.denoising import Denoiser, DenoisingModel
from toolrail.sampling.model import generator_for
from toolrail.sampling.posterior import TooLargeError
from toolrail.sampling.schedules import Remasking
from toolrail.vocabulary import Vocabulary


def load(source: str, tokenizer: Any, vocabulary: Vocabulary, flags: Sequence[str]) -> Diffusion:
    options = read_options(flags)
    if options.threads:
        torch.set_num_threads(options.threads)
    model = MaskedModel(
        source,
        device=options.device,
        dtype=options.dtype,
        trust_remote_code=options.trust_remote_code,
        _text_tools=(tokenizer, vocabulary),
    )
    family, stated = model._family, model._context_length
    if (context_length := options.context_length or stated) > stated:
        raise ValueError(f"--context-length {context_length} is more than the model's {stated}")
    if options.canvas and options.canvas >= context_length:
        raise ValueError(f"--canvas leaves no room for a prompt in a context of {context_length}")
    threshold = {} if options.threshold is None else {"threshold": options.threshold}
    schedule = options.schedule or family.schedule
    return Diffusion(
        model,
        len(vocabulary),
        context_length,
        options.canvas or family.canvas,
        Remasking(
            options.steps or family.steps, options.block or family.block, schedule, **threshold
        ),
        method=options.method,
        max_queue=options.max_queue,
        ends_turns=model._ends_turns,
    )


class Diffusion:
    def __init__(
        self,
        model: DenoisingModel,
        vocabulary_size: int,
        context_length: int,
        canvas: int,
        remasking: Remasking,
        *,
        method: str = "auto",
        max_queue: int = 256,
        ends_turns: bool = True,
    ) -> None:
        self.context_length, self.canvas, self.ends_turns = context_length, canvas, ends_turns
        self._model, self._vocabulary_size = model, vocabulary_size
        self._remasking, self._method = remasking, method
        self._places = threading.BoundedSemaphore(1 + max_queue)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="toolrail-diffusion")

    async def generate(self, job: Job) -> AsyncGenerator[Step, None]:
        """A token is yielded once all before it are committed. Closing skips the steps to come."""
        check_job(job, self.context_length, self._vocabulary_size)
        if job.matcher is not None and job.course is None:
            raise ValueError("the diffusion runtime can't follow masks: the job needs a course")
        if job.max_tokens <= 0:
            return
        if not self._places.acquire(blocking=False):
            raise OverloadedError("the runtime's queue is full")
        try:
            turn, loop = self._turn(job), asyncio.get_running_loop()
            while not turn.finished:
                for step in await loop.run_in_executor(self._worker, turn.advance):
                    yield step
        except TooLargeError as error:
            raise RequestError(f"The constraint is too large: {error}.") from None
        finally:
            self._places.release()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _turn(self, job: Job) -> _Turn:
        """Unless the turn is to be closed, `max_tokens` only cuts it, and so can't shape a call."""
        length = min(self.canvas, self.context_length - len(job.prompt))
        if job.course and job.course.closes:
            length = min(length, job.max_tokens)
        return _Turn(self._model, job, length, self._remasking, self._method)


class _Turn:
    def __init__(
        self, model: DenoisingModel, job: Job, length: int, remasking: Remasking, method: str
    ) -> None:
        self._model, self._job = model, job
        self._denoiser = Denoiser(
            self._predict,
            job.prompt,
            [-1] * length,
            job.course,
            remasking,
            job.sampling.temperature,
            generator_for(job.sampling.seed),
            method=method,
            end_tokens=job.end_tokens,
        )
        self._logprobs: dict[int, tuple[float, list[tuple[int, float]]]] = {}
        self._unbiased: dict[int, Tensor] = {}  # The latest pass's logits, by position.
        self._wants_more = False
        self._model_seconds = self._other_seconds = 0.0
        self._sent = 0
        self.finished = False

    def _predict(self, prompt: Sequence[int], canvas: Sequence[int | None]) -> Tensor:
        started = time.perf_counter()
        logits: Tensor = self._model(prompt, canvas)
        if canvas[-1] is None:
            self._wants_more |= int(logits[-1].argmax()) not in self._job.end_tokens
        self._model_seconds = time.perf_counter() - started
        masked = (position for position, token in enumerate(canvas) if token is None)
        self._unbiased = dict(zip(masked, logits, strict=True))
        if bias := self._job.sampling.logit_bias:
            logits = logits.to(torch.float32, copy=True)
            logits[:, list(bias)] += logits.new_tensor(list(bias.values()))
        return logits

    def advance(self) -> list[Step]:
        """One denoising step, and the tokens that it made final."""
        job, denoiser, started = self._job, self._denoiser, time.perf_counter()
        committed = denoiser.step()
        self._other_seconds += time.perf_counter() - started - self._model_seconds
        if (top := job.sampling.top_logprobs) is not None:
            for position in committed:
                logits = self._unbiased[position].float().cpu().numpy()
                self._logprobs[position] = log_probabilities(logits, denoiser.canvas[position], top)
        self._unbiased = {}
        settled, steps = denoiser.settled[: job.max_tokens], []
        self.finished = denoiser.finished or len(settled) == job.max_tokens
        for token in settled[self._sent :]:
            # The automaton doesn't count calls. Past the matcher's limit, the turn is cut.
            if job.matcher is not None and not job.matcher.accept(token):
                self.finished = True
                break
            steps.append(self._step(token))
        return steps

    def _step(self, token: int) -> Step:
        logprob, top = self._logprobs.pop(self._sent, (None, []))
        seconds = self._other_seconds if self._job.course else 0.0
        self._sent, self._other_seconds = self._sent + 1, 0.0
        return Step(token, 0, self._is_forced(), logprob, top, mask_seconds=seconds)

    def _is_forced(self) -> bool:
        """Whether the model would have written past the canvas, or the turn took all of it."""
        job, last = self._job, self._denoiser.canvas[-2:][0]
        is_full = last >= 0 and last not in job.end_tokens
        return bool(job.course and job.course.closes) and (self._wants_more or is_full)
