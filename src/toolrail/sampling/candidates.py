"""One denoising step's draw, with the constraint or without, as a schedule sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.classes import check_finite, chunks, draw, pick
from toolrail.sampling.posterior import Posterior


class Drawn(Protocol):
    """Tokens for some masked positions, with the tensors that `Candidates` describes."""

    tokens: list[int]

    def probabilities(self) -> Tensor: ...

    def model_probabilities(self) -> Tensor: ...

    def marginals(self) -> Tensor: ...


@dataclass(frozen=True, slots=True)
class Candidates:
    """The active block's masked positions. Tensors have a row for each, made on demand."""

    positions: list[int]
    quota: int
    """How many to commit now, to finish the block in its share of the steps."""
    rng: np.random.Generator
    parts: Sequence[Drawn]

    @property
    def tokens(self) -> list[int]:
        """What was drawn there."""
        return [token for part in self.parts for token in part.tokens]

    def probabilities(self) -> Tensor:
        """The drawn tokens' marginals, under the constraint."""
        return torch.cat([part.probabilities() for part in self.parts])

    def model_probabilities(self) -> Tensor:
        """The same before the constraint."""
        return torch.cat([part.model_probabilities() for part in self.parts])

    def marginals(self) -> Tensor:
        """[positions, tokens], under the constraint."""
        first, *others = (part.marginals() for part in self.parts)
        return torch.cat([first, *others]) if others else first


class Free:
    """Each position by itself: what a diffusion model does when it is left alone."""

    def __init__(self, logits: Tensor, temperature: float, rng: np.random.Generator) -> None:
        self._logits, self._temperature = logits, temperature
        tokens, chances = [], []
        for rows in chunks(logits):
            scores = logits[rows].float()
            marginals = _softmax(scores, temperature)
            check_finite(marginals[:, 0])
            tokens.append(pick(marginals, rng) if temperature else draw(scores, 0, rng))
            chances.append(marginals.gather(1, tokens[-1][:, None]).squeeze(1))
        self._chances = torch.cat(chances)
        self.tokens: list[int] = torch.cat(tokens).tolist()

    def probabilities(self) -> Tensor:
        return self._chances

    def model_probabilities(self) -> Tensor:
        return self._chances

    def marginals(self) -> Tensor:
        return _softmax(self._logits.float(), self._temperature)


class Valid:
    """The first `count` of a posterior's open positions, from one draw of them all."""

    def __init__(self, posterior: Posterior, count: int, rng: np.random.Generator) -> None:
        self._posterior, self._drawn = posterior, posterior.draw(rng)[posterior.is_open]
        self.tokens: list[int] = self._drawn[:count].tolist()

    def probabilities(self) -> Tensor:
        return self._posterior.chances(self._drawn, len(self.tokens))

    def model_probabilities(self) -> Tensor:
        return self._posterior.own_chances(self._drawn)[: len(self.tokens)].exp_()

    def marginals(self) -> Tensor:
        return self._posterior.marginals(slice(len(self.tokens)), torch.float32)


class Padding:
    """Positions after a committed end token. Each can only be an end token, whatever the rest."""

    def __init__(
        self, logits: Tensor, ends: list[int], temperature: float, rng: np.random.Generator
    ) -> None:
        self._logits, self._ends, self._temperature = logits, ends, temperature
        self._among_ends = Free(logits[:, ends], temperature, rng)
        self.tokens = [ends[place] for place in self._among_ends.tokens]

    def probabilities(self) -> Tensor:
        return self._among_ends.probabilities()

    def model_probabilities(self) -> Tensor:
        chances = _softmax(self._logits.float(), self._temperature)
        return chances[range(len(self.tokens)), self.tokens]

    def marginals(self) -> Tensor:
        marginals = torch.zeros_like(self._logits, dtype=torch.float32)
        marginals[:, self._ends] = self._among_ends.marginals()
        return marginals


def _softmax(logits: Tensor, temperature: float) -> Tensor:
    return (logits if temperature in (0, 1) else logits / temperature).softmax(1)
