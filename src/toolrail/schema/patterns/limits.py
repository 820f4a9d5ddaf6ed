"""Errors, and the limits that turn a blow-up into a quick refusal."""

from toolrail.pacing import pace

MAX_PATTERN_LENGTH = 100_000
MAX_NESTING = 64
MAX_STATES = 50_000
MAX_TABLE_CELLS = 4_000_000
MAX_STEPS = 3_000_000
"""A step is about half a microsecond. Steps, unlike seconds, refuse the same input everywhere."""


class PatternError(ValueError):
    """A pattern is malformed."""


class UnsupportedPattern(PatternError):
    """A pattern is valid, but isn't regular or is past a limit."""


class Work:
    """The steps that one operation may still take."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int) -> None:
        before, self._left = self._left, self._left - steps
        if before >> 10 != self._left >> 10:
            pace()
        if self._left < 0:
            raise UnsupportedPattern(
                f"the pattern is too complex: it needs over {MAX_STEPS:,} steps"
            )


def check_states(count: int) -> None:
    if count > MAX_STATES:
        raise UnsupportedPattern(f"the pattern is too complex: it needs over {MAX_STATES:,} states")


def check_table(states: int, classes: int) -> None:
    if states * classes > MAX_TABLE_CELLS:
        raise UnsupportedPattern(
            f"the pattern is too complex: its table needs over {MAX_TABLE_CELLS:,} cells"
        )
