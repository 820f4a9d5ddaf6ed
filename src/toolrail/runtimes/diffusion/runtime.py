"""The diffusion runtime: jobs take turns on one thread, a denoising step at a time."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from toolrail.chat.errors import RequestError
from toolrail.pacing import Caller, current_caller
from toolrail.runtimes.checks import check_job
from toolrail.runtimes.diffusion.decoding import CanvasDecoding
from toolrail.runtimes.diffusion.model import MaskedModel
from toolrail.runtimes.diffusion.tokenizer import read_tokenizer
from toolrail.runtimes.interface import Job, OverloadedError, Step, TextTools
from toolrail.runtimes.options import DTYPES, at_least, check_context_length, flag, read_options
from toolrail.sampling.denoising import DenoisingModel
from toolrail.sampling.parallel import METHODS
from toolrail.sampling.posterior import TooLargeError
from toolrail.sampling.schedules import SCHEDULES, Remasking


@dataclass(frozen=True, slots=True)
class DiffusionOptions:
    """None takes the model's own, or its family's."""

    canvas: int | None = at_least(1)
    steps: int | None = at_least(1)
    block: int | None = at_least(1)
    schedule: str | None = flag(None, choices=SCHEDULES)
    free_schedule: str | None = flag(None, choices=SCHEDULES)
    threshold: float | None = flag(None, type=float)
    method: str = flag("auto", choices=METHODS)
    device: str = "auto"
    dtype: str = flag("auto", choices=DTYPES)
    threads: int | None = at_least(1)
    context_length: int | None = at_least(1)
    max_queue: int = at_least(0, default=256)
    trust_remote_code: bool = flag(False, action="store_true")


def _read_options(flags: Sequence[str]) -> DiffusionOptions:
    options = read_options("diffusion", DiffusionOptions, flags)
    if options.threshold is not None:
        if "threshold" not in (options.schedule, options.free_schedule):
            raise ValueError("--threshold needs --schedule threshold")
        if not 0 <= options.threshold <= 1:
            raise ValueError(f"--threshold must be from 0 to 1, not {options.threshold}")
    return options


def read_text_tools(source: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools:
    _read_options(flags)  # A bad flag shouldn't wait for a download.
    return TextTools(*read_tokenizer(source, chat_template))


def load(source: str, text: TextTools, flags: Sequence[str]) -> Diffusion:
    options = _read_options(flags)
    if options.threads:
        torch.set_num_threads(options.threads)
    model = MaskedModel(
        source,
        device=options.device,
        dtype=options.dtype,
        trust_remote_code=options.trust_remote_code,
        _text_tools=(text.tokenizer, text.vocabulary),
    )
    check_context_length(options.context_length, model._context_length)
    family, context_length = model._family, options.context_length or model._context_length
    if options.canvas and options.canvas >= context_length:
        raise ValueError(f"--canvas leaves no room for a prompt in a context of {context_length}")
    threshold = {} if options.threshold is None else {"threshold": options.threshold}
    steps, block = options.steps or family.steps, options.block or family.block
    return Diffusion(
        model,
        len(text.vocabulary),
        context_length,
        options.canvas or family.canvas,
        Remasking(steps, block, options.schedule or "confidence", **threshold),
        free_schedule=options.free_schedule or options.schedule or family.free_schedule,
        method=options.method,
        max_queue=options.max_queue,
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
        free_schedule: str | None = None,
        method: str = "auto",
        max_queue: int = 256,
    ) -> None:
        self.context_length, self.canvas = context_length, canvas
        self._model, self._vocabulary_size = model, vocabulary_size
        self._remasking, self._method = remasking, method
        self._free_remasking = replace(remasking, schedule=free_schedule or remasking.schedule)
        self._places = threading.BoundedSemaphore(1 + max_queue)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="toolrail-diffusion")

    async def generate(self, job: Job) -> AsyncGenerator[Step, None]:
        """A token is yielded once all before it are committed. Closing skips the steps to come."""
        check_job(job, self.context_length, self._vocabulary_size)
        if job.matcher is not None and job.automaton_position is None:
            raise ValueError("the diffusion runtime can't follow masks: the job needs an automaton")
        if job.max_tokens <= 0:
            return
        if not self._places.acquire(blocking=False):
            raise OverloadedError("the runtime's queue is full")
        try:
            decoding, loop = self._decoding(job), asyncio.get_running_loop()
            caller = current_caller.get() or Caller()
            while not decoding.finished:
                async with caller.threads:  # Many choices get no more turns than two.
                    steps = await loop.run_in_executor(self._worker, decoding.advance)
                for step in steps:
                    yield step
        except TooLargeError as error:
            raise RequestError(f"The constraint is too large: {error}.") from None
        finally:
            self._places.release()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _decoding(self, job: Job) -> CanvasDecoding:
        """Unless the turn is to be closed, `max_tokens` only cuts it, and so can't shape a call."""
        length = min(self.canvas, self.context_length - len(job.prompt))
        if job.automaton_position and job.automaton_position.closes:
            length = min(length, job.max_tokens)
        remasking = self._remasking if job.automaton_position else self._free_remasking
        return CanvasDecoding(self._model, job, length, remasking, self._method)
