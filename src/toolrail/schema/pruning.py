"""Prunes shapes: drops what has no finite member, and works out what the rest costs."""

from __future__ import annotations

from toolrail.schema.limits import MAX_COST
from toolrail.schema.shapes import Arrays, Objects, Shape, Strings
from toolrail.schema.strings import bound, count_strings, holds, unbound

EMPTY = 2**62
"""The cost of a shape that has no member, as far as is known yet."""


def pruned_array(unpruned: Arrays) -> Arrays | None:
    most = bound(unpruned.max_items)
    prefix = unpruned.prefix[:most]
    for index, item in enumerate(prefix):
        if item.cost == EMPTY:
            prefix, most = prefix[:index], index
            break
    rest, counted = _alive(unpruned.rest), _alive(unpruned.counted)
    needed, allowed = unpruned.min_counted, bound(unpruned.max_counted)
    least = max(unpruned.min_items, len(unpruned.prefix) + needed if needed else 0)
    if counted is None and needed:
        return None
    if rest is None:  # Every further item counts, so the count is only a length.
        most = min(most, len(prefix) + (allowed if counted else 0))
        rest, counted = counted, None
    if least > most:
        return None
    if most <= len(prefix):
        rest = counted = None
    array = Arrays(prefix, rest, least, unbound(most), unpruned.unique and most > 1)
    cost = 2 + sum(item.cost + 1 for item in prefix[:least])
    further = least - len(prefix)
    if counted is not None:
        array.counted, array.min_counted, array.max_counted = counted, needed, unpruned.max_counted
        cost, further = cost + needed * (counted.cost + 1), further - needed
    if rest is not None and further > 0:
        cost += further * (rest.cost + 1)
    array.cost = min(cost, MAX_COST + 1)
    return array


def pruned_object(unpruned: Objects) -> Objects | None:
    alive = {
        key: shape
        for key, shape in unpruned.properties.items()
        if shape is not None and shape.cost != EMPTY
    }
    for key, needed in unpruned.implies.items():
        if not alive.keys() >= needed:
            alive.pop(key, None)
    required, least, most = (
        unpruned.required,
        unpruned.min_properties,
        bound(unpruned.max_properties),
    )
    if not alive.keys() >= required or max(least, len(required)) > most:
        return None
    extras = [(keys, shape) for keys, shape in unpruned.extras if shape.cost != EMPTY]
    if most == len(required):
        alive, extras = {key: shape for key, shape in alive.items() if key in required}, []
    room = [_room(keys, unpruned, max(least, 1)) for keys, _ in extras]
    if len(alive) + sum(room) < least:
        return None

    cost = 2 + sum(len(key) + 4 + alive[key].cost for key in required)
    if least > len(required):
        offers = [(len(key) + 4 + alive[key].cost, 1) for key in alive if key not in required]
        offers += [(k.cost + 2 + v.cost, n) for (k, v), n in zip(extras, room, strict=True)]
        cost += _cheapest(offers, least - len(required))
    extras = [extra for extra, count in zip(extras, room, strict=True) if count]
    return Objects(
        # Without extras, a key is forbidden just by not being named.
        {key: alive.get(key) for key in unpruned.properties} if extras else dict(alive),
        required,
        tuple(extras),
        sum(room) if sum(room) < least else None,
        {k: needed for k, needed in unpruned.implies.items() if k in alive and needed - required},
        least,
        unbound(most),
        min(cost, MAX_COST + 1),
    )


def _alive(shape: Shape | None) -> Shape | None:
    return None if shape is None or shape.cost == EMPTY else shape


def _room(keys: Strings, unpruned: Objects, limit: int) -> int:
    """How many keys of a set the object doesn't name, up to `limit`."""
    if keys.dfa is None and keys.max_length is None:
        return limit
    count = count_strings(keys, limit + len(unpruned.properties))
    if count == limit + len(unpruned.properties):
        return limit
    return min(count - sum(holds(keys, key) for key in unpruned.properties), limit)


def _cheapest(offers: list[tuple[int, int]], wanted: int) -> int:
    """The least total cost of `wanted` members, from pairs of a cost and how many have it."""
    total = 0
    for cost, available in sorted(offers):
        taken = min(available, wanted)
        total, wanted = total + taken * cost, wanted - taken
    return total
