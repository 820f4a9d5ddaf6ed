"""What the rest of an output must follow, for decoders that fill many positions at once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from toolrail.constraint import Constraint
from toolrail.constraint.automaton import TokenAutomaton, loose_automaton, token_automaton


@dataclass(frozen=True, slots=True)
class AutomatonPosition:
    automaton: TokenAutomaton
    state: int = 0
    """-1 once a token has left the automaton."""
    closes: bool = True
    """Whether the output must end within its positions. Otherwise they may cut it short."""
    calls_are_optional: bool = False

    @classmethod
    def of(
        cls, constraint: Constraint | TokenAutomaton, *, loose: bool = False
    ) -> AutomatonPosition:
        """A `loose` automaton is not enough by itself: see `loose_automaton`."""
        if isinstance(constraint, TokenAutomaton):
            return cls(constraint)
        if not isinstance(constraint, Constraint):
            raise TypeError(f"expected a Constraint, not {type(constraint).__name__}")
        is_auto = constraint._turn is not None and constraint._turn.choice == "auto"
        build = loose_automaton if loose else token_automaton
        return cls(build(constraint), calls_are_optional=is_auto)

    def after(self, tokens: Iterable[int]) -> AutomatonPosition:
        automaton, state = self.automaton, self.state
        for token in tokens:
            state = automaton._next(state, int(automaton.class_of[token]))
        return replace(self, state=state)

    def fits(self, room: int) -> bool:
        return self.state >= 0 and not (self.closes and self.automaton.distance[self.state] > room)

    def opening(self, classes: Iterable[int]) -> int:
        """How many of the classes it takes to open the last call that they legally open, or 0.

        Text may stop anywhere and a call may not, so that is where an end stops being possible.
        """
        distance, state, opened = self.automaton.distance, self.state, 0
        for count, token_class in enumerate(classes, 1):
            before, state = state, self.automaton._next(state, token_class)
            if state < 0 or distance[state] == 0:
                break
            if distance[before] == 1 < distance[state]:
                opened = count
        return opened
