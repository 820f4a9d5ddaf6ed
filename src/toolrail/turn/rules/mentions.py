"""Whether a text holds a value as a whole word or number."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from toolrail.pacing import pace

Scalar = str | int | Decimal

# Chinese, Japanese, Korean and Thai put no space between a word and an id.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_JOINERS = "-.@"
_WORD_GOES_ON = re.compile(rf"[^{_UNSPACED}](?P<joiner>[-.@/\\])?[^\W{_UNSPACED}]")
_NUMBER = re.compile(
    r"(?P<sign>-?)(?P<digits>[0-9]+(?:,[0-9]+)*)(?P<rest>\.[0-9]+)?(?P<unit>[a-z]{1,3})?"
)
_AMOUNT = re.compile(r"-?(?:0|[1-9][0-9]{0,11})(?:\.[0-9]{2})?")
"""A sum of money, in a string. Other strings of digits are ids or versions."""
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+")
_IN_A_ROW = re.compile(r"\]|,\S")
_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
MAX_NUMBER_LENGTH = 400


def searchable(text: str) -> str:
    """The text without case and, as results are often JSON, also with its escapes read."""
    if "\\" in text:
        text += "\n" + _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return text.casefold()


def mentioning(texts: Mapping[int, str], value: Scalar) -> Iterator[int]:
    """The keys of the `searchable` texts that hold the value.

    `550` is not in `Z-550`, nor `/srv/app` in `/srv/app/cache`. Only a number may have a unit.
    """
    word = value.strip().casefold() if isinstance(value, str) else ""
    number = Decimal(value) if not isinstance(value, str) or _AMOUNT.fullmatch(word) else None
    if number is not None and abs(number.adjusted()) > MAX_NUMBER_LENGTH:
        return
    part = word if number is None else str(abs(int(number)))[-3:]  # No comma splits these.
    for key, text in texts.items():
        if part in text and (
            _has_word(text, word)
            or (number is not None and number in _numbers_at(text, part, with_units=not word))
        ):
            yield key


def _has_word(text: str, word: str) -> bool:
    joiners = _JOINERS + "".join(slash for slash in "/\\" if slash in word)
    return any(_is_whole(text, at, at + len(word), joiners) for at in _places(text, word))


def _places(text: str, part: str) -> Iterator[int]:
    at = text.find(part) if part else -1
    while at >= 0:
        pace()
        yield at
        at = text.find(part, at + 1)


def _is_whole(text: str, start: int, end: int, joiners: str = _JOINERS) -> bool:
    before = text[max(start - 2, 0) : start + 1][::-1]
    return not (_runs_on(before, joiners) or _runs_on(text[end - 1 : end + 2], joiners))


def _runs_on(edge: str, joiners: str) -> bool:
    """`edge` is a value's outermost character and the two beyond it."""
    found = _WORD_GOES_ON.match(edge)
    return found is not None and (found["joiner"] or "") in joiners


def _numbers_at(text: str, digits: str, *, with_units: bool) -> Iterator[Decimal]:
    """The numbers that stand wherever these digits do."""
    read_to = 0
    for at in _places(text, digits):
        if at < read_to:
            continue
        before = text[max(at - MAX_NUMBER_LENGTH, read_to) : at]
        start = at - len(before) + len(before.rstrip("0123456789,"))
        start += len(text[start:at]) - len(text[start:at].lstrip(","))
        start -= text[start - 1 : start] == "-"
        if found := _NUMBER.match(text, start):
            read_to = found.end()
            if _is_whole(text, start, read_to) and (with_units or not found["unit"]):
                yield from _readings(found)


def _readings(found: re.Match[str]) -> Iterator[Decimal]:
    """`1,250` is one number, and `[1,250]` may be two."""
    is_grouped = _THOUSANDS.fullmatch(found["digits"])
    whole = found["sign"] + found["digits"] + (found["rest"] or "")
    if is_grouped:
        yield Decimal(whole.replace(",", ""))
    if not is_grouped or _IN_A_ROW.match(found.string, found.end()):
        yield from map(Decimal, whole.split(","))
