"""Batching without padding.

The feeds of a pass are joined into one row, so each weight is read once for all of them. Only the
layers that look back tell them apart, and those run each feed against its own cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from toolrail.runtimes.backend import Feed, Logits
from toolrail.runtimes.transformers.attention import packed_attention
from toolrail.runtimes.transformers.caches import PackedCache, SnapshotCache
from toolrail.runtimes.transformers.recurrent import RecurrentLayer, recurrent_layers
from toolrail.runtimes.transformers.segment import Segment
from toolrail.sampling.transformers import attends_fully, rope_parameters, without_cudnn_attention

ATTENTION = "toolrail_packed"
RECURRENT_KINDS = {"conv", "linear_attention", "hybrid"}
KINDS = {"full_attention", "sliding_attention", "moe", "mlp", *RECURRENT_KINDS}


class PackedBackend:
    """Raises for a model whose layers it doesn't know. It changes the model only in `install`."""

    batches = True

    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._device = model, model.device
        self._original_attention = model.config._attn_implementation
        self._segments: list[Segment] = []
        kinds = list(enumerate(_layer_kinds(model)))
        config = model.config.get_text_config()
        self._windows = {i: config.sliding_window for i, k in kinds if k == "sliding_attention"}
        self._recurrent = recurrent_layers(model, [i for i, k in kinds if k in RECURRENT_KINDS])

    @property
    def is_recurrent(self) -> bool:
        return bool(self._recurrent)

    def install(self) -> None:
        AttentionInterface.register(ATTENTION, packed_attention)
        self._model.set_attn_implementation(ATTENTION)
        for layer in self._recurrent:
            layer.module.forward = self._in_place_of(layer)

    def uninstall(self) -> None:
        self._model.set_attn_implementation(self._original_attention)
        for layer in self._recurrent:
            layer.module.forward = layer.own_forward

    def new_cache(self) -> PackedCache:
        if self._windows or self._recurrent:
            return SnapshotCache(max(self._windows.values(), default=1), self.is_recurrent)
        return PackedCache()

    @torch.inference_mode()
    @without_cudnn_attention()
    def forward(self, feeds: Sequence[Feed[PackedCache]]) -> list[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for feed in feeds:
            feed.cache.forget()
            past = len(feed.cache.tokens)
            tokens += feed.tokens
            positions += range(past, past + len(feed.tokens))
            wanted += range(len(tokens) - feed.wanted, len(tokens))
        segments = [Segment(cache, len(new), max(rows - 1, 0)) for cache, new, rows in feeds]
        self._segments = segments
        try:
            output = self._model(
                input_ids=self._indices(tokens)[None],
                position_ids=self._indices(positions)[None],
                logits_to_keep=self._indices(wanted),
                use_cache=False,
                toolrail_segments=segments,
                toolrail_windows=self._windows,
            )
        finally:
            self._segments = []
        results = output.logits[0].float().cpu().split([feed.wanted for feed in feeds])
        for feed, segment in zip(feeds, segments, strict=True):
            feed.cache.commit(feed.tokens, segment.snapshots)
        return [rows.numpy() for rows in results]

    def _in_place_of(self, layer: RecurrentLayer) -> Any:
        # Not every model hands its keyword arguments on to these layers.
        return lambda hidden_states, *_, **__: layer(self._segments, hidden_states)

    def _indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)


def _layer_kinds(model: PreTrainedModel) -> list[str]:
    """Rules out what a short trial wouldn't show: chunks, and length-dependent positions."""
    if attends_fully(model):
        return []
    if rope_parameters(model).get("rope_type") == "longrope":
        raise NotImplementedError("it uses LongRoPE")
    config = model.config.get_text_config()
    kinds: list[str] | None = getattr(config, "layer_types", None)
    if kinds is None and getattr(config, "sliding_window", None):
        kinds = ["sliding_attention"] * config.num_hidden_layers
    if not kinds or not KINDS.issuperset(kinds):
        raise NotImplementedError("it has layers of an unknown kind")
    return kinds
