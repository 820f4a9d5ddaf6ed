"""Counted repeats as bounds on the whole text's length, so that they need no unrolling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from toolrail.schema.patterns.assertions import DOLLAR
from toolrail.schema.patterns.tree import (
    Anchor,
    Concat,
    Group,
    Look,
    Node,
    Repeat,
    concat,
    fixed_width,
)


class Bounded(NamedTuple):
    tree: Node
    min_length: int = 0
    max_length: int | None = None


def counts_as_lengths(tree: Node) -> Bounded:
    """Turn `^a[0-9]{2,500}$` into `^a[0-9]*$` with lengths 3 to 501; `^(?=.{1,253}$)` likewise."""
    items = list(_flattened(tree))
    if not items or items[0] is not Anchor.START:
        return Bounded(tree)
    found = []
    for index, item in enumerate(items):
        if not _is_assertion(item):
            break
        if isinstance(item, Look) and not (item.behind or item.negated):
            found.append(_to_the_end(list(_flattened(item.item))))
            items[index] = Look(found[-1].tree)
    found.append(_to_the_end(items))
    maximums = (part.max_length for part in found if part.max_length is not None)
    return Bounded(
        found[-1].tree, max(part.min_length for part in found), min(maximums, default=None)
    )


def _to_the_end(items: list[Node]) -> Bounded:
    """If the items span the text and one repeat alone varies in width, its count is the length."""
    unchanged = Bounded(concat(*items))
    body = items[:]
    while body and (body[-1] is DOLLAR or body[-1] is Anchor.END):
        body.pop()
    widths = {at: fixed_width(item) for at, item in enumerate(body) if not _is_assertion(item)}
    varying = [at for at, width in widths.items() if width is None or len(widths) == 1]
    if len(body) == len(items) or len(varying) != 1:
        return unchanged
    repeat = body[varying[0]]
    if not isinstance(repeat, Repeat) or max(repeat.low, repeat.high or 0) < 2:
        return unchanged
    if not (step := fixed_width(repeat.item)):
        return unchanged
    fixed = sum(width or 0 for at, width in widths.items() if at != varying[0])
    body[varying[0]] = Repeat(repeat.item, 0, None)
    max_length = None if repeat.high is None else fixed + step * repeat.high
    # Not DOLLAR: the final newline that it forgives in Python would count towards the length.
    return Bounded(concat(*body, Anchor.END), fixed + step * repeat.low, max_length)


def _is_assertion(node: Node) -> bool:
    return isinstance(node, Look | Anchor)


def _flattened(node: Node) -> Iterator[Node]:
    if isinstance(node, Concat):
        for item in node.items:
            yield from _flattened(item)
    elif isinstance(node, Group):
        yield from _flattened(node.item)
    else:
        yield node
