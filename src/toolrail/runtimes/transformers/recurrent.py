"""Recurrent layers over a joined row: the model's own code, run on each feed with its own state."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from toolrail.runtimes.transformers.segment import Segment

MIN_CHUNK = 16  # The least that Mamba's GPU kernels take.


def recurrent_layers(model: PreTrainedModel, indices: Collection[int]) -> list[RecurrentLayer]:
    """The one module in each of these layers that keeps a state."""
    modules = [
        module
        for module in model.modules()
        if getattr(module, "layer_idx", None) in indices
        and any(isinstance(child, nn.Conv1d) for child in module.children())
        and "cache" in inspect.signature(module.forward).parameters
    ]
    if sorted(module.layer_idx for module in modules) != sorted(indices):
        raise NotImplementedError("its recurrent layers are of an unknown kind")
    return [RecurrentLayer(module, model) for module in modules]


class RecurrentLayer:
    def __init__(self, module: Any, model: PreTrainedModel) -> None:
        self.module = module
        self.own_forward = module.forward
        self._chunk_size = getattr(module, "chunk_size", None)
        self._holder = DynamicCache(config=model.config)
        self._empty = self._holder.layers[module.layer_idx]
        # transformers applies this limit to a run of tokens but not to a single one.
        if tuple(getattr(module, "time_step_limit", (0, math.inf))) != (0, math.inf):
            raise NotImplementedError("its state depends on how the tokens are grouped")
        self._check_resumes(model)

    def __call__(self, segments: Sequence[Segment], hidden_states: Tensor) -> Tensor:
        parts = hidden_states.split_with_sizes([segment.length for segment in segments], 1)
        outputs = []
        for segment, new in zip(segments, parts, strict=True):
            cache, past = segment.cache, len(segment.cache.tokens)
            first, *_ = stops = cache.stops(segment.length)
            inputs = cache.write_held((self.module, "inputs"), new[None], past - first)[0]
            state = cache.snapshots[first][self.module] if first else self._empty
            for start, stop in pairwise(stops):
                output, state = self._advance(state, inputs[:, start - first : stop - first])
                segment.snapshots.setdefault(stop, {})[self.module] = state
                if start >= past:
                    outputs.append(output)
        return torch.cat(outputs, dim=1)

    def _advance(self, state: Any, inputs: Tensor) -> tuple[Tensor, Any]:
        """The outputs and the new state. The module writes in place, so it gets a copy."""
        state = copy.copy(state)
        vars(state).update(_cloned(vars(state)))
        self._holder.layers[self.module.layer_idx] = state
        if self._chunk_size:  # Mamba pads to a whole chunk, which would cost a draft its gain.
            fitting = 1 << (max(inputs.shape[1], MIN_CHUNK) - 1).bit_length()
            self.module.chunk_size = min(self._chunk_size, fitting)
        try:
            return self.own_forward(inputs, cache=self._holder), state
        finally:
            if self._chunk_size:
                self.module.chunk_size = self._chunk_size

    @torch.inference_mode()
    def _check_resumes(self, model: PreTrainedModel) -> None:
        """Some layers ignore their state if given several tokens, which rounding could hide."""
        size = (1, 2, model.config.get_text_config().hidden_size)
        inputs = torch.ones(size, dtype=model.dtype, device=model.device)
        _, state = self._advance(self._empty, inputs)
        for tensor in state.recurrent_states.values():
            if tensor is not None:
                tensor.fill_(torch.nan)
                if not self._advance(state, inputs)[0].isnan().any():
                    raise NotImplementedError("its recurrent layers resume only token by token")


def _cloned(value: Any) -> Any:
    """`copy.deepcopy` takes several times as long, and this runs in every layer of every pass."""
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    return value.clone() if isinstance(value, Tensor) else value
