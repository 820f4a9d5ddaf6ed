"""What a pattern or a string format permits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from toolrail.schema.patterns.constructors import from_lengths
from toolrail.schema.patterns.dfa import Dfa


@dataclass(frozen=True)
class Language:
    """The texts of `dfa` within the lengths: those that may be generated."""

    dfa: Dfa
    min_length: int = 0
    max_length: int | None = None
    how: str = ""
    """How this is narrower than what was asked for, if a note is due."""
    build_upper: Callable[[], Dfa] | None = field(default=None, repr=False, compare=False)

    @property
    def exact(self) -> bool:
        return not self.how

    @property
    def bounded(self) -> Dfa:
        """`dfa` with the lengths unrolled into it."""
        return self.dfa & from_lengths(self.min_length, self.max_length)

    @property
    def upper(self) -> Dfa:
        """Every text that some validator accepts, whatever its length. Negation must use this.

        Few schemas negate a pattern, so it is built on demand, and may then be past a limit.
        """
        return self.bounded if self.build_upper is None else self.build_upper()

    @property
    def weight(self) -> int:
        return self.dfa.weight

    def matches(self, text: str) -> bool:
        if self.max_length is not None and len(text) > self.max_length:
            return False
        return len(text) >= self.min_length and self.dfa.matches(text)
