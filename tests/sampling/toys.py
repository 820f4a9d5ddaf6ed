"""Models small enough to enumerate, and what enumeration says of them."""

import itertools
import re
from collections import Counter

import numpy as np

import toolrail
from toolrail.sampling import HMM

TOKENS = [b"a", b"b", b"ab", b""]
END = 3
VOCABULARY = toolrail.Vocabulary(TOKENS, end_tokens=[END])


def from_corpus(corpus, size):
    """The model that writes one of the token lists, each as likely as the next."""

    def model(sequences):
        counts = np.zeros((len(sequences), size))
        for row, sequence in zip(counts, sequences, strict=True):
            for known in corpus:
                if known[: len(sequence)] == sequence and len(known) > len(sequence):
                    row[known[len(sequence)]] += 1
        with np.errstate(divide="ignore"):
            return np.log(counts / counts.sum(1, keepdims=True))

    return model


def random_hmm(seed, states=3, size=4):
    rng = np.random.default_rng(seed)
    return HMM(
        rng.dirichlet(np.ones(states)),
        rng.dirichlet(np.full(states, 0.5), states),
        rng.dirichlet(np.full(size, 0.7), states),
    )


def from_hmm(hmm):
    emissions = hmm.emissions[:, hmm.bucket_of]

    def row(sequence):
        belief = hmm.initial
        for token in sequence:
            belief = belief * emissions[:, token] @ hmm.transitions
        return np.log(belief @ emissions / belief.sum())

    return lambda sequences: np.array([row(sequence) for sequence in sequences])


def valid_outputs(model, pattern, budget):
    """Every token list that matches and fits, with the model's probability of writing it."""
    found = {}
    for length in range(budget):
        for body in itertools.product(range(END), repeat=length):
            if re.fullmatch(pattern, b"".join(TOKENS[token] for token in body).decode()):
                tokens = [*body, END]
                rows = model([tokens[:position] for position in range(len(tokens))])
                found[tuple(tokens)] = np.exp(rows[range(len(tokens)), tokens].sum())
    return found


def total_variation(samples, masses):
    counts, total = Counter(map(tuple, samples)), sum(masses.values())
    assert counts.keys() <= masses.keys()
    return sum(abs(counts[key] / len(samples) - mass / total) for key, mass in masses.items()) / 2
