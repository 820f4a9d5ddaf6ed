"""Whether a text holds a value as a whole word or number."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal

Scalar = str | int | Decimal

# Chinese, Japanese, Korean and Thai put no space between a word and an id.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_JOINERS = "-.@"
_WORD_GOES_ON = re.compile(rf"[^{_UNSPACED}](?P<joiner>[-.@/\\])?[^\W{_UNSPACED}]")
_NUMBER = re.compile(
    r"(?P<sign>-?)(?P<digits>[0-9]+(?:,[0-9]+)*)(?P<rest>\.[0-9]+)?(?:[a-z]{1,3})?"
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


def mentions(text: str, value: Scalar) -> bool:
    """`text` is `searchable`. `550` is not in `Z-550`, nor `/srv/app` in `/srv/app/cache`."""
    if not isinstance(value, str):
        return (number := Decimal(value)) in _numbers_like(text, number)
    word = value.strip().casefold()
    joiners = _JOINERS + "".join(slash for slash in "/\\" if slash in word)
    spans = ((start, start + len(word)) for start in _places(text, word))
    if any(_is_whole(text, start, end, joiners) for start, end in spans):
        return True
    return _AMOUNT.fullmatch(word) is not None and mentions(text, Decimal(word))


def _places(text: str, part: str) -> Iterator[int]:
    at = text.find(part) if part else -1
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


def _is_whole(text: str, start: int, end: int, joiners: str = _JOINERS) -> bool:
    before = text[max(start - 2, 0) : start + 1][::-1]
    return not (_runs_on(before, joiners) or _runs_on(text[end - 1 : end + 2], joiners))


def _runs_on(edge: str, joiners: str) -> bool:
    """`edge` is a value's outermost character and the two beyond it."""
    found = _WORD_GOES_ON.match(edge)
    return found is not None and (found["joiner"] or "") in joiners


def _numbers_like(text: str, value: Decimal) -> Iterator[Decimal]:
    """The numbers that stand wherever the value's last whole digits do."""
    if not value.is_finite() or abs(value.adjusted()) > MAX_NUMBER_LENGTH:
        return
    read_to = 0
    for at in _places(text, str(abs(int(value)))[-3:]):
        if at < read_to:
            continue
        before = text[max(at - MAX_NUMBER_LENGTH, read_to) : at]
        start = at - len(before) + len(before.rstrip("0123456789,"))
        start += len(text[start:at]) - len(text[start:at].lstrip(","))
        start -= text[start - 1 : start] == "-"
        if found := _NUMBER.match(text, start):
            read_to = found.end()
            if _is_whole(text, start, read_to):
                yield from _readings(found)


def _readings(found: re.Match[str]) -> Iterator[Decimal]:
    """`1,250` is one number, and `[1,250]` may be two."""
    is_grouped = _THOUSANDS.fullmatch(found["digits"])
    whole = found["sign"] + found["digits"] + (found["rest"] or "")
    if is_grouped:
        yield Decimal(whole.replace(",", ""))
    if not is_grouped or _IN_A_ROW.match(found.string, found.end()):
        yield from map(Decimal, whole.split(","))
