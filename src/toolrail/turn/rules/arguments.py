"""A call's arguments, as rules name and compare them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import ToolCall
from toolrail.chat.history import arguments_of
from toolrail.schema.validation import identity
from toolrail.schema.violations import Path
from toolrail.turn.rules.mentions import Scalar


def values_of(call: ToolCall) -> dict[str, Any]:
    """With numbers that compare exactly."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        if not call.custom and isinstance(values := exact_json.loads(call.arguments), dict):
            return values
    return arguments_of(call)


def values_at(value: Any, name: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """`items.sku` names the `sku` of `items`, or of each of them."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from values_at(item, name, (*path, index))
    elif isinstance(value, dict):
        outer, dot, inner = name.partition(".")
        if name in value:
            yield (*path, name), value[name]
        elif dot and outer in value:
            yield from values_at(value[outer], inner, (*path, outer))


def value_at(values: Any, name: str) -> Any:
    """None if it isn't there, and a list if the name stands for several."""
    found = [each for _, each in values_at(values, name)]
    return found if len(found) > 1 else next(iter(found), None)


def places_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value itself, and all that it holds."""
    yield path, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places_in(item, (*path, step))


def scalars_in(value: Any, path: Path) -> Iterator[tuple[Path, Scalar]]:
    """Strings and numbers. Nobody spells out a boolean or a null."""
    for at, each in places_in(value, path):
        if isinstance(each, str | int | Decimal) and not isinstance(each, bool):
            yield at, each


def are_equal(one: Any, other: Any) -> bool:
    return one == other and identity(one) == identity(other)  # Python takes True for 1.
