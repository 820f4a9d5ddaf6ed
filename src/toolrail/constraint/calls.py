"""Whole calls, put together from events."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolrail import exact_json
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Event


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any]
    arguments_json: str = field(default="", repr=False, compare=False)
    """The same as JSON text, with each number as the model wrote it."""


def calls_in(events: Iterable[Event]) -> Iterator[Call | None]:
    """None stands for a call whose arguments are not an object after all."""
    name, pieces = "", []
    for event in events:
        if isinstance(event, CallStart):
            name = event.name
        elif isinstance(event, Arguments):
            pieces.append(event.text)
        elif isinstance(event, CallEnd):
            yield read_call(name, "".join(pieces) or "{}")
            pieces = []


def read_json(text: str) -> object:
    """Takes bare line breaks in strings, but not NaN. Raises only `ValueError`."""
    try:
        return json.loads(text, strict=False, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _with_escapes(string: re.Match[str]) -> str:
    return json.dumps(read_json(string[0]), ensure_ascii=False)


def read_call(name: str, source: str) -> Call | None:
    try:
        arguments = read_json(source)
        if isinstance(arguments, str):  # Some models encode the object once more, as a string.
            arguments = read_json(source := arguments.strip() or "{}")
    except ValueError:
        return None
    if not isinstance(arguments, dict):
        return None
    try:
        json.loads(source)
    except ValueError:
        source = re.sub(exact_json.STRING, _with_escapes, source)  # Numbers stay as written.
    return Call(name, arguments, source)
