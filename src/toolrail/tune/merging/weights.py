"""A tensor that is read only when asked for, and then in float64 a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

CHUNK = 2**18
"""Elements worked on at once: in float64, a bfloat16 tensor takes four times its size."""

Rows = Callable[[slice], torch.Tensor]
"""Some rows of a tensor. A vector counts as one column, and matrices in a stack as one."""


@dataclass(frozen=True, slots=True)
class Weight:
    shape: tuple[int, ...]
    dtype: torch.dtype
    open: Callable[[], Rows]
    """The tensor stays in memory only for as long as the result is held."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def chunks(self) -> Iterator[slice]:
        columns = max(self.shape[-1], 1) if len(self.shape) > 1 else 1
        step = max(CHUNK // columns, 1)
        return (slice(row, row + step) for row in range(0, self.size // columns, step))

    def equals(self, other: Weight) -> bool:
        if self is other or self.shape != other.shape:
            return self is other
        mine, theirs = self.open(), other.open()
        return all(torch.equal(mine(chunk), theirs(chunk)) for chunk in self.chunks())


def rows_of(tensor: torch.Tensor) -> Rows:
    """Floats are widened, and integers stay exact."""
    matrix = tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.reshape(-1, 1)
    return lambda rows: matrix[rows].to(torch.float64 if tensor.is_floating_point() else torch.long)
