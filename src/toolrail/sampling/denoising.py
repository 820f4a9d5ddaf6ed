"""The denoising loop, a step at a time."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.sampling.candidates import Candidates, Drawn, Free, Padding, Valid
from toolrail.sampling.posterior import NoValidOutputError, Posterior
from toolrail.sampling.schedules import Remasking


class DenoisingModel(Protocol):
    def __call__(self, prompt: Sequence[int], canvas: Sequence[int | None], /) -> Any:
        """Logits [positions, tokens], for the whole canvas or only where it is None."""
        ...


class Denoiser:
    """`canvas` has -1 where it is masked. The output is finished once it is whole up to its end."""

    def __init__(
        self,
        model: DenoisingModel,
        prompt: Sequence[int],
        canvas: Sequence[int],
        start: AutomatonPosition | None,
        remasking: Remasking,
        temperature: float,
        rng: np.random.Generator,
        *,
        method: str = "auto",
        end_tokens: Collection[int] = (),
    ) -> None:
        self._model, self._prompt, self._start = model, prompt, start
        self._remasking, self._rng, self._method = remasking, rng, method
        self._temperature = usable_temperature(temperature)
        self._ends = frozenset(start.automaton.end_tokens if start else end_tokens)
        self._steps_in: dict[int, int] = {}  # By block.
        self.canvas = list(canvas)

    @property
    def settled(self) -> list[int]:
        """The tokens before the first mask, up to an end token."""
        for position, token in enumerate(self.canvas):
            if token < 0 or token in self._ends:
                return self.canvas[: position + (token >= 0)]
        return self.canvas

    @property
    def finished(self) -> bool:
        settled = self.settled
        return len(settled) == len(self.canvas) or not self._ends.isdisjoint(settled[-1:])

    def padded(self) -> list[int]:
        end = self.settled[-1]
        return [end if token < 0 else token for token in self.canvas]

    @torch.inference_mode()
    def step(self) -> list[int]:
        """Run the model once, and return the positions that this commits."""
        masked = [position for position, token in enumerate(self.canvas) if token < 0]
        logits = self._predict(masked)
        block, count, steps = self._remasking.active(masked, len(self.canvas))
        taken = self._steps_in[block] = self._steps_in.get(block, -1) + 1
        parts: Sequence[Drawn]
        if self._start:
            parts = self._draw(self._start, masked, logits, count)
        else:
            parts = [Free(logits[:count], self._temperature, self._rng)]
        quota = math.ceil(count / max(steps - taken, 1))
        offer = Candidates(masked[:count], quota, self._rng, parts)
        tokens = dict(zip(offer.positions, offer.tokens, strict=True))
        chosen = self._remasking.choose(offer)
        for position in chosen:
            self.canvas[position] = tokens[position]
        return chosen

    def _predict(self, masked: list[int]) -> Tensor:
        shown = [None if token < 0 else token for token in self.canvas]
        size = len(self._start.automaton.class_of) if self._start else None
        logits = as_logits(self._model(self._prompt, shown), size)
        if logits.ndim != 2 or len(logits) not in (len(masked), len(shown)):
            raise ValueError(
                f"the model must return a row of logits for each of the {len(shown)} positions or "
                f"the {len(masked)} masked ones, not {list(logits.shape)}"
            )
        return logits if len(logits) == len(masked) else logits[masked]

    def _draw(
        self, start: AutomatonPosition, masked: list[int], logits: Tensor, count: int
    ) -> list[Drawn]:
        """For the first `count` masks. Only the span from the first to an end token is in doubt."""
        first, length = masked[0], len(self.canvas)
        end = next((i + 1 for i in range(first, length) if self.canvas[i] in self._ends), length)
        inside = bisect_left(masked, end)
        start = start.after(self.canvas[:first])
        if start.state < 0 or not self._ends.issuperset(set(self.canvas[end:]) - {-1}):
            raise NoValidOutputError
        window = torch.tensor(self.canvas[first:end], device=logits.device)[:, None]
        dtype = torch.promote_types(logits.dtype, torch.float32)
        temperature = self._temperature
        posterior = Posterior(start, window, logits[:inside], temperature, self._method, dtype)
        if start.calls_are_optional:
            # Any text is valid and few calls are, so conditioning alone would turn a call with one
            # doubtful token into text. The choice to call stays the model's.
            free = posterior.free_classes(self._rng)
            if opened := start.opening(free[:, 0].tolist()):
                posterior.hold(free[:opened])
        parts: list[Drawn] = [Valid(posterior, count, self._rng)]
        if inside < count:
            ends = sorted(self._ends)
            parts.append(Padding(logits[inside:count], ends, temperature, self._rng))
        return parts


def usable_temperature(temperature: float) -> float:
    """Within the range in which dividing by it can neither overflow nor underflow."""
    return min(temperature, 1e30) if temperature >= 1e-6 else 0.0


def as_logits(values: Any, size: int | None) -> Tensor:
    """As a tensor of `size` columns. A model's output layer is often wider than its vocabulary."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        values = torch.stack(list(values))
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        kind = np.complex128 if array.dtype.kind == "c" else np.float64
        values = torch.from_numpy(array.astype(np.float32 if array.dtype == np.float32 else kind))
    if values.is_complex():
        raise ValueError("logits must be real numbers")
    logits: Tensor = values.detach()
    if logits.device.type == "mps":  # It has no float64.
        logits = logits.cpu()
    if not logits.is_floating_point() or logits.element_size() == 1:
        logits = logits.double()
    if size and (not logits.ndim or logits.shape[-1] < size):
        shape = list(logits.shape)
        raise ValueError(f"logits of shape {shape} are too narrow for a vocabulary of {size:,}")
    return logits[..., :size]
