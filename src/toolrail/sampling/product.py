"""The product of a token automaton and an HMM: how likely each token is to lead to a valid end.

The product's states are never listed. A table holds, for each number of tokens left, hidden state
and automaton state, the chance that the HMM goes on to finish a valid output in time.

The HMM has not seen the request. So it finds a tool's name astronomically unlikely where the model
would simply copy it, and would steer towards whichever output has the least text. Its chance is
therefore split in two: that the output is valid, and that a valid output fits the budget. The
first counts only as far as the masks have been seen to cost the model what they cost the HMM.
"""

from __future__ import annotations

import math
import threading
import weakref
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from toolrail.constraint import Constraint
from toolrail.constraint.automaton import Indices, TokenAutomaton, token_automaton
from toolrail.errors import BudgetError
from toolrail.sampling.hmm import HMM
from toolrail.sampling.model import Floats
from toolrail.sampling.tensors import AutomatonTensors, sum_by

MAX_TABLE_BYTES = 1 << 30
_FLOOR = 1e-30
"""No valid token may look impossible. Then a poor HMM costs variance, and never bias."""
_HORIZON = 16
"""An output counts as valid, whatever the budget, if it would finish with this many more tokens."""
_DOUBT = 0.05
"""The cost, in nats, charged to the HMM for a prediction that is wholly unlike the model's. It
decides the trust until the masks have cost either anything, as at the choice to call."""
_ROUNDING = 1e-6


