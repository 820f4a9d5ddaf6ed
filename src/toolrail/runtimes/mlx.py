"""Models on MLX, Apple's engine: mlx-lm supplies the layers, and our scheduler the rest."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from huggingface_hub import snapshot_download
from mlx.utils import tree_flatten
from mlx_lm import utils
from mlx_lm.models.cache import KVCache, can_trim_prompt_cache, make_prompt_cache, trim_prompt_cache

from toolrail.runtimes.backend import Feed, Logits
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.options import (
    DTYPES,
    SchedulerOptions,
    check_context_length,
    flag,
    read_options,
)
from toolrail.runtimes.scheduler import Limits, Scheduler
from toolrail.vocabulary.locations import finder

logger = logging.getLogger(__name__)

DEFAULT_CONTEXT_LENGTH = 32_768  # For models that state none, such as recurrent ones.
PASS_COST = 10  # The fixed cost of a forward pass, in units of one more token in it.
GRANITE_LAYERS = {"full_attention": "attention", "linear_attention": "mamba"}


@dataclass(frozen=True, slots=True)
class MlxOptions(SchedulerOptions):
    dtype: str = flag("auto", choices=DTYPES)


def load(source: str, text: TextTools, flags: Sequence[str]) -> Scheduler:
    options = read_options("mlx", MlxOptions, flags)
    if options.threads:
        raise ValueError("MLX chooses its own threads, so it doesn't take --threads")
    try:
        config = _read_config(source)
        model = _load_model(source, config, options.dtype)
        backend = MlxBackend(model)
        embedding_size = backend.forward([Feed(backend.new_cache(), [0], 1)])[0].shape[1]
    except Exception as error:  # The hub client and each model's code have errors of their own.
        raise ValueError(f"MLX can't load it: {' '.join(str(error).split()):.300}") from error
    logger.info("Running on MLX, on the %s", mx.default_device().type.name.upper())
    stated = (config.get("text_config") or config).get("max_position_embeddings")
    check_context_length(options.context_length, stated)
    limits = Limits(
        context_length=options.context_length or stated or DEFAULT_CONTEXT_LENGTH,
        vocabulary_size=len(text.vocabulary),
        embedding_size=embedding_size,
        max_batch=options.max_batch,
        max_queue=options.max_queue,
        prefill_chunk=options.prefill_chunk or 512,
        prefix_cache_bytes=options.prefix_cache_mb << 20,
        max_branches=options.max_batch,
    )
    drafter = None
    # Only full attention can always take a wrong guess back.
    if options.draft_tokens and all(type(layer) is KVCache for layer in make_prompt_cache(model)):
        # A copy, because a tokenizer's settings are not safe to share between threads.
        tokenizer = copy.deepcopy(text.tokenizer)
        encode = partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=False)
        drafter = Drafter(text.vocabulary, encode, options.draft_tokens, PASS_COST)
    return Scheduler(backend, limits, drafter)


def can_load(source: str) -> bool:
    """Whether mlx-lm has this architecture, and understands its config. Fetches no weights."""
    try:
        config = _read_config(source)
        model, settings = utils._get_classes(config)
        model(settings.from_dict(config))  # Its arrays are lazy, so this takes no memory.
    except Exception:  # A model's code can object in any way.
        return False
    return True


def _read_config(source: str) -> dict[str, Any]:
    if not (path := finder(source)("config.json")):
        raise ValueError("it has no config.json")
    config = _with_flat_rope(utils.load_config(path.parent))
    if config.get("model_file"):
        raise ValueError("it needs code of its own, which is never run")
    if config.get("model_type") == "granitemoehybrid":  # mlx-lm knows only the older spellings.
        config["layer_types"] = [GRANITE_LAYERS.get(kind, kind) for kind in config["layer_types"]]
        config["position_embedding_type"] = config.get("position_embedding_type") or "nope"
    return config


def _with_flat_rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 saves `rope_parameters`, which most of mlx-lm passes over for a default."""
    rope = config.get("rope_parameters") or {}
    local = rope.get("sliding_attention") or {}
    rope = rope.get("full_attention", rope)
    flat = {
        "rope_theta": rope.get("rope_theta"),
        "rope_scaling": rope if rope.get("rope_type", "default") != "default" else None,
        "partial_rotary_factor": rope.get("partial_rotary_factor"),
        "rope_local_base_freq": local.get("rope_theta"),
        "text_config": config.get("text_config") and _with_flat_rope(config["text_config"]),
    }
    return {**config, **{name: value for name, value in flat.items() if value}}


def _load_model(source: str, config: dict[str, Any], dtype: str) -> Any:
    if not Path(source).is_dir():
        source = snapshot_download(source, allow_patterns=["*.json", "model*.safetensors"])
    model, _ = utils.load_model(Path(source), lazy=True, model_config=config)
    if dtype == "auto" and mx.default_device() == mx.cpu:
        dtype = "float32"  # Its 16-bit arithmetic is emulated.
    if dtype != "auto":
        model.set_dtype(getattr(mx, dtype))
    utils.maybe_set_recommended_wired_limit()  # Or macOS may page the weights out.
    mx.eval(model)  # An array that is still lazy can't be used on the scheduler's thread.
    return model


class MlxCache:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.layers: list[Any] = []  # Made by the first pass, on the thread that uses them.

    @property
    def arrays(self) -> list[Any]:
        leaves = tree_flatten([layer.state for layer in self.layers])
        return [leaf for _, leaf in leaves if isinstance(leaf, mx.array)]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def resumable(self, length: int) -> int:
        if length == len(self.tokens):
            return length
        # A chunked layer claims to be trimmable even once it has dropped its start.
        has_forgotten = any(getattr(layer, "start_position", 0) for layer in self.layers)
        return length if can_trim_prompt_cache(self.layers) and not has_forgotten else 0

    def mark(self, length: int) -> None:
        pass

    def crop(self, length: int) -> None:
        if self.resumable(length) != length:
            raise NotImplementedError("this model's cache cannot be cropped")
        if excess := len(self.tokens) - length:
            trim_prompt_cache(self.layers, excess)
            del self.tokens[length:]

    def copy(self, length: int) -> MlxCache:
        other = MlxCache()
        other.tokens, other.layers = self.tokens[:], copy.deepcopy(self.layers)
        other.crop(length)
        return other


class MlxBackend:
    batches = False

    def __init__(self, model: Any) -> None:
        self._model = model

    def new_cache(self) -> MlxCache:
        return MlxCache()

    def forward(self, feeds: Sequence[Feed[MlxCache]]) -> list[Logits]:
        results = []
        for cache, tokens, wanted in feeds:
            unwanted = len(tokens) - wanted
            if unwanted:  # MLX is lazy, so logits that nobody reads are never computed.
                self._extend(cache, tokens[:unwanted])
                mx.eval(cache.arrays)
                mx.clear_cache()
            rows = np.empty((0, 0), np.float32)
            if wanted:
                logits = self._extend(cache, tokens[unwanted:]).astype(mx.float32)
                mx.eval(logits, cache.arrays)
                rows = np.array(logits)
            results.append(rows)
        return results

    def _extend(self, cache: MlxCache, tokens: Sequence[int]) -> Any:
        cache.layers = cache.layers or make_prompt_cache(self._model)
        logits = self._model(mx.array([list(tokens)]), cache=cache.layers)[0]
        cache.tokens += tokens
        return logits
