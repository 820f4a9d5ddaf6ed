"""Whether two names, or two values, differ in spelling alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

from dateutil import parser as dates

ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SEPARATORS = re.compile(r"^\s*[+#]|[\s()]|(?<=[\w)])[-_:,./#]+(?=[\s(]*\w)")
# Here a sign is part of the value: in a path, and between the digits of a fraction or a range.
_MEANINGFUL = re.compile(r"^[/.~].*/|\d[.,/]\d|^\d{1,2}-\d{1,2}$")
_LONG_NUMBER = re.compile(r"\+?(?!(?:\d{1,3}\.){3}\d+$|\d+\.\d+$)(?:[\s().-]*\d){9,}")
_NUMBER = re.compile(r"\s*([-+]?)[$€£¥]?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)\s*")
_FIXED_PREFIX = re.compile(r"\^(?:(?:\\\W|[\w\-#/: ])(?![*?{]))*")


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in _WORD_BREAK.split(name) if word]


def has_same_words(name: str, other: str) -> bool:
    """Only two words may swap: with more, as in `usd_to_eur`, the order is the meaning."""
    words, others = words_of(name), words_of(other)
    is_swapped = len(words) == 2 and words[::-1] == others
    return bool(words) and ("".join(words) == "".join(others) or is_swapped)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def is_respelled(old: Any, new: Any, pattern: str = "") -> bool:
    """The same number or date, or the same letters and digits, after a prefix that `pattern` fixes.

    A container counts as its items in order, so that `"a, b"` and `["a", "b"]` are alike.
    """
    olds, news = list(leaves(old)), list(leaves(new))
    if len(olds) != len(news):
        numbers = (re.findall(r"-?\d+(?:\.\d+)?", str(each)) for each in (old, new))
        return _letters(*olds) == _letters(*news) and next(numbers) == next(numbers)
    return all(_is_same(*pair, pattern) for pair in zip(olds, news, strict=True))


def _is_same(old: Any, new: Any, pattern: str) -> bool:
    if (number := number_in(old)) is not None and (other := number_in(new)) is not None:
        return number == other
    if isinstance(old, str) and isinstance(new, str) and ISO_DATE.match(new):
        return old == new or _is_same_moment(old, new)
    stem = (prefix := fixed_prefix(pattern)).rstrip("-_:#/ ")
    has_own_prefix = re.match(rf"/|[^\W\d]+{re.escape(prefix[len(stem) :])}", str(old))
    return _letters(new) in (_letters(old), _letters("" if has_own_prefix else stem, old))


def fixed_prefix(pattern: str) -> str:
    return found[0][1:].replace("\\", "") if (found := _FIXED_PREFIX.match(pattern)) else ""


def number_in(value: Any) -> Decimal | None:
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return Decimal(value)
    found = _NUMBER.fullmatch(value) if isinstance(value, str) else None
    return Decimal(found[1] + found[2].replace(",", "")) if found else None


def _is_same_moment(old: str, new: str) -> bool:
    """Where the day and the month could be either way round, the model may pick."""
    try:
        moment = datetime.fromisoformat(new)
        return moment in moments_in(old, datetime(moment.year, 1, 1, tzinfo=moment.tzinfo))
    except ValueError:
        return False


def moments_in(text: str, default: datetime) -> set[datetime]:
    """Each reading of a text that names a day and a month. `default` has the year and the zone."""

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise ValueError(f"the zone {name} is unknown")
        return default.tzinfo if offset is None else timezone(timedelta(seconds=offset))

    def read(start: datetime, dayfirst: bool) -> datetime:
        return dates.parse(text, default=start, dayfirst=dayfirst, tzinfos=zone)

    orders = (False,) if re.match(r"\d{4}", text) else (False, True)
    try:
        is_whole = read(default, False) == read(default.replace(month=3, day=3), False)
        return {read(default, dayfirst) for dayfirst in orders} if is_whole else set()
    except (ValueError, OverflowError):
        return set()


def _letters(*values: Any) -> str:
    def plain(text: str) -> str:
        is_kept = _MEANINGFUL.search(text) and not _LONG_NUMBER.fullmatch(text)
        return "".join(text.split()) if is_kept else _SEPARATORS.sub("", text)

    return "".join(plain(str(value)) for value in values).casefold()
