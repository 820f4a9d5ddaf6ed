"""A cache bounded by the size of what it holds, since one automaton can outweigh thousands."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import ParamSpec, TypeVar

from cachetools import LRUCache

from toolrail.schema.patterns.limits import UnsupportedPattern

CAPACITY = 8_000_000
"""In table cells, of about eight bytes each, for all cached functions together."""

_ENTRY_OVERHEAD = 500

P = ParamSpec("P")
T = TypeVar("T")

_entries: LRUCache[Hashable, tuple[object, int]] = LRUCache(CAPACITY, getsizeof=itemgetter(1))
_lock = threading.Lock()


def cached(function: Callable[P, T]) -> Callable[P, T]:
    """Remember results, and also refusals, which are the slowest answers of all."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (function, args, *kwargs.items())
        with _lock:
            result, _ = _entries.get(key, (None, 0))
        if result is None:
            try:
                result = function(*args, **kwargs)
            except UnsupportedPattern as refusal:
                result = UnsupportedPattern(*refusal.args)  # Without the frames and their data.
            weight = _ENTRY_OVERHEAD + sum(map(_weight, (result, *args)))
            if weight <= _entries.maxsize:
                with _lock:
                    _entries[key] = result, weight
        if isinstance(result, UnsupportedPattern):
            raise UnsupportedPattern(*result.args)
        return result  # type: ignore[return-value]

    return wrapper


def _weight(value: object) -> int:
    return len(value) if isinstance(value, str) else getattr(value, "weight", 0)
