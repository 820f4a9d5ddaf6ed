"""The record of a place where a mask kept the model from its first choice."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Overruled:
    """An output with any of these is valid, but may not be what the model meant."""

    position: int
    """Counted from the first generated token."""
    preferred: int
    """The model's likeliest token, which the mask forbade."""
    removed: float
    """The share of the model's probability that the mask forbade."""
