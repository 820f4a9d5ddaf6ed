"""Exact budgets for regular expressions.

A matcher estimates how many tokens it needs to finish, and errs on the safe side. The token
automaton knows, and a pattern's automaton is never narrowed.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import numpy as np

from toolrail.constraint import Constraint
from toolrail.constraint.automaton import TokenAutomaton, token_automaton
from toolrail.constraint.syntax.turns import document_syntax
from toolrail.errors import SchemaError
from toolrail.sampling.model import Floats

_MAX_STATES = 512
"""A state can take a millisecond to build, and the caller didn't ask for an automaton."""
_automata: weakref.WeakKeyDictionary[Constraint, TokenAutomaton | None]
_automata = weakref.WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Distances:
    automaton: TokenAutomaton
    state: int
    room: int

    def judge(self, logprobs: Floats) -> tuple[Floats, Distances]:
        targets = self.automaton.successors(self.state)
        fits = (targets >= 0) & (self.automaton.distance[targets] < self.room)
        return np.where(fits, 0.0, -np.inf)[self.automaton.class_of], self

    def after(self, token: int) -> Distances:
        state = self.automaton.successors(self.state)[self.automaton.class_of[token]]
        return Distances(self.automaton, int(state), self.room - 1)


def exact_distances(constraint: Constraint, budget: int) -> Distances | None:
    """None unless the constraint is a pattern with a small automaton."""
    if constraint._syntax is not document_syntax("raw", False):
        return None
    if constraint not in _automata:
        try:
            _automata[constraint] = token_automaton(constraint, max_states=_MAX_STATES)
        except SchemaError:
            _automata[constraint] = None
    if not (automaton := _automata[constraint]):
        return None
    automaton.check_budget(budget)
    return Distances(automaton, 0, budget)
