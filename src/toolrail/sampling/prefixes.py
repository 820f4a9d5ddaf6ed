"""Outputs in progress. They are immutable and share their pasts, so copying a particle is free."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from toolrail.constraint import Overruled, TurnReader
from toolrail.constraint.events import CallEnd
from toolrail.sampling.model import Floats, log_sum

NO_MASS = "the model gives probability zero to every token that the constraint allows"


class Lookahead(Protocol):
    """Judges tokens by more than a mask does."""

    def judge(self, logprobs: Floats) -> tuple[Floats, Lookahead]:
        """For each token, the logarithm of an estimate of the chance that a valid output follows
        from it; and this lookahead, having seen the model's prediction here."""
        ...

    def after(self, token: int) -> Lookahead: ...


class Choice(NamedTuple):
    token: int
    removed: float
    """The probability of the tokens that the constraint forbade here, whatever the budget."""
    budget_forced: bool
    """The budget ruled out most of what remained."""
    overruled: Overruled | None


@dataclass(frozen=True, eq=False, slots=True)
class Prefix:
    reader: TurnReader
    room: int
    """How many more tokens there may be."""
    lookahead: Lookahead | None = None
    log_potential: float = 0.0
    choices: tuple[Choice, ...] = ()
    ends_call: bool = False
    logprob: float = 0.0

    @property
    def tokens(self) -> list[int]:
        return [choice.token for choice in self.choices]

    @property
    def finished(self) -> bool:
        return self.reader.matcher.finished

    @property
    def stopped(self) -> bool:
        return self.finished or not self.room


class NextTokens:
    """The tokens that may follow a prefix, and how the proposal weighs them."""

    def __init__(self, prefix: Prefix, logprobs: Floats) -> None:
        self._prefix, self._logprobs = prefix, logprobs
        matcher = prefix.reader.matcher
        masks = np.empty((2, (len(logprobs) + 31) // 32), np.int32)
        matcher._fill_unbudgeted(masks[0])
        matcher.fill_mask(masks[1])
        valid, fitting = _unpacked(masks, len(logprobs))
        self._potentials: Floats | None = None
        self._lookahead: Lookahead | None = None
        if prefix.lookahead:
            self._potentials, self._lookahead = prefix.lookahead.judge(logprobs)
            fitting = self._potentials > -np.inf

        self.tokens = np.flatnonzero(fitting)
        self.scores: Floats = logprobs[self.tokens]
        self.log_mass = log_sum(self.scores)
        log_valid = self.log_mass if np.array_equal(valid, fitting) else log_sum(logprobs[valid])
        self._removed = max(-math.expm1(log_valid), 0.0)
        self._budget_forced = self.log_mass < log_valid - math.log(2)
        self._overruled = None
        if self.scores.max(initial=-np.inf) < logprobs.max():
            preferred, removed = int(logprobs.argmax()), -math.expm1(self.log_mass)
            self._overruled = Overruled(len(prefix.choices), preferred, removed)
        if self._potentials is not None:
            self.scores += self._potentials[self.tokens]
            self.log_mass = log_sum(self.scores)

    def take(self, index: int) -> Prefix:
        """The prefix that `tokens[index]` leads to."""
        prefix, token = self._prefix, int(self.tokens[index])
        reader = prefix.reader.fork()
        events = reader.feed(token)
        return Prefix(
            reader,
            prefix.room - 1,
            self._lookahead and self._lookahead.after(token),
            0.0 if self._potentials is None else float(self._potentials[token]),
            (*prefix.choices, Choice(token, self._removed, self._budget_forced, self._overruled)),
            CallEnd() in events,
            prefix.logprob + float(self._logprobs[token]),
        )


def _unpacked(masks: NDArray[np.int32], size: int) -> NDArray[np.bool_]:
    return np.unpackbits(masks.view(np.uint8), axis=1, count=size, bitorder="little").view(np.bool_)
