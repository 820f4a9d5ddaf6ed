"""Lowers a rule for arrays to unpruned shapes, which `pruning` then settles."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from toolrail.schema.containers import ArrayRule, Count, constant
from toolrail.schema.limits import MAX_ALTERNATIVES, MAX_COUNT, MAX_DIFFERENCE
from toolrail.schema.lowering import Site
from toolrail.schema.nodes import (
    ALL_KINDS,
    ANYTHING,
    ARRAY,
    CONTAINERS,
    FALSE,
    KINDS,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    TRUE,
    Node,
    conjuncts,
    meet,
    negate,
)
from toolrail.schema.numbers import count_numbers
from toolrail.schema.rules import FREE
from toolrail.schema.shapes import Arrays, Shape
from toolrail.schema.strings import count_strings, unbound

_SCALARS = Node({}, kinds=ALL_KINDS & ~CONTAINERS)
_MAX_PINNED = 64  # Positions that are ever given a rule of their own.
_SAMPLES: tuple[object, ...] = (None, True, False, "", [], {})


def unpruned_arrays(rule: ArrayRule, site: Site) -> Iterator[Arrays]:
    for repeating in _with_repeats(rule, site) if rule.repeats else (rule,):
        for counted in _with_one_count(repeating, site) if rule.counts else (repeating,):
            if counted.unique:
                yield from _unpruned_unique(counted, counted.unique, site)
            else:
                yield _unpruned(counted, site)


def _unpruned(rule: ArrayRule, site: Site) -> Arrays:
    """The rule has at most one count, which starts where its prefix ends."""
    prefix = tuple(map(site.shape_of, rule.prefix[: rule.most]))
    unpruned = Arrays(prefix, None, rule.least, unbound(rule.most))
    rest = rule.rest
    for count in rule.counts:
        unpruned.counted = site.shape_of(meet(rest, count.node))
        unpruned.min_counted, unpruned.max_counted = count.least, unbound(count.most)
        if count.most < MAX_COUNT:
            rest = meet(rest, negate(count.node))
    if rule.most > len(prefix):
        unpruned.rest = site.shape_of(rest)
    return unpruned


def _with_repeats(rule: ArrayRule, site: Site) -> Iterator[ArrayRule]:
    place = rule.repeats.place if rule.repeats else None
    why, how = "masks can't require a repeated item", "the first two items are one constant"
    if not site.log.may_narrow(place, "uniqueItems", why, how):
        yield rule
        return
    samples = [constant(value, place) for value in _SAMPLES]
    for same in _choices(rule.item(0), site) or samples:
        yield rule.with_item(0, same).with_item(1, same)


def _with_one_count(rule: ArrayRule, site: Site) -> list[ArrayRule]:
    counts = []
    for count in rule.counts:
        if count.most == 0:
            rule = rule.with_items(count.start, negate(count.node))
        elif count.least or count.most < rule.most:
            counts.append(count)
    rule = rule._replace(counts=())
    if not counts:
        return [rule]
    *others, last = counts
    position = 0
    for count in others:
        rule, position = _pinned(rule, count, position, site)
    return _split_over_prefix(rule, last, site) or [_pinned(rule, last, position, site)[0]]


def _pinned(rule: ArrayRule, count: Count, position: int, site: Site) -> tuple[ArrayRule, int]:
    """Satisfy a count with the items from `position` on. Gives the next free position too."""
    place, why = count.origin.place, "masks count one kind of item at a time"
    first = max(position, count.start)
    end = first + count.least
    if end > _MAX_PINNED:
        site.log.unenforceable(place, count.keyword, why)
        return rule, position
    if not site.log.may_narrow(place, count.keyword, why, "the matching items come first"):
        return rule, position
    for index in range(first, end):
        rule = rule.with_item(index, count.node)
    if count.most < MAX_COUNT:
        for index in range(count.start, first):
            rule = rule.with_item(index, negate(count.node))
        rule = rule.with_items(end, negate(count.node))
    return rule._replace(least=max(rule.least, end if count.least else 0)), end


def _split_over_prefix(rule: ArrayRule, count: Count, site: Site) -> list[ArrayRule] | None:
    """Shapes count past the prefix only, so take cases on which items within it match."""
    if count.start > len(rule.prefix):
        rule = rule.with_item(count.start - 1, ANYTHING)
    done, pending = [], [(rule, count)]
    while pending:
        rule, count = pending.pop()
        site.log.spend(rule.size)
        index, bounded = count.start, count.most < MAX_COUNT
        if not (count.least or bounded):
            done.append(rule)
        elif count.most == 0:
            done.append(rule.with_items(index, negate(count.node)))
        elif index >= len(rule.prefix):
            done.append(rule._replace(counts=(count,)))
        else:
            count = count._replace(start=index + 1)
            missed = rule.with_item(index, negate(count.node)) if bounded else rule
            hit = rule.with_item(index, count.node)._replace(least=max(rule.least, index + 1))
            fewer = count._replace(least=max(count.least - 1, 0), most=count.most - bounded)
            pending += [(missed, count), (hit, fewer)]
        if len(done) > MAX_DIFFERENCE:
            return None
    return done


def _unpruned_unique(rule: ArrayRule, origin: Node, site: Site) -> Iterator[Arrays]:
    prover = site.algebra.prover
    if prover.is_empty(rule.rest):
        rule = rule._replace(most=min(rule.most, len(rule.prefix)))
    items = [rule.item(index) for index in range(min(rule.most, len(rule.prefix) + 2))]
    if len(items) <= _MAX_PINNED and all(prover.is_empty(meet(*p)) for p in combinations(items, 2)):
        yield _unpruned(rule, site)  # No two items can be equal.
        return
    uniform = not (rule.prefix or rule.counts)
    if uniform and not (prover.has(rule.rest, ARRAY) or prover.has(rule.rest, OBJECT)):
        yield from _unique_scalars(rule, site)
    elif (arrangements := _arrangements(rule, site)) is not None:
        yield from (_unpruned(each, site) for each in arrangements)
    elif uniform and _means_scalars(rule.rest, site):
        why, how = "masks compare scalars only", "an array or object must be the only item"
        if site.log.may_narrow(origin.place, "uniqueItems", why, how):
            yield from _unique_scalars(rule, site)
            rule = rule._replace(most=1)
        yield _unpruned(rule, site)
    else:
        why = "masks compare scalars only" if uniform else "it is combined with a tuple or a count"
        site.log.unenforceable(origin.place, "uniqueItems", why)
        yield _unpruned(rule, site)


def _means_scalars(item: Node, site: Site) -> bool:
    """Whether scalar items are intended, and not just let in by a missing `type`."""
    free = [k for k in KINDS if site.algebra.alternatives(item, k) == [FREE[k]]]
    if {NULL, TRUE, FALSE, NUMBER, STRING}.issubset(free):
        return len(free) == len(KINDS)
    return any(site.algebra.alternatives(item, kind) for kind in (NUMBER, STRING))


def _unique_scalars(rule: ArrayRule, site: Site) -> Iterator[Arrays]:
    item = site.shape_of(meet(rule.rest, _SCALARS))
    if _count_scalars(item, rule.least) < rule.least:
        return
    most = rule.most
    if all(each.values for each in item.numbers) and all(each.words for each in item.strings):
        most = min(most, _count_scalars(item, MAX_COUNT))
    yield Arrays((), item, rule.least, unbound(most), unique=most > 1)


def _count_scalars(shape: Shape, limit: int) -> int:
    """At least how many distinct scalars a shape has, counting no further than is needed."""
    if not limit:
        return 0
    numbers = len({value for each in shape.numbers for value in each.values})
    words = len({word for each in shape.strings for word in each.words})
    # Alternatives may overlap, so only ranges that follow one another add up.
    ranged, reached = 0, None
    for each in shape.numbers:
        if not each.values:
            apart = reached is not None and each.low is not None and each.low > reached
            ranged = count_numbers(each, limit) + (ranged if apart else 0)
            numbers, reached = max(numbers, ranged), each.high
    words = max([words, *(count_strings(each, limit) for each in shape.strings)])
    return shape.null + shape.true + shape.false + numbers + words


def _choices(item: Node, site: Site) -> list[Node] | None:
    """One node for each value that an item can have, if there are only a few."""
    parts = conjuncts(item, disputed=True)
    lists = [part.keywords["enum"] for part in parts if "enum" in part.keywords]
    if not any(site.algebra.alternatives(item, kind) for kind in (NUMBER, STRING, ARRAY, OBJECT)):
        lists.append([None, True, False])
    if not lists or len(values := min(lists, key=len)) > _MAX_PINNED:
        return None
    nodes = [constant(value, item.place) for value in values]
    return [node for node in nodes if not site.algebra.prover.is_empty(meet(item, node))]


def _arrangements(rule: ArrayRule, site: Site) -> list[ArrayRule] | None:
    """Every array of distinct items, spelled out, if the items come from short lists."""
    if rule.counts:
        return None
    choices = [_choices(rule.item(i), site) for i in range(min(rule.most, len(rule.prefix) + 1))]
    done: list[ArrayRule] = []
    pending: list[tuple[Node, ...]] = [()]
    while pending:
        taken = pending.pop()
        if len(taken) >= rule.least:
            items = tuple(meet(rule.item(index), node) for index, node in enumerate(taken))
            done.append(ArrayRule(items, least=len(taken), most=len(taken)))
        if len(taken) < rule.most:
            options = choices[min(len(taken), len(choices) - 1)]
            if options is None or len(done) + len(pending) > MAX_ALTERNATIVES:
                return None
            site.log.spend(len(options) * (1 + len(taken)))
            is_empty = site.algebra.prover.is_empty
            pending += [(*taken, o) for o in options if all(is_empty(meet(o, t)) for t in taken)]
    return done
