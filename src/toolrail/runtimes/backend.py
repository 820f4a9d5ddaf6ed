"""What the scheduler needs from an in-process model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Cache(Protocol):
    """What the model remembers of one token sequence."""

    tokens: list[int]

    @property
    def nbytes(self) -> int: ...

    def resumable(self, length: int) -> int:
        """The most of its first `length` tokens that it can be cropped to or copied at, or 0."""
        ...

    def mark(self, length: int) -> None:
        """A later prompt may part from this one at `length`, or shortly before. Only a hint."""
        ...

    def crop(self, length: int) -> None: ...

    def copy(self, length: int) -> Self: ...


CacheT = TypeVar("CacheT", bound=Cache)


class Feed(NamedTuple, Generic[CacheT]):
    """Tokens to append to a cache, and for how many of the last ones logits are wanted."""

    cache: CacheT
    tokens: Sequence[int]
    wanted: int


class Backend(Protocol[CacheT]):
    batches: bool
    """A pass takes several feeds, leaves their caches unchanged if it fails, and can be cropped."""

    def new_cache(self) -> CacheT: ...

    def forward(self, feeds: Sequence[Feed[CacheT]]) -> list[Logits]:
        """Run one pass, and return a [wanted, vocabulary] array for each feed."""
        ...
