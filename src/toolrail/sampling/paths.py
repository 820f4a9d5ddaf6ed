"""The weight of the automaton's paths over a row of positions: what chain and tree share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.sampling.tensors import AutomatonTensors, Reduce, log_sum_by, max_by, sum_by

_SAFE_TOTAL = math.log(1e-250)
"""Each product that underflows loses under 1e-307, and later factors are at most 1. So beside a
total above this, all that plain probabilities can have lost is far below rounding."""


def broadcast_size(device: torch.device) -> int:
    """The most floats in a temporary of a product in logarithms. More at once is less depth."""
    return 1 << (22 if device.type == "cpu" else 28)


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """How weights combine along a path, and across paths. All but `PLAIN` hold logarithms."""

    times: Callable[[Tensor, Tensor], Tensor]
    """In place, in its first argument."""
    total_by: Reduce
    matmul: Callable[[Tensor, Tensor], Tensor]
    from_log: Callable[[Tensor], Tensor] = lambda weights: weights
    to_log: Callable[[Tensor], Tensor] = lambda weights: weights


def _log_matmul(total: Callable[[Tensor, int], Tensor], left: Tensor, right: Tensor) -> Tensor:
    """Every entry gets its own scale, a few rows at a time to bound the memory."""
    rows = torch.split(left, max(broadcast_size(left.device) // right.numel(), 1), -2)
    return torch.cat([total(part[..., None] + right[..., None, :, :], -2) for part in rows], -2)


PLAIN = Arithmetic(Tensor.mul_, sum_by, torch.matmul, torch.exp, torch.log)
LOG = Arithmetic(Tensor.add_, log_sum_by, partial(_log_matmul, torch.logsumexp))
BEST = Arithmetic(Tensor.add_, max_by, partial(_log_matmul, torch.amax))


class Paths(ABC):
    """From log-weights [positions, batch, classes], whose rows each total at most 1."""

    def __init__(
        self,
        tensors: AutomatonTensors,
        start: AutomatonPosition,
        weights: Tensor,
        arithmetic: Arithmetic,
    ) -> None:
        self._tensors, self._start, self._arithmetic = tensors, start, arithmetic
        self._weights = tensors.label_weights(arithmetic.from_log(weights), arithmetic.total_by)
        first = weights.new_full((weights.shape[1], tensors.automaton.states), -torch.inf)
        last = first.clone()
        first[:, start.state] = 0
        last[:, -1 if start.closes else 0 :] = 0
        self._first, self._last = arithmetic.from_log(first), arithmetic.from_log(last)
        self._temperature = 0 if arithmetic is BEST else 1
        self.log_total = arithmetic.to_log(self._sweep())
        """[batch]. Under `BEST`, the weight of the best path."""

    @classmethod
    def summed(cls, tensors: AutomatonTensors, start: AutomatonPosition, weights: Tensor) -> Paths:
        """In plain probabilities, which take a third of the time, unless they come too near 0."""
        paths = cls(tensors, start, weights, PLAIN)
        if paths.log_total.min() > _SAFE_TOTAL:
            return paths
        del paths
        return cls(tensors, start, weights, LOG)

    @staticmethod
    @abstractmethod
    def floats_needed(tensors: AutomatonTensors, rows: int) -> int:
        """At the most, for so many positions in the whole batch."""

    @abstractmethod
    def _sweep(self) -> Tensor:
        """Combine all positions, and return the total."""

    @abstractmethod
    def edges(self, rng: np.random.Generator) -> Tensor:
        """A path, [positions, batch]: drawn by weight, or under `BEST` the best."""

    @abstractmethod
    def around(self) -> tuple[Tensor, Tensor]:
        """Log-weights [positions, batch, states]: of reaching a state before each position, and of
        finishing from it after."""
