"""One job to a pass, on the model's own cache: right for any model that transformers can run."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedModel

from toolrail.runtimes.backend import Feed, Logits

# The argument has had several names across architectures and versions.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems")


class PlainCache:
    """Sliding windows and recurrent states forget, so this is reused whole or not at all."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.state: Any = None

    @property
    def nbytes(self) -> int:
        return _tensor_bytes(self.state, set())

    def can_crop(self, length: int) -> bool:
        return length == len(self.tokens)

    def crop(self, length: int) -> None:
        if not self.can_crop(length):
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
        self._rope_switch = rope_switch(model)

    def new_cache(self) -> PlainCache:
        return PlainCache()

    def forward(self, feeds: Sequence[Feed[PlainCache]]) -> list[Logits]:
        return [self._forward(*feed) for feed in feeds]

    @torch.inference_mode()
    def _forward(self, cache: PlainCache, tokens: Sequence[int], wanted: int) -> Logits:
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
        rows: Logits = output.logits[0, -1:].float().cpu().numpy()
        return rows[:wanted]


def rope_switch(model: PreTrainedModel) -> int:
    """The length past which LongRoPE encodes all positions anew, voiding the cache. Else 0."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else 0


def _tensor_bytes(value: object, seen: set[int]) -> int:
    if id(value) in seen or isinstance(value, type):
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return value.untyped_storage().nbytes()
    if not isinstance(value, list | tuple):
        value = list(
            (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
        )
    return sum(_tensor_bytes(item, seen) for item in value)
