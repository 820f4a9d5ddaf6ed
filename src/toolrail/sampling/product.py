"""The product of a token automaton and an HMM: how likely each token is to lead to a valid end.

The product's states are never listed. A table holds, for each number of tokens left, hidden state
and automaton state, the chance that the HMM goes on to finish a valid output in time.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from toolrail.constraint import Constraint
from toolrail.constraint.automaton import TokenAutomaton, token_automaton
from toolrail.errors import BudgetError
from toolrail.sampling.hmm import HMM
from toolrail.sampling.model import Floats
from toolrail.sampling.tensors import AutomatonTensors

MAX_TABLE_BYTES = 1 << 30
_FLOOR = 1e-30
"""No valid token may look impossible. Then a poor HMM costs variance, and never bias."""


class Product:
    def __init__(self, automaton: TokenAutomaton, hmm: HMM, budget: int) -> None:
        self.automaton, self.hmm, self.budget = automaton, hmm, budget
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.initial, self.transitions, self.emissions = (
            torch.from_numpy(array).to(device, torch.float64).clamp_min(_FLOOR)
            for array in (hmm.initial, hmm.transitions, hmm.emissions)
        )
        self.bucket_of = torch.from_numpy(hmm.bucket_of).to(device)
        self.table = self._table(AutomatonTensors(automaton, device))

    def _table(self, tensors: AutomatonTensors) -> list[Tensor]:
        """Logarithms, [hidden state that emitted the last token, automaton state]."""
        rows = torch.split(self.emissions.log(), 16)  # All of [states, tokens] could be huge.
        weights = torch.cat([tensors.edge_weights(part[:, self.bucket_of]) for part in rows])
        table = [weights.new_full((len(weights), self.automaton.states), -torch.inf)]
        table[0][:, -1] = 0
        while len(table) < self.budget:
            emitted = tensors.backward(weights, table[-1])
            peaks = emitted.amax(0).nan_to_num_(neginf=0.0)
            table.append((self.transitions @ (emitted - peaks).exp_()).log_().add_(peaks))
            table[-1][:, -1] = 0  # Nothing follows the end token.
        return table


@dataclass(frozen=True, slots=True)
class Position:
    product: Product
    state: int
    room: int
    belief: Tensor
    """The distribution of the hidden state that will emit the next token."""

    def log_potentials(self) -> Floats:
        product, automaton = self.product, self.product.automaton
        targets, place_of_class = np.unique(automaton.successors(self.state), return_inverse=True)
        ahead = product.table[self.room - 1][:, targets.tolist()]
        peaks = ahead.amax(0).nan_to_num_(neginf=0.0)
        joint = product.emissions.T @ (self.belief[:, None] * (ahead - peaks).exp_())
        by_bucket = joint.log_() + peaks - (self.belief @ product.emissions).log_()[:, None]
        potentials: Floats = by_bucket.cpu().numpy()
        potentials[:, targets < 0] = -np.inf
        by_token: Floats = potentials[product.hmm.bucket_of, place_of_class[automaton.class_of]]
        return by_token

    def after(self, token: int) -> Position:
        product, automaton = self.product, self.product.automaton
        state = int(automaton.successors(self.state)[automaton.class_of[token]])
        if state < 0:
            raise ValueError(f"the token automaton does not allow token {token} here")
        joint = self.belief * product.emissions[:, int(product.hmm.bucket_of[token])]
        belief = joint / joint.sum() @ product.transitions
        return replace(self, state=state, room=self.room - 1, belief=belief)


_products: weakref.WeakKeyDictionary[Constraint, Product] = weakref.WeakKeyDictionary()


def look_ahead(constraint: Constraint, hmm: HMM, budget: int) -> Position:
    """The start. The table is kept for as long as the constraint is."""
    if len(hmm.bucket_of) != len(constraint._vocabulary):
        raise ValueError(
            f"the HMM is for a vocabulary of {len(hmm.bucket_of):,} tokens, "
            f"but the constraint's has {len(constraint._vocabulary):,}"
        )
    automaton = token_automaton(constraint)
    automaton.check_budget(budget)
    if budget > (most := MAX_TABLE_BYTES // (8 * automaton.states * len(hmm.initial))):
        raise BudgetError(
            f"a budget of {budget:,} tokens is too large for pgcd: with {automaton.states:,} "
            f"automaton states and {len(hmm.initial):,} hidden ones, {most:,} fit in memory"
        )
    product = _products.get(constraint)
    is_same = product and (product.automaton, product.hmm) == (automaton, hmm)
    if not product or not is_same or product.budget < budget:
        product = _products[constraint] = Product(automaton, hmm, budget)
    return Position(product, 0, budget, product.initial)
