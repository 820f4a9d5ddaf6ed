"""Batching without padding, for models whose every layer attends to the whole past.

The feeds of a pass are joined into one row, so each weight is read once for all of them. Only
attention tells them apart: ours, plugged in through transformers' attention interface, runs each
feed against its own cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from toolrail.runtimes.backend import Feed, Logits

ATTENTION = "toolrail_packed"
_UNSUPPORTED = ("sliding_window", "softcap", "s_aux", "position_bias")


class PackedCache:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        # For each layer's keys and values, [1, heads, capacity, width]. Rows past the tokens are
        # scratch, which makes cropping free and a failed pass harmless.
        self._buffers: dict[tuple[int, str], Tensor] = {}

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def can_crop(self, length: int) -> bool:
        return length <= len(self.tokens)

    def crop(self, length: int) -> None:
        del self.tokens[length:]

    def copy(self, length: int) -> PackedCache:
        other = type(self)()
        for name, buffer in self._buffers.items():
            other._buffers[name] = _resized(buffer[:, :, :length], length)
        other.tokens = self.tokens[:length]
        return other

    def write(self, name: tuple[int, str], rows: Tensor) -> Tensor:
        """Put `rows` after those of the cached tokens, and return them all."""
        start = len(self.tokens)
        end = start + rows.shape[2]
        buffer = self._buffers.get(name, rows[:, :, :0])
        if buffer.shape[2] < end:
            buffer = self._buffers[name] = _resized(buffer[:, :, :start], end)
        buffer[:, :, start:end] = rows
        return buffer[:, :, :end]


def _resized(rows: Tensor, length: int) -> Tensor:
    """A copy of `rows` with room for `length` and some growth."""
    buffer = rows.new_empty(1, rows.shape[1], length + length // 4 + 64, rows.shape[3])
    buffer[:, :, : rows.shape[2]] = rows
    return buffer


class PackedBackend:
    batches = True

    def __init__(self, model: PreTrainedModel) -> None:
        AttentionInterface.register(ATTENTION, _attention)
        model.set_attn_implementation(ATTENTION)
        self._model = model
        self._device, self._dtype = model.device, model.dtype

    def new_cache(self) -> PackedCache:
        return PackedCache()

    @torch.inference_mode()
    def forward(self, feeds: Sequence[Feed[PackedCache]]) -> list[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        segments = []
        for feed in feeds:
            start, past = len(tokens), len(feed.cache.tokens)
            tokens += feed.tokens
            positions += range(past, past + len(feed.tokens))
            wanted += range(len(tokens) - feed.wanted, len(tokens))
            mask = self._causal_mask(past, len(feed.tokens))
            segments.append((feed.cache, slice(start, len(tokens)), mask))
        output = self._model(
            input_ids=self._indices(tokens)[None],
            position_ids=self._indices(positions)[None],
            logits_to_keep=self._indices(wanted),
            use_cache=False,
            toolrail_segments=segments,
        )
        results = output.logits[0].float().cpu().split([feed.wanted for feed in feeds])
        for feed in feeds:
            feed.cache.tokens += feed.tokens
        return [rows.numpy() for rows in results]

    def _indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)

    def _causal_mask(self, past: int, new: int) -> Tensor | None:
        if new == 1:
            return None
        mask = torch.full((new, past + new), -torch.inf, dtype=self._dtype, device=self._device)
        return mask.triu_(past + 1)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    toolrail_segments: Sequence[tuple[PackedCache, slice, Tensor | None]],
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("this model's attention is not plain causal attention")
    outputs = []
    for cache, span, mask in toolrail_segments:
        keys = cache.write((id(module), "keys"), key[:, :, span])
        values = cache.write((id(module), "values"), value[:, :, span])
        outputs.append(_attend(query[:, :, span], keys, values, mask, scaling))
    return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    attend = nn.functional.scaled_dot_product_attention
    if mask is not None:
        return attend(query, keys, values, mask, scale=scale, enable_gqa=True)
    # For a single token, the heads that share keys become rows, so the keys are read once.
    grouped = query.reshape(1, keys.shape[1], -1, query.shape[3])
    return attend(grouped, keys, values, scale=scale).reshape(1, query.shape[1], 1, -1)
