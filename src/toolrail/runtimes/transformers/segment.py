"""One feed's stretch of a pass's joined row."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from toolrail.runtimes.transformers.caches import States


@dataclass(slots=True)
class Segment:
    cache: Any
    """A `SnapshotCache` if the model has a layer that forgets, and otherwise a `PackedCache`."""
    length: int
    guessed: int
    """How many of its last tokens are a draft."""
    masks: dict[tuple[int | None, int], Tensor] = field(default_factory=dict)
    """Made by the first layer of each kind, for the others."""
    snapshots: dict[int, States] = field(default_factory=dict)
