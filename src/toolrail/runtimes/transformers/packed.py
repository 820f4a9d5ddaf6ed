"""Batching without padding, for models whose every layer attends to the whole past.

The feeds of a pass are joined into one row, so each weight is read once for all of them. Only
attention tells them apart: ours, plugged in through transformers' attention interface, runs each
feed against its own cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from toolrail.runtimes.backend import Feed, Logits
from toolrail.sampling.transformers import without_cudnn_attention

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
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape[2] < end:
            past = (rows if buffer is None else buffer)[:, :, :start]
            buffer = self._buffers[name] = _resized(past, end)
        buffer.narrow(2, start, end - start).copy_(rows)
        return buffer.narrow(2, 0, end)


def _resized(rows: Tensor, length: int) -> Tensor:
    """A copy of `rows` with room for `length` and some growth."""
    buffer = rows.new_empty(1, rows.shape[1], length + length // 4 + 64, rows.shape[3])
    buffer[:, :, : rows.shape[2]] = rows
    return buffer


class _Segment(NamedTuple):
    """One feed's stretch of the joined row."""

    cache: PackedCache
    length: int
    mask: Tensor | None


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
    @without_cudnn_attention()
    def forward(self, feeds: Sequence[Feed[PackedCache]]) -> list[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        segments = []
        for feed in feeds:
            past = len(feed.cache.tokens)
            tokens += feed.tokens
            positions += range(past, past + len(feed.tokens))
            wanted += range(len(tokens) - feed.wanted, len(tokens))
            mask = self._causal_mask(past, len(feed.tokens))
            segments.append(_Segment(feed.cache, len(feed.tokens), mask))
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
    toolrail_segments: Sequence[_Segment],
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("this model's attention is not plain causal attention")
    # This loop runs for every job in every layer, so it keeps to the cheapest tensor operations.
    lengths = [segment.length for segment in toolrail_segments]
    parts = (states.split_with_sizes(lengths, 2) for states in (query, key, value))
    outputs = []
    for (cache, _, mask), queries, keys, values in zip(toolrail_segments, *parts, strict=True):
        keys = cache.write((id(module), "keys"), keys)
        values = cache.write((id(module), "values"), values)
        outputs.append(_attend(queries, keys, values, mask, scaling))
    return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    # Heads that share keys become further rows of one head, so the keys are read once.
    _, heads, length, width = query.shape
    shared_heads = keys.shape[1]
    rows = query.reshape(1, shared_heads, -1, width)
    if mask is not None:
        mask = mask.repeat(heads // shared_heads, 1)
    output = nn.functional.scaled_dot_product_attention(rows, keys, values, mask, scale=scale)
    return output.reshape(1, heads, length, -1)
