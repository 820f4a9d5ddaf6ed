"""Reads the values of keywords that hold no subschema, in their strict and sloppy forms.

Each reader takes the value and a function that notes an interpretation, and raises `Malformed`.
"""

import math
import reprlib
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from toolrail.schema.limits import MAX_COUNT, MAX_EXPONENT, MAX_LISTED
from toolrail.schema.nodes import ALL_KINDS, ARRAY, FALSE, NULL, NUMBER, OBJECT, STRING, TRUE

Remark = Callable[[str], None]

TYPES = {
    "null": NULL,
    "boolean": TRUE | FALSE,
    "integer": NUMBER,
    "number": NUMBER,
    "string": STRING,
    "array": ARRAY,
    "object": OBJECT,
    "any": ALL_KINDS,
}
_TYPE_ALIASES = {
    alias: name
    for name, aliases in {
        "null": "none nonetype undefined",
        "boolean": "bool",
        "integer": "int long short bigint int32 int64",
        "number": "float double decimal float32 float64",
        "string": "str text char bytes path file regexp",
        "array": "list tuple arraylist set frozenset sequence iterable vec",
        "object": "dict map hashmap mapping dictionary record",
        "any": "mixed type_unspecified",
    }.items()
    for alias in (name, *aliases.split())
}


class Malformed(Exception):
    """A keyword's value has no sensible reading."""


def expected(what: str, value: object) -> Malformed:
    return Malformed(f"expected {what}, not {reprlib.repr(value)}")


def type_name(value: object) -> str | None:
    """The JSON type that a name from any language stands for."""
    return _TYPE_ALIASES.get(value.strip().lower()) if isinstance(value, str) else None


def read_types(value: object, remark: Remark) -> tuple[int, bool]:
    """The kinds that `type` allows, and whether numbers must be integers."""
    names = []
    for written in value if isinstance(value, list | tuple) else (value,):
        name = "null" if written is None else type_name(written)
        if name is None:
            raise expected("the name of a JSON type", written)
        if name != written or name == "any":
            remark(f"{written!r} is read as {'any type' if name == 'any' else repr(name)}")
        names.append(name)
    kinds = 0
    for name in names:
        kinds |= TYPES[name]
    return kinds, "integer" in names and "number" not in names and "any" not in names


def _decimal(value: int | float | Decimal) -> Decimal:
    # A float stands for the decimal that was written, which its shortest spelling recovers.
    if isinstance(value, int) and value.bit_length() > 4 * MAX_EXPONENT:
        raise Malformed(f"numbers are limited to 1e{MAX_EXPONENT}")
    number = Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)
    if not number.is_finite():
        raise expected("a finite number", value)
    if not isinstance(value, int | float) and len(number.as_tuple().digits) > MAX_EXPONENT:
        raise Malformed(f"numbers are limited to {MAX_EXPONENT:,} digits")
    if number and abs(number.adjusted()) > MAX_EXPONENT:
        raise Malformed(f"numbers are limited to between 1e-{MAX_EXPONENT} and 1e{MAX_EXPONENT}")
    return number if number else Decimal(0)


def read_number(value: object, remark: Remark) -> Decimal:
    if isinstance(value, str):
        try:
            number = _decimal(Decimal(value))
        except InvalidOperation:
            raise expected("a number", value) from None
        remark(f"the string {value!r} is read as a number")
        return number
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise expected("a number", value)
    return _decimal(value)


def read_low(value: object, remark: Remark) -> Decimal | None:
    return None if isinstance(value, float) and value == -math.inf else read_number(value, remark)


def read_high(value: object, remark: Remark) -> Decimal | None:
    return None if isinstance(value, float) and value == math.inf else read_number(value, remark)


def read_step(value: object, remark: Remark) -> Decimal:
    step = read_number(value, remark)
    if step <= 0:
        raise expected("a number above zero", value)
    return step


def read_count(value: object, remark: Remark) -> int:
    number = value if type(value) is int else read_number(value, remark)
    if number < 0 or number != int(number):
        raise expected("a whole number, zero or more", value)
    return min(int(number), MAX_COUNT)


def read_most(value: object, remark: Remark) -> int | None:
    count = MAX_COUNT if read_high(value, remark) is None else read_count(value, remark)
    return None if count == MAX_COUNT else count


def read_flag(value: object, remark: Remark) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        remark(f"the string {value!r} is read as a boolean")
        return value.lower() == "true"
    raise expected("true or false", value)


def read_text(value: object, remark: Remark) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return value


def read_names(value: object, remark: Remark) -> list[str]:
    if isinstance(value, str):
        remark(f"{value!r} is read as a list of one name")
        return [value]
    if isinstance(value, Mapping) and not value:
        remark("{} is read as an empty list")
        return []
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise expected("a list of property names", value)
    return list(value)


def read_map(value: object, remark: Remark) -> Mapping[str, Any]:
    if isinstance(value, list | tuple) and not value:
        remark("[] is read as an empty object")
        return {}
    if not isinstance(value, dict | Mapping) or not all(isinstance(key, str) for key in value):
        raise expected("an object", value)
    return value


def read_listed(values: object, remark: Remark) -> list[Any]:
    """The values of `enum`, with every number as a Decimal."""
    if not isinstance(values, list | tuple):
        raise expected("a list of values", values)
    room = MAX_LISTED

    def exact(value: object) -> object:
        nonlocal room
        room -= 1
        if room < 0:
            raise Malformed(f"more than the limit of {MAX_LISTED:,} values are listed")
        if value is None or isinstance(value, str | bool):
            return value
        if isinstance(value, int | float | Decimal):
            return _decimal(value)
        if isinstance(value, list | tuple):
            return [exact(item) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: exact(item) for key, item in value.items()}
        raise expected("a JSON value", value)

    return [exact(value) for value in values]