class Product:
    def __init__(self, automaton: TokenAutomaton, hmm: HMM, budget: int) -> None:
        self.automaton, self.hmm, self.budget = automaton, hmm, budget
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.initial, self.transitions, self.emissions = (
            torch.from_numpy(array).to(device, torch.float64).clamp_min(_FLOOR)
            for array in (hmm.initial, hmm.transitions, hmm.emissions)
        )
        self.table = self._table(AutomatonTensors(automaton, device))

    def _table(self, tensors: AutomatonTensors) -> list[Tensor]:
        """Logarithms, [hidden state that emitted the last token, automaton state]."""
        weights = self._edge_masses(tensors).log_()
        table = [weights.new_full((len(weights), self.automaton.states), -torch.inf)]
        table[0][:, -1] = 0
        while len(table) < self.budget + _HORIZON:
            emitted = tensors.backward(weights, table[-1])
            peaks = emitted.amax(0).nan_to_num_(neginf=0.0)
            table.append((self.transitions @ (emitted - peaks).exp_()).log_().add_(peaks))
            table[-1][:, -1] = 0  # Nothing follows the end token.
        return table

    def _edge_masses(self, tensors: AutomatonTensors) -> Tensor:
        """[hidden state, edge]. Tokens that share a bucket and a class are counted, not summed."""
        classes, emissions = self.automaton.classes, self.emissions
        keys = torch.from_numpy(self.hmm.bucket_of).to(emissions.device) * classes
        pairs, counts = torch.unique(keys + tensors.class_of, return_counts=True)
        by_class = sum_by(emissions[:, pairs // classes] * counts, pairs % classes, classes)
        return tensors.label_weights(by_class, sum_by)[:, tensors.labels]


@dataclass(frozen=True, slots=True)
class Position:
    product: Product
    state: int
    room: int
    belief: Tensor
    """The distribution of the hidden state that will emit the next token."""
    model_cost: float = 0.0
    """Minus the logarithm of the probability that the masks have left the model so far."""
    hmm_cost: float = 0.0
    discounts: bool = True
    """False gives the paper's P-GCD, which always trusts the HMM in full."""

    @property
    def trust(self) -> float:
        """The power of the HMM's chance of a valid output. It is 1 if the model is the HMM."""
        is_worse = self.hmm_cost > self.model_cost + _ROUNDING
        return self.model_cost / self.hmm_cost if is_worse and self.discounts else 1.0

    def judge(self, logprobs: Floats) -> tuple[Floats, Position]:
        automaton, bucket_of = self.product.automaton, self.product.hmm.bucket_of
        targets, place_of_class = np.unique(automaton.successors(self.state), return_inverse=True)
        places = place_of_class[automaton.class_of]
        predicted = self.belief @ self.product.emissions
        seen = self._compared(logprobs, predicted.cpu().numpy()[bucket_of], (targets >= 0)[places])
        in_time = self._finishing(targets, self.room - 1, predicted)
        ever = self._finishing(targets, self.room - 1 + _HORIZON, predicted)
        potentials = in_time - (1 - seen.trust) * np.nan_to_num(ever, neginf=0.0)
        return potentials[bucket_of, places], seen

    def _compared(
        self, logprobs: Floats, predicted: Floats, allowed: NDArray[np.bool_]
    ) -> Position:
        chances = np.exp(logprobs)
        distance = float(np.abs(chances - predicted).sum()) / 2
        return replace(
            self,
            model_cost=self.model_cost + _cost(chances, allowed),
            hmm_cost=self.hmm_cost + _cost(predicted, allowed) + _DOUBT * distance,
        )

    def _finishing(self, targets: Indices, room: int, predicted: Tensor) -> Floats:
        """Log-chances of finishing within `room` more tokens, [next token's bucket, its target]."""
        ahead = self.product.table[room][:, targets.tolist()]
        peaks = ahead.amax(0).nan_to_num_(neginf=0.0)
        joint = self.product.emissions.T @ (self.belief[:, None] * (ahead - peaks).exp_())
        chances: Floats = (joint.log_() + peaks - predicted.log()[:, None]).cpu().numpy()
        chances[:, targets < 0] = -np.inf
        return chances

    def after(self, token: int) -> Position:
        product, automaton = self.product, self.product.automaton
        state = int(automaton.successors(self.state)[automaton.class_of[token]])
        if state < 0:
            raise ValueError(f"the token automaton does not allow token {token} here")
        joint = self.belief * product.emissions[:, int(product.hmm.bucket_of[token])]
        belief = joint / joint.sum() @ product.transitions
        return replace(self, state=state, room=self.room - 1, belief=belief)


def _cost(chances: Floats, allowed: NDArray[np.bool_]) -> float:
    return -math.log(min(max(float(chances @ allowed), _FLOOR), 1.0))


_products: weakref.WeakKeyDictionary[Constraint, Product] = weakref.WeakKeyDictionary()
_products_lock = threading.Lock()


def look_ahead(constraint: Constraint, hmm: HMM, budget: int) -> Position:
    """The start. The latest tables are kept, up to `MAX_TABLE_BYTES` together."""
    if len(hmm.bucket_of) != len(constraint._vocabulary):
        raise ValueError(
            f"the HMM is for a vocabulary of {len(hmm.bucket_of):,} tokens, "
            f"but the constraint's has {len(constraint._vocabulary):,}"
        )
    automaton = token_automaton(constraint)
    automaton.check_budget(budget)
    most = max(MAX_TABLE_BYTES // (8 * automaton.states * len(hmm.initial)) - _HORIZON, 0)
    if budget > most:
        raise BudgetError(
            f"a budget of {budget:,} tokens is too large for pgcd: with {automaton.states:,} "
            f"automaton states and {len(hmm.initial):,} hidden ones, {most:,} fit in memory"
        )
    product = _products.get(constraint)
    is_same = product and (product.automaton, product.hmm) == (automaton, hmm)
    if not product or not is_same or product.budget < budget:
        product = Product(automaton, hmm, budget)
    _keep(constraint, product)
    return Position(product, 0, budget, product.initial)


def _keep(constraint: Constraint, product: Product) -> None:
    with _products_lock:
        _products.pop(constraint, None)
        _products[constraint], total = product, 0
        for owner, kept in reversed(list(_products.items())):
            total += len(kept.table) * kept.table[0].nbytes
            if total > MAX_TABLE_BYTES:
                del _products[owner]
