"""Patterns that hold a number or a date, written in a string, to bounds. No keyword does that."""

import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal


def numbers_within(bounds: Mapping[str, float | Decimal]) -> str:
    """Look-aheads for a number without leading zeros. The keys are `ge`, `gt`, `le` and `lt`."""
    looks = []
    for name, bound in bounds.items():
        # Every bound wants or forbids the numbers that are further from zero than it.
        or_equal, is_low = name in ("ge", "lt"), name in ("ge", "gt")
        is_negative = bound <= 0 if or_equal else bound < 0
        text = f"{abs(Decimal(str(bound))).normalize():f}"
        digits = len(text.partition(".")[0])
        later = _later(text, or_equal != is_negative)
        further = rf"(\d{{{digits + 1}}}|(?=\d{{{digits}}}){later})"
        looks.append(f"(?{'=' if is_low != is_negative else '!'}{'-' * is_negative}{further})")
    return "".join(looks)


def times_within(bounds: Mapping[str, date | time]) -> str:
    """Look-aheads for a date or time. They compare what is written, whatever its offset."""
    looks = []
    for name, bound in bounds.items():
        text = re.sub(r"(?<=:\d\d)(:00)?([.+-].*)?$", "", bound.isoformat())
        looks.append(
            f"(?{'=' if name in ('ge', 'gt') else '!'}{_later(text, name in ('ge', 'lt'))})"
        )
    return "".join(looks)


def _later(text: str, or_equal: bool) -> str:
    """The start of the texts of the same layout that sort after this one."""
    pattern = "" if or_equal else "[:.0]*[1-9]"
    for char in reversed(text):
        if char in "012345678":
            pattern = f"([{int(char) + 1}-9]|{char}{pattern})"
        else:
            pattern = {"T": ".", ".": r"\."}.get(char, char) + pattern
    return pattern
