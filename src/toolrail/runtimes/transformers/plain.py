"""One job to a pass, on the model's own cache: right for any model that transformers can run."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from toolrail.runtimes.backend import Feed, Logits
from toolrail.runtimes.transformers.caches import tensor_bytes
from toolrail.sampling.transformers import rope_parameters, without_cudnn_attention

# The argument has had several names across architectures and versions.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems")


class PlainCache:
    """The model's own cache may forget, so it is reused whole or not at all."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.state: Any = None

    @property
    def nbytes(self) -> int:
        return tensor_bytes(self.state)

    def resumable(self, length: int) -> int:
        return length if length == len(self.tokens) else 0

    def mark(self, length: int) -> None:
        pass

    def crop(self, length: int) -> None:
        if length != len(self.tokens):
            raise NotImplementedError("this model's cache cannot be cropped")

    def copy(self, length: int) -> PlainCache:
        self.crop(length)
        return copy.deepcopy(self)


class PlainBackend:
    batches = False

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._device = model.device
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in parameters), "cache")
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        # Past this length LongRoPE encodes all positions anew, which voids the cache.
        rope = rope_parameters(model)
        is_long = rope.get("rope_type") == "longrope"
        self._rope_switch = rope["original_max_position_embeddings"] if is_long else 0
        self._one_by_one = not self._resumes_in_chunks()

    def new_cache(self) -> PlainCache:
        return PlainCache()

    def forward(self, feeds: Sequence[Feed[PlainCache]]) -> list[Logits]:
        results = []
        for cache, tokens, wanted in feeds:
            size = 1 if self._one_by_one and cache.state is not None else len(tokens)
            for start in range(0, len(tokens), size):
                row = self._extend(cache, tokens[start : start + size])
            results.append(row[:wanted])
        return results

    def _resumes_in_chunks(self) -> bool:
        """Some recurrent layers, such as Mamba 1's, ignore their state if given several tokens."""
        cache = PlainCache()
        self._extend(cache, range(1, 17))
        if not any(getattr(cache.state, "is_linear", [True])):
            return True  # Attention only.
        chunked = self._extend(cache.copy(16), [1, 2])
        self._extend(cache, [1])
        stepped = self._extend(cache, [2])
        tolerance = 2e-5 if self._model.dtype == torch.float32 else 0.03
        return bool(np.linalg.norm(chunked - stepped) <= tolerance * np.linalg.norm(stepped))

    @torch.inference_mode()
    @without_cudnn_attention()
    def _extend(self, cache: PlainCache, tokens: Sequence[int]) -> Logits:
        if len(cache.tokens) <= self._rope_switch < len(cache.tokens) + len(tokens):
            cache.state = None
        # A model that returns no cache is given the whole text each time.
        inputs = [*cache.tokens, *tokens] if cache.state is None else tokens
        output = self._model(
            input_ids=torch.tensor([inputs], device=self._device),
            use_cache=True,
            **{self._cache_name: cache.state},
            **self._options,
        )
        cache.state = output.get(self._cache_name)
        cache.tokens += tokens
        row: Logits = output.logits[0, -1:].float().cpu().numpy()
        return row
