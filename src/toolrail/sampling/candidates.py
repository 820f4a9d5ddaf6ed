"""One denoising step's draw, with the constraint or without, as a schedule sees it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from toolrail.sampling.classes import check_finite, chunks, draw
from toolrail.sampling.posterior import Posterior


class FreeCandidates:
    """Each position by itself: what a diffusion model does when it is left alone."""

    def __init__(
        self,
        positions: Sequence[int],
        quota: int,
        rng: np.random.Generator,
        logits: Tensor,
        temperature: float,
    ) -> None:
        self.positions, self.quota, self.rng = list(positions), quota, rng
        self._logits, self._scale = logits[: len(positions)], 1 / (temperature or 1)
        tokens, chances = [], []
        for rows in chunks(self._logits):
            marginals = self._marginals(rows)
            tokens.append(draw(self._logits[rows].float(), temperature, rng))
            chances.append(marginals.gather(1, tokens[-1][:, None].clamp_max(logits.shape[1] - 1)))
        self._chances = torch.cat(chances).squeeze(1)
        check_finite(self._chances)
        self.tokens: list[int] = torch.cat(tokens).tolist()

    def probabilities(self) -> Tensor:
        return self._chances

    def model_probabilities(self) -> Tensor:
        return self._chances

    def marginals(self) -> Tensor:
        return self._marginals(slice(None))

    def _marginals(self, rows: slice) -> Tensor:
        logits = self._logits[rows].float()
        return (logits if self._scale == 1 else logits * self._scale).softmax(1)


class ValidCandidates:
    """Part of one valid output. The positions are the first of the posterior's open ones."""

    def __init__(
        self,
        positions: Sequence[int],
        quota: int,
        rng: np.random.Generator,
        posterior: Posterior,
        drawn: Tensor,
    ) -> None:
        self.positions, self.quota, self.rng = list(positions), quota, rng
        self._posterior, self._drawn = posterior, drawn
        self.tokens: list[int] = drawn[: len(positions)].tolist()

    def probabilities(self) -> Tensor:
        return self._posterior.chances(self._drawn, range(len(self.positions)))

    def model_probabilities(self) -> Tensor:
        return self._posterior.own_chances(self._drawn)[: len(self.positions)].exp_()

    def marginals(self) -> Tensor:
        return self._posterior.marginals(slice(len(self.positions)), torch.float32)
