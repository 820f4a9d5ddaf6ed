"""Rules for numbers, and their shapes. All arithmetic is exact."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from toolrail.schema.build_log import BuildLog
from toolrail.schema.nodes import Node, Place
from toolrail.schema.shapes import MAX_DIGITS, Numbers

# A bound is a value and a side: 0 for the value itself, 1 for just above it, -1 for just below.
Bound = tuple[Decimal, int]
_LOWEST: Bound = (Decimal("-Infinity"), 0)
_HIGHEST: Bound = (Decimal("Infinity"), 0)
_ONE = Decimal(1)
_LARGEST = Decimal(repr(sys.float_info.max))
_SMALLEST = Decimal("5e-324")
_EXACT = Context(prec=10_000)
_UP = Context(prec=MAX_DIGITS, rounding=ROUND_CEILING)
_DOWN = Context(prec=MAX_DIGITS, rounding=ROUND_FLOOR)
_TRIES = 256  # Consecutive multiples to try for one that `not_multiple_of` leaves.


class NumberRule(NamedTuple):
    listed: frozenset[Decimal] | None = None
    excluded: frozenset[Decimal] = frozenset()
    low: Bound = _LOWEST
    high: Bound = _HIGHEST
    step: Decimal | None = None
    not_steps: frozenset[Decimal] = frozenset()
    integer: bool | None = None
    """Dialects disagree on 1.0, so that spelling is left out both when True and when False."""

    def meet(self, other: NumberRule) -> NumberRule | None:
        if {self.integer, other.integer} == {True, False}:
            return None
        both = NumberRule(
            None,
            self.excluded | other.excluded,
            max(self.low, other.low),
            min(self.high, other.high),
            _common_multiple(self.step, other.step),
            self.not_steps | other.not_steps,
            other.integer if self.integer is None else self.integer,
        )
        lists = [rule.listed for rule in (self, other) if rule.listed is not None]
        if lists:
            kept = frozenset(filter(both.admits, frozenset.intersection(*lists)))
            return NumberRule(kept, integer=both.integer) if kept else None
        unit = both.unit
        if both.low > both.high or (unit and any(divides(n, unit) for n in both.not_steps)):
            return None
        return both

    def violations(self) -> Iterator[NumberRule]:
        if self.listed is not None:
            yield NumberRule(excluded=self.listed)
        if self.low != _LOWEST:
            yield NumberRule(high=(self.low[0], self.low[1] - 1))
        if self.high != _HIGHEST:
            yield NumberRule(low=(self.high[0], self.high[1] + 1))
        if self.step is not None:
            yield NumberRule(not_steps=frozenset({self.step}))
        if self.integer:
            yield NumberRule(integer=False)

    def covers(self, other: NumberRule) -> bool:
        if self.integer not in (None, other.integer):
            return False
        if other.listed is not None:
            return all(map(self.admits, other.listed))
        return self.listed is None and other.meet(self) == other

    def admits(self, value: Decimal) -> bool:
        return (
            (self.listed is None or value in self.listed)
            and value not in self.excluded
            and self.low <= (value, 0) <= self.high
            and (self.step is None or divides(self.step, value))
            and not (self.integer and value != value.to_integral_value())
            and not any(divides(step, value) for step in self.not_steps)
        )

    @property
    def unit(self) -> Decimal | None:
        return _common_multiple(self.step, _ONE) if self.integer else self.step

    @property
    def size(self) -> int:
        return 1 + (len(self.listed or ()) + len(self.excluded)) // 16


ANY_NUMBER = NumberRule()
ANY_INTEGER = NumberRule(integer=True)


def number_rule(node: Node) -> NumberRule | None:
    keywords = node.keywords
    low, high = _LOWEST, _HIGHEST
    for keyword, side in (("minimum", 0), ("exclusiveMinimum", 1)):
        if keyword in keywords:
            low = max(low, (keywords[keyword], side))
    for keyword, side in (("maximum", 0), ("exclusiveMaximum", -1)):
        if keyword in keywords:
            high = min(high, (keywords[keyword], side))
    step, integer = keywords.get("multipleOf"), keywords.get("integer")
    rule = NumberRule(low=low, high=high, step=step, integer=integer)
    if "enum" in keywords:
        return rule.meet(NumberRule(frozenset(v for v in keywords["enum"] if type(v) is Decimal)))
    return rule if low <= high else None


def number_shapes(rule: NumberRule, place: Place | None, log: BuildLog) -> list[Numbers]:
    if rule.integer is False:
        rule = rule._replace(integer=None, not_steps=rule.not_steps | {_ONE})
    if rule.listed is not None:
        return _listed(sorted(filter(rule.admits, rule.listed)), rule, place, log)
    spans = sorted(value for value in rule.excluded if rule.low <= (value, 0) <= rule.high)
    lows = [rule.low, *((hole, 1) for hole in spans)]
    highs = [*((hole, -1) for hole in spans), rule.high]
    log.spend(4 * len(spans))
    shapes = []
    for low, high in zip(lows, highs, strict=True):
        if low == high:
            shapes += _listed([low[0]] if rule.admits(low[0]) else [], rule, place, log)
        elif low < high:
            shapes += _range(rule._replace(low=low, high=high), place, log)
    return shapes


def count_numbers(numbers: Numbers, limit: int) -> int:
    """At least how many members there are, up to `limit`."""
    if numbers.values:
        return min(len(numbers.values), limit)
    unit = numbers.multiple_of or (_ONE if numbers.integer else None)
    if numbers.low is None or numbers.high is None:
        return limit
    if unit is None:
        return limit if numbers.low < numbers.high else 1
    first, last = (int(Fraction(end) / Fraction(unit)) for end in (numbers.low, numbers.high))
    if not numbers.not_multiple_of:
        return min(last - first + 1, limit)
    tried = range(first, min(last + 1, first + _TRIES * min(limit, _TRIES)))
    rule = NumberRule(not_steps=frozenset(numbers.not_multiple_of))
    return min(sum(rule.admits(_EXACT.multiply(unit, n)) for n in tried), limit)


def _listed(
    values: list[Decimal], rule: NumberRule, place: Place | None, log: BuildLog
) -> list[Numbers]:
    integer = bool(rule.integer)
    kept = tuple(v for v in map(_trimmed, values) if _is_writable(v, _ONE if integer else None))
    if len(kept) < len(values):
        _note_unwritable(place, "enum", log)
    if not kept:
        return []
    return [Numbers(values=kept, integer=integer, cost=min(len(str(v)) for v in kept))]


def _range(rule: NumberRule, place: Place | None, log: BuildLog) -> list[Numbers]:
    unit = rule.unit and _trimmed(rule.unit)
    low, high = _inside(rule.low, unit, 1), _inside(rule.high, unit, -1)
    if low > high:
        if unit is None:
            _note_unwritable(place, "minimum", log)
        return []
    rule = rule._replace(low=(low, 0), high=(high, 0))
    member = _member(rule, unit)
    if member is None:
        return []
    if not _is_writable(member, unit) or (unit and not _is_writable(unit, None)):
        _note_unwritable(place, "multipleOf" if rule.step else "minimum", log)
        return []
    # Ends that no writable number reaches are left to the matcher's own limits.
    reach = min(_LARGEST, _reach(unit)) if unit else _LARGEST
    not_steps = tuple(sorted(map(_trimmed, rule.not_steps)))
    if not all(_is_writable(step, None) for step in not_steps):
        log.unenforceable(place, "multipleOf", f"the step has more than {MAX_DIGITS} digits")
        not_steps = ()
    return [
        Numbers(
            low=None if low < reach.copy_negate() else low,
            high=None if high > reach else high,
            multiple_of=unit if rule.step else None,
            not_multiple_of=not_steps,
            integer=bool(rule.integer),
            cost=len(f"{member:f}" if rule.integer else str(member)),
        )
    ]


def _inside(bound: Bound, unit: Decimal | None, direction: int) -> Decimal:
    """The first value from a bound inwards: a multiple, or else one that doubles tell from it."""
    value, side = bound
    if not value.is_finite():
        return value
    if unit is not None:
        units = direction * Fraction(value) / Fraction(unit)
        count = math.floor(units) + 1 if side else math.ceil(units)
        return _trimmed(_EXACT.multiply(unit, direction * count))
    if side and value.copy_abs() < _LARGEST:
        value = Decimal(repr(math.nextafter(float(value), direction * math.inf)))
    elif side:
        value = _UP.next_plus(value) if direction > 0 else _DOWN.next_minus(value)
    if value and value.copy_abs() < _SMALLEST:
        return direction * _SMALLEST if (value > 0) == (direction > 0) else Decimal(0)
    return _trimmed((_UP if direction > 0 else _DOWN).plus(value))


def _member(rule: NumberRule, unit: Decimal | None) -> Decimal | None:
    """A short member of a range with inclusive ends."""
    nearest = min(max(Decimal(0), rule.low[0]), rule.high[0])
    if not rule.not_steps:
        whole = nearest.to_integral_value(ROUND_CEILING if nearest > 0 else ROUND_FLOOR)
        return whole if unit is None and rule.admits(whole) else nearest
    top = nearest.adjusted() if nearest.copy_abs() >= 1 or not rule.admits(_ONE / 2) else 0
    for grid in [unit] if unit else [_ONE.scaleb(top - n) for n in range(MAX_DIGITS)]:
        start = int(Fraction(nearest) / Fraction(grid))
        for offset in range(_TRIES if unit else 12):
            for count in (start + offset, start - offset):
                if rule.admits(value := _EXACT.multiply(grid, count)):
                    return _trimmed(value)
    return None


def _reach(unit: Decimal) -> Decimal:
    """The largest magnitude that the matcher lets a multiple have."""
    return _EXACT.scaleb(10**MAX_DIGITS - 1, min(0, int(unit.as_tuple().exponent)))


def _is_writable(value: Decimal, unit: Decimal | None) -> bool:
    size = value.copy_abs()
    if unit is not None and size > _reach(unit):
        return False
    return not value or (_SMALLEST <= size <= _LARGEST and _UP.plus(value) == value)


def _note_unwritable(place: Place | None, keyword: str, log: BuildLog) -> None:
    how = f"numbers are limited to {MAX_DIGITS} digits and the range of a double"
    log.narrowed(place, keyword, how)


def _trimmed(value: Decimal) -> Decimal:
    """Without trailing zeros, except those of a whole number that is short enough to write."""
    if value == value.to_integral_value() and value.adjusted() < MAX_DIGITS:
        return Decimal(int(value))
    return _EXACT.normalize(value)


def divides(step: Decimal, value: Decimal) -> bool:
    return not _EXACT.remainder(value, step)


def _common_multiple(first: Decimal | None, second: Decimal | None) -> Decimal | None:
    if first is None or second is None or first == second:
        return first or second
    # Beyond any double only zero is a multiple, so the step need not grow any further.
    if (larger := max(first, second)) > _LARGEST:
        return larger
    return _EXACT.multiply(first, (Fraction(second) / Fraction(first)).numerator)
