"""Recurrent layers over a joined row: the model's own code, run on each feed with its own state."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from toolrail.runtimes.transformers.segment import Segment

MAX_CHUNK = 64


def recurrent_layers(model: PreTrainedModel, indices: Collection[int]) -> list[RecurrentLayer]:
    """The one module in each of these layers that keeps a state."""
    modules: list[Any] = [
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
    """Its first and last projections hold most of its weights, so they run once for all feeds."""

    def __init__(self, module: Any, model: PreTrainedModel) -> None:
        self.module, self.own_forward = module, module.forward
        self._holder = DynamicCache(config=model.config)
        self._empty = self._holder.layers[module.layer_idx]
        self._on_cpu = model.device.type == "cpu"
        # transformers applies this limit to a run of tokens but not to a single one.
        if tuple(getattr(module, "time_step_limit", (0, math.inf))) != (0, math.inf):
            raise NotImplementedError("its state depends on how the tokens are grouped")
        size = (1, 2, model.config.get_text_config().hidden_size)
        with torch.inference_mode():
            inputs = torch.ones(size, dtype=model.dtype, device=model.device)
            self._check_resumes(inputs)
            self._first, self._last = self._outer_projections(inputs)

    def __call__(self, segments: Sequence[Segment], hidden_states: Tensor) -> Tensor:
        parts = hidden_states.split_with_sizes([segment.length for segment in segments], 1)
        plans = [segment.cache.stops(segment.length, segment.guessed) for segment in segments]
        inputs = [
            segment.cache.write_held(
                (self.module, "inputs"), new[None], len(segment.cache.tokens) - stops[0]
            )[0]
            for segment, new, stops in zip(segments, parts, plans, strict=True)
        ]
        joined = torch.cat(inputs, dim=1)
        sizes = [stop - start for stops in plans for start, stop in pairwise(stops)]
        runs = iter(joined.split_with_sizes(sizes, 1))
        outputs = []
        with ExitStack() as stand_ins:
            stand_ins.enter_context(_replaced(self._last, {"forward": lambda rows: rows}))
            for layer in self._first:
                projected = iter(layer(joined).split_with_sizes(sizes, 1))
                forward = {"forward": lambda _, projected=projected: next(projected)}
                stand_ins.enter_context(_replaced(layer, forward))
            for segment, (first, *stops) in zip(segments, plans, strict=True):
                state = segment.cache.snapshots[first][self.module] if first else self._empty
                for stop in stops:
                    output, state = self._advance(state, next(runs))
                    segment.snapshots.setdefault(stop, {})[self.module] = state
                    if (new := stop - len(segment.cache.tokens)) > 0:
                        outputs.append(output[:, -new:])
        result: Tensor = self._last(torch.cat(outputs, dim=1))
        return result

    def _advance(self, state: Any, inputs: Tensor) -> tuple[Tensor, Any]:
        """The outputs and the new state. The module writes in place, so it gets a copy."""
        state = copy.copy(state)
        vars(state).update(_cloned(vars(state)))
        self._holder.layers[self.module.layer_idx] = state
        # torch's kernels pad the tokens to a whole chunk, which would cost a draft its gain.
        fitting = {"chunk_size": min(inputs.shape[1], MAX_CHUNK)} if self._on_cpu else {}
        if not hasattr(self.module, "chunk_size"):
            return self.own_forward(inputs, cache=self._holder, **fitting), state
        with _replaced(self.module, fitting):
            return self.own_forward(inputs, cache=self._holder), state

    def _check_resumes(self, inputs: Tensor) -> None:
        """Some layers ignore their state if given several tokens, which rounding could hide."""
        _, state = self._advance(self._empty, inputs)
        for tensor in state.recurrent_states.values():
            if tensor is not None:
                tensor.fill_(torch.nan)
                if not self._advance(state, inputs)[0].isnan().any():
                    raise NotImplementedError("its recurrent layers resume only token by token")

    def _outer_projections(self, inputs: Tensor) -> tuple[list[nn.Module], nn.Module]:
        """The linear layers that read the module's very input, and the one that ends it."""
        calls: list[tuple[nn.Module, tuple[Tensor, ...], Tensor]] = []
        with ExitStack() as hooks:
            for child in self.module.children():
                if isinstance(child, nn.Linear):
                    hooks.enter_context(child.register_forward_hook(lambda *c: calls.append(c)))
            output, _ = self._advance(self._empty, inputs)
        if not calls or calls[-1][2] is not output:
            raise NotImplementedError("its recurrent layers are of an unknown kind")
        return [layer for layer, given, _ in calls if given[0] is inputs], calls[-1][0]


@contextmanager
def _replaced(module: nn.Module, attributes: dict[str, Any]) -> Iterator[None]:
    before = dict(vars(module))
    vars(module).update(attributes)
    try:
        yield
    finally:
        vars(module).clear()
        vars(module).update(before)


def _cloned(value: Any) -> Any:
    """`copy.deepcopy` takes several times as long, and this runs in every layer of every pass."""
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    return value.clone() if isinstance(value, Tensor) else value
