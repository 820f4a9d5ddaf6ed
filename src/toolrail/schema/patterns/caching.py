"""A cache bounded by the size of what it holds, since one automaton can outweigh thousands."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

from toolrail.schema.patterns.limits import UnsupportedPattern

CAPACITY = 8_000_000
"""In table cells, of about eight bytes each, for all cached functions together."""

_ENTRY_OVERHEAD = 500

P = ParamSpec("P")
T = TypeVar("T")

_entries: OrderedDict[Hashable, tuple[object, int]] = OrderedDict()
_held = 0
_lock = threading.Lock()


def cached(function: Callable[P, T]) -> Callable[P, T]:
    """Remember results, and also refusals, which are the slowest answers of all."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args, *kwargs.items())
        result = _recall(key)
        if result is None:
            try:
                result = function(*args, **kwargs)
            except UnsupportedPattern as refusal:
                result = UnsupportedPattern(*refusal.args)  # Without the frames and their data.
            _remember(key, result, _ENTRY_OVERHEAD + sum(map(_weight, (result, *args))))
        if isinstance(result, UnsupportedPattern):
            raise UnsupportedPattern(*result.args)
        return result  # type: ignore[return-value]

    return wrapper


def _weight(value: object) -> int:
    return len(value) if isinstance(value, str) else getattr(value, "weight", 0)


def _recall(key: Hashable) -> object:
    with _lock:
        if key not in _entries:
            return None
        _entries.move_to_end(key)
        return _entries[key][0]


def _remember(key: Hashable, result: object, weight: int) -> None:
    global _held
    with _lock:
        if key not in _entries:
            _entries[key] = (result, weight)
            _held += weight
        while _held > CAPACITY:
            _, (_, freed) = _entries.popitem(last=False)
            _held -= freed
