"""Choosing a benchmark whose strata have the shares that they have in the traffic."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolrail.tune.analysis.cases import digest
from toolrail.tune.analysis.sorting import Sorted
from toolrail.tune.items import AXES, Axis, Item

LARGE_FAMILY = 20
"""A family above both this and a tenth of all cases would cost too much training data."""


@dataclass(frozen=True, slots=True)
class Split:
    benchmark: list[Item]
    training: list[Sorted]
    withheld: list[Sorted]
    """The relatives of benchmark items."""


def split(
    families: Sequence[Sequence[Sorted]],
    traffic: Mapping[tuple[Axis, str], int],
    size: int,
    seed: int,
) -> Split:
    """`traffic` counts answers by axis and stratum.

    A family gives at most one item, so that the benchmark's items are independent.
    """
    largest = max(LARGE_FAMILY, sum(map(len, families)) // 10)
    pools: dict[str, list[tuple[int, Item]]] = defaultdict(list)
    for number, family in enumerate(families):
        for each in family if len(family) <= largest else ():
            if each.item:
                pools[each.stratum].append((number, each.item))
    for pool in pools.values():
        pool.sort(key=lambda entry: digest([seed, entry[1].id]))
    # Half of each stratum, rounded down, is left to train on.
    limits = {name: (len({number for number, _ in pool}) + 1) // 2 for name, pool in pools.items()}

    # Each seat goes to the axis that is most short of its share, and there to such a stratum.
    total = max(sum(traffic.values()), 1)
    owed = dict.fromkeys(AXES, 0.0)
    queues: dict[Axis, list[tuple[float, str, str]]] = {axis: [] for axis in AXES}
    for (axis, name), answers in sorted(traffic.items()):
        owed[axis] += size * answers / total
        heapq.heappush(queues[axis], (-size * answers / total, digest([seed, name]), name))

    chosen: dict[int, Item] = {}
    while any(queues.values()) and len(chosen) < size:
        axis = max((axis for axis in AXES if queues[axis]), key=owed.__getitem__)
        surplus, order, name = heapq.heappop(queues[axis])
        while pools[name] and pools[name][-1][0] in chosen:
            pools[name].pop()
        if pools[name] and limits[name]:
            number, item = pools[name].pop()
            chosen[number] = item
            owed[axis] -= 1
            limits[name] -= 1
            heapq.heappush(queues[axis], (surplus + 1, order, name))

    rest = [each for n, family in enumerate(families) if n not in chosen for each in family]
    withheld = [each for n, item in chosen.items() for each in families[n] if each.item is not item]
    return Split(list(chosen.values()), rest, withheld)
