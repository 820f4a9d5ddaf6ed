"""The streaming parse of a constrained turn."""

from __future__ import annotations

import copy
from collections.abc import Callable

from toolrail.constraint.constraint import Constraint
from toolrail.constraint.decoding import EventDecoder
from toolrail.constraint.events import Event
from toolrail.constraint.marks import Mode
from toolrail.constraint.syntax.turns import Start


class TurnReader:
    """Follows a turn token by token, with the matcher's own marks as its only parser."""

    def __init__(
        self,
        constraint: Constraint,
        budget: int | None = None,
        typed: Callable[[str, str, str], str] | None = None,
    ) -> None:
        self._constraint = constraint
        self.matcher = constraint._matcher(budget, records_marks=True)
        reasons = constraint._turn is not None and constraint._turn.start == Start.IN_REASONING
        self._decoder = EventDecoder(
            constraint._syntax.marks, Mode.REASONING if reasons else Mode.MARKUP, typed
        )

    @property
    def in_reasoning(self) -> bool:
        return self._decoder.mode == Mode.REASONING

    @property
    def in_call(self) -> bool:
        return self._decoder.in_call

    def allows(self, token: int) -> bool:
        return self.matcher.fork().accept(token)

    def feed(self, token: int) -> list[Event]:
        if not self.matcher.accept(token):
            raise ValueError(f"token {token} is not allowed here")
        spelling = b"" if self.matcher.finished else self._constraint._index.spellings[token]
        return self._decoder.read(self.matcher, spelling)

    def fork(self) -> TurnReader:
        fork = copy.copy(self)
        fork.matcher, fork._decoder = self.matcher.fork(), copy.copy(self._decoder)
        return fork

    def reasoning_closer(self) -> list[int] | None:
        """The tokens that would end the reasoning here; None inside a character, for one."""
        turn = self._constraint._turn
        if not self.in_reasoning or not turn or not turn.format.reasoning:
            return None
        tokens = self._constraint._index.spell(turn.format.reasoning[1].strip())
        return tokens if tokens and all(map(self.matcher.fork().accept, tokens)) else None
