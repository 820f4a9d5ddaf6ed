"""GGUF models, through llama-cpp-python's bindings to llama.cpp's C interface."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.runtimes.backend import Feed
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.gguf import locate
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.llama_cpp.backend import LlamaBackend
from toolrail.runtimes.llama_cpp.model import Model
from toolrail.runtimes.llama_cpp.tokenizer import read_text_tools as read_text_tools
from toolrail.runtimes.options import (
    OptionParser,
    SchedulerOptions,
    at_least,
    check_context_length,
    read_options,
)
from toolrail.runtimes.scheduler import Limits, Scheduler

# llama.cpp claims the memory for its whole context at the start, so a model's own limit, often
# 128k tokens or more, is too much for a laptop.
DEFAULT_CONTEXT_LENGTH = 32_768
MAX_BATCH = 63  # Older builds have 64 sequences, and one is kept for copying a prefix.
ALL_LAYERS = 999
TRIAL_TOKENS = 12
MAX_PASS_COST = 64
SAMPLING_KEYS = {
    "temperature": "temp",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


@dataclass(frozen=True, slots=True)
class LlamaCppOptions(SchedulerOptions):
    gpu_layers: int = at_least(0, default=ALL_LAYERS)


def load(source: str, text: TextTools, flags: Sequence[str]) -> Scheduler:
    options = read_options("llama-cpp", LlamaCppOptions, flags)
    if options.max_batch > MAX_BATCH:
        OptionParser("llama-cpp", LlamaCppOptions).error(f"--max-batch can be at most {MAX_BATCH}")
    model = Model(locate(source), gpu_layers=min(options.gpu_layers, ALL_LAYERS))
    check_context_length(options.context_length, model.context_length)
    context_length = options.context_length or min(model.context_length, DEFAULT_CONTEXT_LENGTH)
    prefill_chunk = options.prefill_chunk or 512
    cells = max(context_length, TRIAL_TOKENS)
    pass_tokens = max(prefill_chunk, TRIAL_TOKENS) + options.max_batch * (1 + options.draft_tokens)
    backend = LlamaBackend(
        model,
        cells=cells,
        sequences=options.max_batch + 1,
        pass_tokens=min(pass_tokens, cells),
        threads=options.threads or max((os.cpu_count() or 1) // 2, 1),
    )
    limits = Limits(
        context_length=context_length,
        vocabulary_size=len(text.vocabulary),
        embedding_size=model.vocabulary_size,
        max_batch=options.max_batch if backend.batches else 1,
        max_queue=options.max_queue,
        prefill_chunk=prefill_chunk,
        prefix_cache_bytes=options.prefix_cache_mb << 20,
    )
    drafter = None
    if backend.batches and options.draft_tokens:
        drafter = Drafter(text.vocabulary, model.encode, options.draft_tokens, *_costs(backend))
    runtime = _Runtime(backend, limits, drafter)
    runtime.model = model
    return runtime


def _costs(backend: LlamaBackend) -> tuple[float, float]:
    """The fixed cost of a pass, and a lone token's whole cost, in units of one more token.

    They are measured, as builds differ widely. On a CPU, two tokens can take thrice as long as one.
    """

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        backend.forward([Feed(backend.new_cache(), [0] * tokens, tokens)])
        return time.perf_counter() - start

    few = TRIAL_TOKENS // 3
    lone, short, long = (min(seconds(n) for _ in range(3)) for n in (1, few, TRIAL_TOKENS))
    per_token = max((long - short) / (TRIAL_TOKENS - few), short / MAX_PASS_COST)
    return max(short / per_token - few, 0.0), lone / per_token


class _Runtime(Scheduler):
    model: Model

    def sampling_defaults(self) -> dict[str, str | None]:
        keys = SAMPLING_KEYS.items()
        return {name: self.model.metadata(f"general.sampling.{key}") or None for name, key in keys}

    def close(self) -> None:
        super().close()
        assert isinstance(self._backend, LlamaBackend)
        self._backend.close()
