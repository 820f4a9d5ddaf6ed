"""Sets of code points, and the classes into which several sets divide Unicode."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolrail.schema.patterns.limits import Work

CharSet = tuple[int, ...]
"""Ascending code points at which membership flips: (48, 58) is the digits."""

CODE_POINTS = 0x110000
NOTHING: CharSet = ()
EVERYTHING: CharSet = (0, CODE_POINTS)
SURROGATES: CharSet = (0xD800, 0xE000)


def span(first: int, last: int) -> CharSet:
    return (first, last + 1)


def chars_of(text: str) -> CharSet:
    return union(*(span(ord(char), ord(char)) for char in text))


def ranges(chars: CharSet) -> Iterator[tuple[int, int]]:
    """Half-open ranges, ascending."""
    return zip(chars[::2], chars[1::2], strict=True)


def contains(chars: CharSet, point: int) -> bool:
    return bisect_right(chars, point) % 2 == 1


def union(*sets: CharSet) -> CharSet:
    flips: list[int] = []
    for start, stop in sorted(pair for chars in set(sets) for pair in ranges(chars)):
        if not flips or start > flips[-1]:
            flips += (start, stop)
        elif stop > flips[-1]:
            flips[-1] = stop
    return tuple(flips)


def complement(chars: CharSet) -> CharSet:
    chars = chars[1:] if chars[:1] == (0,) else (0, *chars)
    return chars[:-1] if chars[-1:] == (CODE_POINTS,) else (*chars, CODE_POINTS)


def difference(chars: CharSet, removed: CharSet) -> CharSet:
    return complement(union(complement(chars), removed))


def is_subset(chars: CharSet, other: CharSet) -> bool:
    for start, stop in ranges(chars):
        position = bisect_right(other, start)
        if position % 2 == 0 or other[position] < stop:
            return False
    return True


def bits(mask: int) -> Iterator[int]:
    """The positions of the set bits, ascending. Searching digits beats shifting a long integer."""
    digits = f"{mask:b}"[::-1]
    position = digits.find("1")
    while position >= 0:
        yield position
        position = digits.find("1", position + 1)


class Alphabet(NamedTuple):
    """Unicode cut into intervals, each in a class. A set of classes is an integer bit set."""

    starts: list[int]
    classes: list[int]
    scalars: int
    """Every class but that of the surrogates, which no text holds."""


def divide(sets: Iterable[CharSet], work: Work) -> tuple[Alphabet, dict[CharSet, int]]:
    """The fewest classes that tell the sets apart, and the classes that make up each set."""
    distinct = list(dict.fromkeys([SURROGATES, *sets]))
    work.spend(sum(map(len, distinct)) * (1 + len(distinct) // 1000))
    flips: dict[int, int] = defaultdict(int, {0: 0})
    for index, chars in enumerate(distinct):
        for point in chars:
            flips[point] ^= 1 << index
    flips.pop(CODE_POINTS, None)

    starts, classes, inside = sorted(flips), [], 0
    class_of: dict[int, int] = {}
    for start in starts:
        inside ^= flips[start]
        classes.append(class_of.setdefault(1 if inside & 1 else inside, len(class_of)))
    members = [0] * len(distinct)
    for inside, class_ in class_of.items():
        work.spend(inside.bit_count())
        for index in bits(inside):
            members[index] |= 1 << class_
    scalars = (1 << len(class_of)) - 1 - members[0]
    members[0] = 0
    return Alphabet(starts, classes, scalars), dict(zip(distinct, members, strict=True))
