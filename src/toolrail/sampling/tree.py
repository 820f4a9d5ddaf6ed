"""The tree: positions as dense transition matrices, multiplied in pairs.

Its depth is logarithmic in the length, and its work is cubic in the states. So it is for small
automata on wide devices.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.classes import draw
from toolrail.sampling.paths import Paths, broadcast_size
from toolrail.sampling.tensors import AutomatonTensors


class Tree(Paths):
    @staticmethod
    def floats_needed(tensors: AutomatonTensors, rows: int) -> int:
        states = tensors.automaton.states
        temporary = min(broadcast_size(tensors.labels.device), rows * states**3)
        return 4 * (rows + 1) * states**2 + 3 * temporary

    def _sweep(self) -> Tensor:
        tensors, arithmetic = self._tensors, self._arithmetic
        (length, batch, _), states = self._weights.shape, tensors.automaton.states
        eye = torch.eye(states, dtype=torch.float64, device=self._weights.device)
        identity = arithmetic.from_log(eye.log()).expand(1, batch, -1, -1)
        level = arithmetic.from_log(eye.new_full((length, batch, states, states), -torch.inf))
        level[..., tensors.sources, tensors.targets] = self._weights[..., tensors.labels]
        self._levels: list[tuple[Tensor, Tensor]] = []  # Left and right children, root first.
        while len(level) > 1:
            if len(level) % 2:
                level = torch.cat([level, identity])
            self._levels.insert(0, (level[0::2], level[1::2]))
            level = arithmetic.matmul(*self._levels[0])
        self._reached = level[0, :, self._start.state]
        return arithmetic.matmul(self._reached[:, None], self._last[..., None])[:, 0, 0]

    def around(self) -> tuple[Tensor, Tensor]:
        matmul, to_log = self._arithmetic.matmul, self._arithmetic.to_log
        before, after = self._first[None, :, None, :], self._last[None, :, :, None]
        for left, right in self._levels:
            before, after = before[: len(left)], after[: len(left)]
            before, after = (
                _woven(before, matmul(before, left)),
                _woven(matmul(right, after), after),
            )
        length = len(self._weights)
        return to_log(before[:length, :, 0]), to_log(after[:length, :, :, 0])

    def edges(self, rng: np.random.Generator) -> Tensor:
        """The end state first, then each span's middle state, given those at its two ends."""
        tensors, to_log = self._tensors, self._arithmetic.to_log
        ends = draw(to_log(self._reached) + to_log(self._last), self._temperature, rng)[None]
        starts = torch.full_like(ends, self._start.state)
        for left, right in self._levels:
            starts, ends = starts[: len(left)], ends[: len(left)]
            into = left.take_along_dim(starts[..., None, None], -2).squeeze(-2)
            out_of = right.take_along_dim(ends[..., None, None], -1).squeeze(-1)
            middles = draw(to_log(into) + to_log(out_of), self._temperature, rng)
            starts, ends = _woven(starts, middles), _woven(middles, ends)
        between = ends.new_zeros(tensors.automaton.states, tensors.automaton.states)
        between[tensors.sources, tensors.targets] = torch.arange(len(tensors.labels)).to(between)
        return between[starts, ends][: len(self._weights)]


def _woven(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 1).flatten(0, 1)
