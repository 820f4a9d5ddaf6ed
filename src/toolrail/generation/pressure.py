"""Pressure: how far the masks overruled the model inside a call, and at which argument."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from toolrail import exact_json
from toolrail.chat.turn import Pressure
from toolrail.constraint.events import Arguments, CallEnd, Event

_STRUCTURE = re.compile(rf"{exact_json.STRING}|[\[\]{{}},]")


class PressureMeter:
    def __init__(self) -> None:
        self._arguments = ""
        self._removals: list[tuple[int, float]] = []  # By how much of the arguments was written.

    def add(self, removed: float | None, events: Sequence[Event]) -> Pressure | None:
        """Take a token, with None if it was chosen outside a call. A call's end has a result."""
        if removed is not None:
            self._removals.append((len(self._arguments), removed))
        pressure = None
        for event in events:
            if isinstance(event, Arguments):
                self._arguments += event.text
            elif isinstance(event, CallEnd):
                pressure = pressure or (self._pressure() if self._removals else None)
                self._arguments, self._removals = "", []
        return pressure

    def _pressure(self) -> Pressure:
        keys, ends = _members(self._arguments)
        by_key = defaultdict(list)
        # A token that ends a value counts for it: that is where "75" is cut short to "7".
        for written, removed in self._removals:
            if written and (member := bisect_left(ends, written)) < len(keys):
                by_key[keys[member]].append(removed)
        argument = max(by_key, key=lambda key: _together(by_key[key]), default=None)
        at_argument = 0.0 if argument is None else _together(by_key[argument])
        total = _together(removed for _, removed in self._removals)
        return Pressure(total, argument if at_argument else None, at_argument)


def _together(removals: Iterable[float]) -> float:
    return round(1 - math.prod(1 - removed for removed in removals), 4)


def _members(arguments: str) -> tuple[list[str], list[int]]:
    """The object's keys, and where the comma or brace after each one's value is."""
    keys: list[str] = []
    ends: list[int] = []
    depth = 0
    for found in _STRUCTURE.finditer(arguments):
        depth += (found[0] in "[{") - (found[0] in "]}")
        if len(keys) == len(ends) and depth == 1 and found[0].startswith('"'):
            keys.append(json.loads(found[0], strict=False))
        elif len(keys) > len(ends) and (depth == 0 or (depth == 1 and found[0] == ",")):
            ends.append(found.start())
    return keys, ends
