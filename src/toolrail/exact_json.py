"""JSON whose numbers keep every digit. A float would round a long one into another value."""

from __future__ import annotations

import json
from decimal import Decimal, InvalidOperation
from typing import Any

import simplejson

STRING = r'"(?:[^"\\]|\\.)*+"'
"""A pattern for a JSON string, whatever its escapes."""
_MAX_INT_DIGITS = 640  # Python may be set to refuse to print more.
_EXACT = json.JSONDecoder(parse_float=Decimal)


class Verbatim(Decimal):
    """A number that prints as it was written. `dumps` takes it, and `json.dumps` doesn't."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


def number(text: str) -> int | float | Verbatim:
    """A plain int or float wherever that prints as the same text."""
    is_int = len(text) <= _MAX_INT_DIGITS and text.lstrip("-").isdigit()
    if repr(plain := int(text) if is_int else float(text)) == text:
        return plain
    try:
        return Verbatim(text)
    except InvalidOperation:
        raise ValueError(f"the exponent of {text:.40} is too large") from None


def loads_verbatim(text: str) -> Any:
    """For a value that is passed on: `dumps` writes each number back as it was written."""
    return json.loads(text, parse_float=number, parse_int=number)


def loads(text: str) -> Any:
    """For a value that is compared: each number is an int or a Decimal."""
    return _EXACT.decode(text)


def dumps(value: object, **options: Any) -> str:
    return simplejson.dumps(value, use_decimal=True, allow_nan=True, **options)


compact = simplejson.JSONEncoder(use_decimal=True, allow_nan=True, separators=(",", ":")).encode
"""`dumps` without spaces, and without the cost of a new encoder for each of a stream's events."""
