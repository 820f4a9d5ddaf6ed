"""A loaded transformers model as a sampler's model."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from toolrail.sampling.model import Model

_SPARE_SLOTS = 256
_takes_trees: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_cudnn_lock = threading.Lock()
_cudnn_found: list[bool] = []


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN, which torch prefers on an H100, plans anew for each length: here, for each token.

    The setting is the whole process's, so the last thread to leave restores what the first found.
    """
    with _cudnn_lock:
        _cudnn_found.append(torch.backends.cuda.cudnn_sdp_enabled())  # type: ignore[no-untyped-call]
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _cudnn_lock:
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_found.pop())


@contextmanager
def as_model(model: Any) -> Iterator[Model]:
    """Dropout is off meanwhile, as a model made from a config starts out in training mode."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        if model not in _takes_trees:
            # Unlike the runtime, a sampler may go past the length where dynamic RoPE rescales.
            is_static = rope_parameters(model).get("rope_type") != "dynamic"
            _takes_trees[model] = is_static and attends_fully(model) and _agrees_on_a_tree(model)
        yield TokenTree(model) if _takes_trees[model] else functools.partial(_recomputed, model)
    finally:
        for module in training:
            module.training = True


class TokenTree:
    """One cache for all sequences, with a slot for each distinct prefix.

    A pass feeds the new tokens of every sequence as one row, and its attention mask shows each
    token only its own ancestors. So the prompt is stored once, and resampling copies nothing.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache = DynamicCache(config=model.config)
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if is_renamed else "past_key_values"
        self._slots: dict[tuple[int, int], int] = {}  # By the parent's slot and the token.

    @torch.inference_mode()
    @without_cudnn_attention()
    def __call__(self, sequences: list[list[int]]) -> Tensor:
        _check_tokens(self._model, sequences)
        cached = self._cache.get_seq_length()
        fed: list[tuple[int, list[int], int]] = []
        paths = [self._path(sequence, cached, fed) for sequence in sequences]
        is_chain = not cached and len(sequences) == 1
        logits: Tensor = self._model(
            input_ids=self._indices([token for token, _, _ in fed])[None],
            position_ids=self._indices([position for _, _, position in fed])[None],
            attention_mask=None if is_chain else self._mask(cached, fed),
            use_cache=True,
            logits_to_keep=self._indices([path[-1] - cached for path in paths]),
            **{self._cache_name: self._cache},
        ).logits[0]
        self._prune(sorted(set().union(*paths)))
        return logits

    def _path(
        self, sequence: list[int], cached: int, fed: list[tuple[int, list[int], int]]
    ) -> list[int]:
        """The sequence's slots. New ones join `fed`, and so does the last, for its logits."""
        path = [-1]
        for position, token in enumerate(sequence):
            slot = self._slots.get((path[-1], token))
            if slot is None or position == len(sequence) - 1:
                slot = cached + len(fed)
                self._slots.setdefault((path[-1], token), slot)
                fed.append((token, path, position))
            path.append(slot)
        del path[0]
        return path

    def _mask(self, cached: int, fed: list[tuple[int, list[int], int]]) -> Tensor:
        hidden = np.ones((len(fed), cached + len(fed)), np.bool_)
        for row, (_, path, position) in enumerate(fed):
            hidden[row, path[: position + 1]] = False
        dtype, device = self._model.dtype, self._model.device
        mask = torch.zeros(hidden.shape, dtype=dtype, device=device)
        mask.masked_fill_(torch.from_numpy(hidden).to(device), torch.finfo(dtype).min)
        return mask[None, None]

    def _prune(self, live: list[int]) -> None:
        """Abandoned branches stay for a while, because a retry may come back to them."""
        if self._cache.get_seq_length() <= len(live) * 5 // 4 + _SPARE_SLOTS:
            return
        kept = self._indices(live)
        layer: Any
        for layer in self._cache.layers:
            layer.keys = layer.keys[:, :, kept.to(layer.keys.device)]
            layer.values = layer.values[:, :, kept.to(layer.values.device)]
        moved = {-1: -1} | {slot: place for place, slot in enumerate(live)}
        self._slots = {
            (moved[parent], token): moved[slot]
            for (parent, token), slot in self._slots.items()
            if slot in moved
        }

    def _indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


@torch.inference_mode()
@without_cudnn_attention()
def _recomputed(model: Any, sequences: list[list[int]]) -> Tensor:
    """Slow, but right for any model: sliding windows, recurrent layers, ALiBi."""
    _check_tokens(model, sequences)
    rows = (torch.tensor([sequence], device=model.device) for sequence in sequences)
    return torch.stack([model(input_ids=row, use_cache=False).logits[0, -1] for row in rows])


def _check_tokens(model: Any, sequences: list[list[int]]) -> None:
    if not all(sequences):
        raise ValueError("a transformers model needs a prompt of at least one token")
    size = model.config.get_text_config().vocab_size
    # All share the prompt, and the model itself chose the rest.
    if strays := [token for token in sequences[0] if not 0 <= token < size]:
        raise ValueError(f"the prompt has token {strays[0]}, but the model's are 0 to {size - 1}")


def rope_parameters(model: Any) -> dict[str, Any]:
    return getattr(model.config.get_text_config(), "rope_parameters", None) or {}


def attends_fully(model: Any) -> bool:
    """Rules out what a short probe wouldn't show: windows, and length-dependent positions."""
    is_long = rope_parameters(model).get("rope_type") == "longrope"
    if is_long or not model._supports_attention_backend:
        return False
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


def _agrees_on_a_tree(model: Any) -> bool:
    try:
        found = TokenTree(model)([[1, 2, 3, 2], [1, 3, 1]])[1].float()
    except Exception:  # A model's code can object in any way.
        return False
    expected = _recomputed(model, [[1, 3, 1]])[0].float()
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.05
    return bool((found - expected).norm() <= tolerance * expected.norm())
