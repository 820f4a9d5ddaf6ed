"""Which lengths an automaton's members have, and how many there are, without unrolling it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from toolrail.schema.patterns.limits import Work

Layer = TypeVar("Layer", bound=Hashable)
Counts = frozenset[tuple[int, int]]
"""States, each with the number of texts of one length that lead to it."""


def shortest(successors: list[frozenset[int]], accepting: Sequence[bool], min_length: int) -> int:
    """The least accepted length from `min_length` on, or -1."""
    work = Work()

    def step(states: frozenset[int]) -> frozenset[int]:
        work.spend(2 + len(states) // 4)
        return frozenset[int]().union(*map(successors.__getitem__, states))

    states = _advance(frozenset([0]), step, min_length)
    seen, length = set(states), min_length
    while states and not any(accepting[state] for state in states):
        states = step(states) - seen
        seen |= states
        length += 1
    return length if states else -1


def count(
    ways: list[dict[int, int]],
    accepting: Sequence[bool],
    limit: int,
    min_length: int,
    max_length: int | None,
) -> int:
    """Members within the bounds, up to `limit`. `ways` counts the characters on each edge."""
    if max_length is None and _has_cycle(ways):
        return limit
    work = Work()

    def step(layer: Counts) -> Counts:
        reached: dict[int, int] = defaultdict(int)
        for state, texts in layer:
            for target, chars in ways[state].items():
                reached[target] += texts * chars
        work.spend(4 + len(layer) + len(reached))
        return frozenset((state, min(texts, limit)) for state, texts in reached.items())

    layer = _advance(frozenset([(0, 1)]), step, min_length)
    total, length = 0, min_length
    while layer and total < limit and (max_length is None or length <= max_length):
        total += sum(texts for state, texts in layer if accepting[state])
        layer = step(layer)
        length += 1
    return min(total, limit)


def _advance(layer: Layer, step: Callable[[Layer], Layer], times: int) -> Layer:
    """Apply `step` so many times. Layers soon repeat, and whole periods are skipped (Brent)."""
    landmark, since, patience = layer, 0, 1
    while times > 0:
        layer = step(layer)
        times -= 1
        since += 1
        if layer == landmark:
            times %= since
        elif since == patience:
            landmark, since, patience = layer, 0, 2 * patience
    return layer


def _has_cycle(edges: list[dict[int, int]]) -> bool:
    entering = [0] * len(edges)
    for targets in edges:
        for target in targets:
            entering[target] += 1
    ordered = [] if entering[0] else [0]
    for state in ordered:
        for target in edges[state]:
            entering[target] -= 1
            if not entering[target]:
                ordered.append(target)
    return len(ordered) < len(edges)
