"""JSON as a Python type, with every digit. Pydantic reads a `Decimal`'s number through a float."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")

_STRING_OR_NUMBER = re.compile(r'"(?:\\.|[^"\\])*+"|(-?\d++[.eE][-+.\deE]++)')
_NOT_A_NUMBER = ("decimal_parsing", "int_parsing")


def validate_exactly(adapter: TypeAdapter[T], text: str) -> T:
    """A number that a float would round is quoted, where the type keeps a string's digits."""
    probed, exact = _with_long_numbers(text, lambda found: f'"{_probe(found)}"'), []
    if probed != text:
        with suppress(Exception):  # A validator of the user's may raise anything at a probe.
            try:
                adapter.validate_json(probed)
            except ValidationError as error:
                exact = [e["input"] for e in error.errors() if e["type"] in _NOT_A_NUMBER]
    return adapter.validate_json(
        _with_long_numbers(text, lambda it: f'"{it[0]}"' if _probe(it) in exact else it[0])
    )


def _probe(number: re.Match[str]) -> str:
    """Text that no number type takes, so that the error shows which type stands in its place."""
    return f"number at {number.start()}"


def _with_long_numbers(text: str, rewrite: Callable[[re.Match[str]], str]) -> str:
    def written(found: re.Match[str]) -> str:
        is_rounded = found[1] and Decimal(found[1]) != Decimal(repr(float(found[1])))
        return rewrite(found) if is_rounded else found[0]

    return _STRING_OR_NUMBER.sub(written, text)
