"""The embedded runtime: any causal language model that transformers can load."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from toolrail.runtimes.backend import Backend, Feed, Logits
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.options import check_context_length, read_options
from toolrail.runtimes.scheduler import Limits, Scheduler
from toolrail.runtimes.transformers.linear import pack_linear_layers, release_unpacked_weights
from toolrail.runtimes.transformers.loading import TransformersOptions, load_model
from toolrail.runtimes.transformers.packed import PackedBackend
from toolrail.runtimes.transformers.plain import PlainBackend
from toolrail.sampling.transformers import without_cudnn_attention

logger = logging.getLogger(__name__)

DEFAULT_CONTEXT_LENGTH = 32_768  # For models that state none, such as recurrent ones.

# The fixed cost of a forward pass, in units of one more token in it. Drafts gain about the same
# if it is off by a factor of two, so it is not measured at start-up.
CPU_PASS_COST = 8
GPU_PASS_COST = 64


def load(source: str, text: TextTools, flags: Sequence[str]) -> Scheduler:
    options = read_options("transformers", TransformersOptions, flags)
    if options.threads:
        torch.set_num_threads(options.threads)
    model = load_model(source, options)
    on_cpu = model.device.type == "cpu"
    config = model.config.get_text_config()
    stated = getattr(config, "max_position_embeddings", None)
    check_context_length(options.context_length, stated or None)
    limits = Limits(
        context_length=options.context_length or stated or DEFAULT_CONTEXT_LENGTH,
        vocabulary_size=len(text.vocabulary),
        embedding_size=config.vocab_size,
        max_batch=options.max_batch,
        max_queue=options.max_queue,
        prefill_chunk=options.prefill_chunk or (128 if on_cpu else 512),
        prefix_cache_bytes=options.prefix_cache_mb << 20,
        max_branches=options.max_batch,
    )
    if on_cpu:
        pack_linear_layers(model)
    backend: Backend[Any] = _packed_backend(model) or PlainBackend(model)
    drafter = None
    if backend.batches and options.draft_tokens:
        # A copy, because a tokenizer's settings are not safe to share between threads.
        tokenizer = copy.deepcopy(text.tokenizer)
        encode = partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=False)
        pass_cost = CPU_PASS_COST if on_cpu else GPU_PASS_COST
        drafter = Drafter(text.vocabulary, encode, options.draft_tokens, pass_cost)
    return Scheduler(backend, limits, drafter)


def _packed_backend(model: PreTrainedModel) -> PackedBackend | None:
    """The packed backend, if it is seen to give this model's own logits."""
    backend = None
    try:
        backend = PackedBackend(model)
        expected = _own_logits(model)
        backend.install()
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
        if np.linalg.norm(_probe(backend) - expected) <= tolerance * np.linalg.norm(expected):
            release_unpacked_weights(model, trial=partial(_probe, backend))
            return backend
        reason = "the logits differ"
    except Exception as error:  # A model's code can object in any way.
        reason = str(error)
    logger.info("This model can't be batched (%s): one job a pass, no drafts.", reason)
    if backend:
        backend.uninstall()
    return None


@torch.inference_mode()
@without_cudnn_attention()
def _own_logits(model: PreTrainedModel) -> Logits:
    """What the probe should give, from whole sequences and no cache."""
    rows = [
        model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
        for tokens in ([1, 2, 3, 4, 5, 8], [6, 7, 9, 1, 2])
    ]
    return torch.cat([rows[0][-1:], rows[1][-3:]]).float().cpu().numpy()


def _probe(backend: PackedBackend) -> Logits:
    """Logits of two sequences of different lengths, over two passes, with a token taken back."""
    one, other = backend.new_cache(), backend.new_cache()
    backend.forward([Feed(one, [1, 2, 3, 4, 5], 1), Feed(other, [6, 7, 3], 1)])
    other.crop(2)
    return np.concatenate(backend.forward([Feed(one, [8], 1), Feed(other, [9, 1, 2], 3)]))
