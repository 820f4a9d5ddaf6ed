"""Choosing a benchmark whose strata have the shares that they have in the traffic."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolrail.tune.analysis.cases import digest
from toolrail.tune.analysis.sorting import Sorted
from toolrail.tune.items import Item

LARGE_FAMILY = 20
"""A family above both this and a tenth of all cases would cost too much training data."""


@dataclass(frozen=True, slots=True)
class Split:
    benchmark: list[Item]
    training: list[Sorted]
    withheld: list[Sorted]
    """The relatives of benchmark items."""


def split(
    families: Sequence[Sequence[Sorted]], traffic: Mapping[str, int], size: int, seed: int
) -> Split:
    """A family gives at most one item, so that the benchmark's items are independent."""
    largest = max(LARGE_FAMILY, sum(map(len, families)) // 10)
    pools: dict[str, list[tuple[int, Item]]] = defaultdict(list)
    for number, family in enumerate(families):
        for each in family if len(family) <= largest else ():
            if each.item:
                pools[each.stratum].append((number, each.item))
    for pool in pools.values():
        pool.sort(key=lambda entry: digest([seed, entry[1].id]))
    # At least half of each stratum is left to train on.
    limits = {name: (len({number for number, _ in pool}) + 1) // 2 for name, pool in pools.items()}

    # Sainte-Laguë's method: the next seat goes to the stratum that is most short of its share.
    queue = [(-float(traffic[name]), digest([seed, name]), name, 0) for name in pools]
    queue = sorted(entry for entry in queue if entry[0])
    chosen: dict[int, Item] = {}
    while queue and len(chosen) < size:
        _, order, name, seats = heapq.heappop(queue)
        while pools[name] and pools[name][-1][0] in chosen:
            pools[name].pop()
        if pools[name] and seats < limits[name]:
            number, chosen[number] = pools[name].pop()
            heapq.heappush(queue, (-traffic[name] / (2 * seats + 3), order, name, seats + 1))

    rest = [each for n, family in enumerate(families) if n not in chosen for each in family]
    withheld = [each for n, item in chosen.items() for each in families[n] if each.item is not item]
    return Split(list(chosen.values()), rest, withheld)
