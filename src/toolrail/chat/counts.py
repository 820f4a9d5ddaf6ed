"""Whole numbers in requests. Some languages write every number with a fraction."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator


def whole_number(value: object) -> object:
    if isinstance(value, float | Decimal) and -(2**53) < value < 2**53 and value == int(value):
        return int(value)
    return value


Count = Annotated[int, BeforeValidator(whole_number)]
