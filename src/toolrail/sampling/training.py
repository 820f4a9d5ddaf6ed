"""Fitting an HMM to token sequences, by expectation-maximisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence

from toolrail.constraint.automaton import Indices
from toolrail.sampling.hmm import HMM
from toolrail.sampling.model import Floats

_BATCH = 512
_PSEUDOCOUNT = 0.05
"""Spread over each state's transitions, and again over its emissions."""


def first_guess(sequences: Sequence[Sequence[int]], vocabulary_size: int, states: int) -> HMM:
    """About a bigram model: each frequent token gets a state, and the rest share a few.

    From a random start, EM spends most of its states on copies of the commonest tokens.
    """
    seen, counts = np.unique(np.concatenate(sequences), return_counts=True)
    once = counts == 1
    # Tokens seen once share a bucket with those never seen, and so estimate its probability.
    bucket_of = np.zeros(vocabulary_size, np.int64)
    bucket_of[seen[~once][np.argsort(-counts[~once], kind="stable")]] = 1 + np.arange((~once).sum())
    buckets, own = int(bucket_of.max()) + 1, states * 3 // 4
    rng = np.random.default_rng(0)
    initial, transitions = np.zeros(states), np.zeros((states, states))
    emissions = np.zeros((states, buckets))
    for sequence in sequences:
        emitted = bucket_of[list(sequence)]
        is_own = (emitted > 0) & (emitted <= own)
        path = np.where(is_own, emitted - 1, rng.integers(own, states, len(emitted)))
        initial[path[0]] += 1
        np.add.at(transitions, (path[:-1], path[1:]), 1)
        np.add.at(emissions, (path, emitted), 1)
    # Noise lets a state that no token claimed find a use.
    noisy = (
        each + rng.random(each.shape) / each.shape[-1] for each in (initial, transitions, emissions)
    )
    return _normalised(*noisy, bucket_of=bucket_of)


def improved(hmm: HMM, sequences: Sequence[Sequence[int]]) -> tuple[HMM, float]:
    """One round of EM, and the log-likelihood per token before it."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    arrays = (hmm.initial, hmm.transitions, hmm.emissions)
    parameters = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]
    total = 0.0
    for first in range(0, len(sequences), _BATCH):
        batch = [hmm.bucket_of[list(each)] for each in sequences[first : first + _BATCH]]
        likelihood = _log_likelihood(parameters, [torch.from_numpy(each) for each in batch])
        torch.autograd.backward(likelihood)
        total += likelihood.item()
    # A parameter's expected count is itself times the gradient, so autograd is the backward pass.
    counts = (
        (each.detach() * (0 if each.grad is None else each.grad)).cpu().numpy()
        for each in parameters
    )
    return _normalised(*counts, bucket_of=hmm.bucket_of), total / sum(map(len, sequences))


def _log_likelihood(parameters: list[Tensor], batch: list[Tensor]) -> Tensor:
    initial, transitions, emissions = parameters
    packed = pack_sequence(batch, enforce_sorted=False)  # Longest first, so no padding is needed.
    steps = torch.split(emissions.T[packed.data.to(emissions.device)], packed.batch_sizes.tolist())
    belief, total = initial.expand(len(batch), -1), initial.new_zeros(())
    for emitted in steps:
        joint = belief[: len(emitted)] * emitted
        evidence = joint.sum(1, keepdim=True)
        total = total + evidence.log().sum()
        belief = joint / evidence @ transitions
    return total


def _normalised(*counts: Floats, bucket_of: Indices) -> HMM:
    smoothed = (each + _PSEUDOCOUNT / each.shape[-1] for each in counts)
    initial, transitions, emissions = (each / each.sum(-1, keepdims=True) for each in smoothed)
    sizes = np.bincount(bucket_of, minlength=emissions.shape[1])
    emissions /= (emissions * (sizes > 0)).sum(1, keepdims=True)  # The rare bucket may be empty.
    return HMM(initial, transitions, emissions / sizes.clip(1), bucket_of)
