"""From one position's logits to one token."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from toolrail.runtimes.backend import Logits
from toolrail.runtimes.interface import Sampling

Mask = NDArray[np.int32]


class Sampler:
    """One job's sampling.

    A draw depends only on the logits, the seed and the position in the output. So it is the same
    whatever else is in the batch, and however many positions a forward pass covered.
    """

    def __init__(self, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._sampling = sampling
        self._seed = secrets.randbits(64) if sampling.seed is None else sampling.seed % 2**64
        self._seen = set(prompt)
        self._counts: Counter[int] = Counter()
        self._position = 0
        penalties = sampling.frequency_penalty, sampling.presence_penalty
        adjusts = sampling.logit_bias or any(penalties) or sampling.repetition_penalty != 1
        self._takes_best = sampling.temperature == 0 and not adjusts

    def draw(self, logits: Logits, mask: Mask | None = None) -> int:
        """Choose this position's token. Drawing again under another mask reuses the same noise."""
        if not logits[best := int(logits.argmax())] < np.inf:
            raise FloatingPointError("the model's logits are not finite; try a wider --dtype")
        if self._takes_best and logits[best] > -np.inf and (mask is None or allows(mask, best)):
            return best
        scores = self._adjusted(logits)
        if mask is not None:
            bits = np.unpackbits(mask.view(np.uint8), count=len(scores), bitorder="little")
            scores = np.where(bits.view(np.bool_), scores, -np.inf)
        best = int(scores.argmax())
        if scores[best] == -np.inf:
            raise RuntimeError("no token is both allowed by the mask and possible for the model")
        if self._sampling.temperature == 0:
            return best
        with np.errstate(over="ignore"):
            weights = np.exp((scores - scores[best]) / self._sampling.temperature)
        weights[weights < self._cutoff(weights)] = 0
        # The exponential race (Gumbel-max). Unlike inverting the cumulative distribution, it lets
        # rounding in the logits matter only when the two front runners nearly tie.
        noise = np.random.default_rng([self._seed, self._position]).standard_exponential(
            len(scores)
        )
        return int((weights / noise).argmax())

    def advance(self, token: int) -> None:
        self._seen.add(token)
        self._counts[token] += 1
        self._position += 1

    def _adjusted(self, logits: Logits) -> NDArray[np.float64]:
        sampling = self._sampling
        scores = logits.astype(np.float64)
        if (penalty := sampling.repetition_penalty) != 1:
            seen = list(self._seen)
            scores[seen] *= np.where(scores[seen] > 0, 1 / penalty, penalty)
        if sampling.frequency_penalty or sampling.presence_penalty:
            counts = np.array(list(self._counts.values()))
            scores[list(self._counts)] -= (
                counts * sampling.frequency_penalty + sampling.presence_penalty
            )
        if sampling.logit_bias:
            scores[list(sampling.logit_bias)] += list(sampling.logit_bias.values())
        return scores

    def _cutoff(self, weights: NDArray[np.float64]) -> float:
        """The least weight that survives top-k, then top-p, then min-p. The largest weight is 1."""
        sampling = self._sampling
        top_k = max(sampling.top_k or 0, 0)
        if not top_k and sampling.top_p >= 1:
            return sampling.min_p
        kept = np.sort(weights)[::-1][: top_k or None]
        if sampling.top_p < 1:
            mass = kept.cumsum()
            kept = kept[: mass.searchsorted(sampling.top_p * mass[-1]) + 1]
        return max(float(kept[-1]), sampling.min_p)


def log_probabilities(
    logits: Logits, token: int, top: int
) -> tuple[float, list[tuple[int, float]]]:
    """The model's own log-probability of `token`, and its `top` likeliest tokens."""
    shifted = logits - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    top = min(top, len(logprobs))
    likeliest = np.argpartition(-logprobs, top - 1)[:top].tolist() if top else []
    likeliest.sort(key=lambda other: (-logprobs[other], other))
    return float(logprobs[token]), [(other, float(logprobs[other])) for other in likeliest]


def allows(mask: Mask, token: int) -> bool:
    return 0 <= token >> 5 < len(mask) and bool(mask.item(token >> 5) >> (token & 31) & 1)


def removed_by(mask: Mask, logits: Logits) -> float:
    """The model's own probability of the tokens that the mask forbids."""
    allowed = np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little")
    weights = np.exp(logits - logits.max())
    return min(float((weights * (allowed == 0)).sum() / weights.sum()), 1.0)
