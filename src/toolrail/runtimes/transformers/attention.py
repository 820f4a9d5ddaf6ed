"""Attention over a joined row: each feed against its own cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolrail.runtimes.transformers.segment import Segment

_UNSUPPORTED = ("softcap", "position_bias")


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    toolrail_segments: Sequence[Segment],
    toolrail_windows: dict[Any, int],
    scaling: float | None = None,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """`toolrail_windows` has the config's window for each sliding layer, and `s_aux` the sinks."""
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("its attention is not plain causal attention")
    # Some models state a window only to their mask, and a short trial wouldn't show that.
    if sliding_window != toolrail_windows.get(getattr(module, "layer_idx", None)):
        raise NotImplementedError("its attention and its config disagree about the window")
    # This loop runs for every job in every layer, so it keeps to the cheapest tensor operations.
    lengths = [segment.length for segment in toolrail_segments]
    parts = (states.split_with_sizes(lengths, 2) for states in (query, key, value))
    outputs = []
    for segment, queries, keys, values in zip(toolrail_segments, *parts, strict=True):
        cache = segment.cache
        if sliding_window:
            back = min(len(cache.tokens), sliding_window - 1)
            keys = cache.write_held((module, "keys"), keys, back)
            values = cache.write_held((module, "values"), values, back)
        else:
            keys = cache.write((module, "keys"), keys)
            values = cache.write((module, "values"), values)
        mask = _mask(segment, keys, sliding_window, query.shape[1] // key.shape[1])
        outputs.append(_attend(queries, keys, values, mask, scaling, s_aux))
    return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None


def _mask(segment: Segment, keys: Tensor, window: int | None, group: int) -> Tensor | None:
    if segment.length == 1:
        return None
    if (window, group) not in segment.masks:
        back = keys.shape[2] - segment.length
        hidden = keys.new_full((segment.length, keys.shape[2]), -torch.inf)
        mask = hidden.triu(back + 1)
        if window:
            mask += hidden.tril(back - window)
        segment.masks[window, group] = mask.repeat(group, 1)
    return segment.masks[window, group]


def _attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    scale: float | None,
    sinks: Tensor | None,
) -> Tensor:
    # Heads that share keys become further rows of one head, so the keys are read once.
    _, heads, length, width = query.shape
    rows = query.reshape(1, keys.shape[1], -1, width)
    attend = nn.functional.scaled_dot_product_attention
    if sinks is None and rows.shape[2] == 1 and rows.is_cpu and rows.dtype == torch.bfloat16:
        # The kernel for a single row is several times slower than the one for two.
        twice = torch.cat([rows, rows], 2)
        output = attend(twice, keys, values, scale=scale)[:, :, :1]
    elif sinks is None:
        output = attend(rows, keys, values, mask, scale=scale)
    else:  # A sink is one more score for each head, whose value is zero.
        scores = rows @ keys.mT * (scale or width**-0.5)
        if mask is not None:
            scores += mask
        sinks = sinks.repeat_interleave(length).view(*rows.shape[:3], 1)
        weights = torch.cat([scores, sinks], dim=-1).softmax(-1)
        output = weights[..., :-1].to(values.dtype) @ values
    return output.reshape(1, heads, length, -1)
