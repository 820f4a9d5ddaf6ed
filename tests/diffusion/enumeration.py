"""Random automata, and their posteriors worked out by listing every sequence."""

import itertools

import numpy as np

from toolrail.sampling import TokenAutomaton


def random_table(rng, states=4, tokens=5):
    """[state, token] to the next state or -1. The last token ends, and the last state accepts."""
    kinds = rng.integers(-1, states, (states, tokens - 1))
    table = kinds[:, np.sort(rng.integers(0, tokens - 1, tokens - 1))]  # Some tokens act alike.
    ends = np.where(rng.random(states) < 0.6, states, -1)
    return np.vstack([np.column_stack([table, ends]), [-1] * (tokens - 1) + [states]])


def automaton_of(table):
    """Not trimmed, and with a zero for each distance: exact inference needs neither."""
    columns, class_of = np.unique(table.T, axis=0, return_inverse=True)
    edges = sorted({(s, t) for s, row in enumerate(table.tolist()) for t in row if t >= 0})
    members = [tuple(np.flatnonzero(columns[:, source] == target)) for source, target in edges]
    labels = sorted(set(members))
    return TokenAutomaton(
        class_of.ravel(),
        *np.array(edges).T.copy(),
        np.array([labels.index(member) for member in members]),
        np.cumsum([0, *map(len, labels)]),
        np.concatenate(labels),
        np.zeros(len(table), np.int64),
        (table.shape[1] - 1,),
        (),
    )


def accepted_by(table):
    def accepts(tokens):
        state = 0
        for token in tokens:
            state = table[state, token] if state >= 0 else -1
        return state == len(table) - 1

    return accepts


def enumerated(logprobs, accepts, committed=None):
    """Each valid sequence's log-weight, to which committed positions add nothing."""
    committed, (length, size) = committed or {}, logprobs.shape
    options = [[committed[i]] if i in committed else range(size) for i in range(length)]
    return {
        tokens: sum(logprobs[i, token] for i, token in enumerate(tokens) if i not in committed)
        for tokens in itertools.product(*options)
        if accepts(tokens)
    }


def log_total(weights):
    return np.logaddexp.reduce(list(weights.values()))


def marginals_of(weights, shape):
    marginals, total = np.zeros(shape), log_total(weights)
    for tokens, weight in weights.items():
        marginals[range(len(tokens)), tokens] += np.exp(weight - total)
    return marginals


def chi_square_p(counts, weights):
    """Outcomes that are expected under five times are pooled."""
    import torch

    assert counts.keys() <= weights.keys()
    expected = np.exp(np.array(list(weights.values())) - log_total(weights)) * counts.total()
    seen, rare = np.array([counts[tokens] for tokens in weights]), expected < 5
    if rare.any():
        expected, seen = (np.append(x[~rare], x[rare].sum()) for x in (expected, seen))
    statistic = ((seen - expected) ** 2 / expected).sum()
    return float(torch.special.gammaincc(*torch.tensor([len(seen) - 1, statistic]) / 2))
