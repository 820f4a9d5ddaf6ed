"""One job on a canvas: from denoising steps to the tokens that they make final."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from toolrail.runtimes.interface import Job, Step
from toolrail.runtimes.sampler import Sampler, log_probabilities
from toolrail.sampling.denoising import Denoiser, DenoisingModel
from toolrail.sampling.model import generator_for
from toolrail.sampling.posterior import NoValidOutputError
from toolrail.sampling.schedules import Remasking


class CanvasDecoding:
    """The job's matcher has the last word on each token, since an automaton may allow too much.

    Where the two part, the rest is written from left to right under the matcher's masks.
    """

    def __init__(
        self, model: DenoisingModel, job: Job, length: int, remasking: Remasking, method: str
    ) -> None:
        self._model, self._job = model, job
        self._denoiser = Denoiser(
            self._predict,
            job.prompt,
            [-1] * length,
            job.automaton_position,
            remasking,
            job.sampling.temperature,
            generator_for(job.sampling.seed),
            method=method,
            end_tokens=job.end_tokens,
        )
        self._stride = math.ceil(length / remasking.steps)
        self._sampler: Sampler | None = None  # Once it goes from left to right.
        self._logprobs: dict[int, tuple[float, list[tuple[int, float]]]] = {}
        self._unbiased: dict[int, Tensor] = {}  # The latest pass's logits, by position.
        self._wants_more = False
        self._seconds = 0.0  # Outside the model, since the last token.
        self._sent = 0
        self.finished = False

    @torch.inference_mode()
    def advance(self) -> list[Step]:
        """One pass of the model, and the tokens that it made final."""
        job, denoiser, started = self._job, self._denoiser, time.perf_counter()
        sampler = self._sampler
        committed = self._write_under_masks(sampler) if sampler else self._denoise()
        self._seconds += time.perf_counter() - started
        if (top := job.sampling.top_logprobs) is not None:
            for position in committed:
                logits = self._unbiased[position].float().cpu().numpy()
                self._logprobs[position] = log_probabilities(logits, denoiser.canvas[position], top)
        self._unbiased, steps = {}, []
        for token in denoiser.settled[self._sent : job.max_tokens]:
            if not sampler and job.matcher is not None and not job.matcher.accept(token):
                self._leave_automaton()
                break
            steps.append(self._step(token))
        self.finished = denoiser.finished or self._sent == job.max_tokens
        return steps

    def _predict(self, prompt: Sequence[int], canvas: Sequence[int | None]) -> Tensor:
        started = time.perf_counter()
        logits: Tensor = self._model(prompt, canvas)
        if canvas[-1] is None:
            self._wants_more |= int(logits[-1].argmax()) not in self._job.end_tokens
        self._seconds -= time.perf_counter() - started
        masked = (position for position, token in enumerate(canvas) if token is None)
        self._unbiased = dict(zip(masked, logits, strict=True))
        if bias := self._job.sampling.logit_bias:
            logits = logits.to(torch.float32, copy=True)
            logits[:, list(bias)] += logits.new_tensor(list(bias.values()))
        return logits

    def _denoise(self) -> list[int]:
        try:
            return self._denoiser.step()
        except NoValidOutputError:
            if self._job.matcher is None:
                raise
            self._leave_automaton()
            return []

    def _leave_automaton(self) -> None:
        canvas = self._denoiser.canvas
        canvas[self._sent :] = [-1] * (len(canvas) - self._sent)
        self._sampler = Sampler(replace(self._job.sampling, logit_bias={}), self._job.prompt)

    def _write_under_masks(self, sampler: Sampler) -> list[int]:
        canvas, matcher, written = self._denoiser.canvas, self._job.matcher, []
        assert matcher is not None
        logits = self._predict(self._job.prompt, [None if token < 0 else token for token in canvas])
        mask = np.zeros((logits.shape[1] + 31) // 32, np.int32)
        for position, row in enumerate(logits[: self._stride].float().cpu().numpy(), self._sent):
            matcher.fill_mask(mask)
            canvas[position] = token = sampler.draw(row, mask)
            sampler.advance(token)
            matcher.accept(token)
            written.append(position)
            if matcher.finished:
                break
        return written

    def _step(self, token: int) -> Step:
        logprob, top = self._logprobs.pop(self._sent, (None, []))
        seconds = self._seconds if self._job.automaton_position else 0.0
        self._sent, self._seconds = self._sent + 1, 0.0
        return Step(token, 0, self._is_forced(), logprob, top, mask_seconds=seconds)

    def _is_forced(self) -> bool:
        """Whether the model would have written past the canvas, or the turn took all of it."""
        start, last = self._job.automaton_position, self._denoiser.canvas[-2:][0]
        is_full = last >= 0 and last not in self._job.end_tokens
        return bool(start and start.closes) and (self._wants_more or is_full)
