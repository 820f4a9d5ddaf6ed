"""The caches of finished jobs, kept so that a later prompt computes only what is new."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from toolrail.runtimes.backend import Cache

# Every prompt scans the entries, so their number is bounded as well as their size.
MAX_ENTRIES = 256


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._salts: dict[Cache, str] = {}  # Least recently used first.

    def find(self, tokens: Sequence[int], salt: str, running: Iterable[Cache] = ()) -> Cache | None:
        """A copy of the longest start of `tokens` in a running cache, or one stored with `salt`."""
        if not self._max_bytes:
            return None
        best, best_length = None, 0
        for cache in [*running, *reversed(self._stored_with(salt))]:
            length = shared_length(cache.tokens, tokens)
            if length > best_length and cache.can_crop(length):
                best, best_length = cache, length
        if best is None:
            return None
        if best in self._salts:
            self._salts[best] = self._salts.pop(best)
        return best.copy(best_length)

    def store(self, cache: Cache, salt: str) -> None:
        if not cache.tokens or cache.nbytes > self._max_bytes:
            return
        for entry in self._stored_with(salt):
            if _covers(cache, entry):
                del self._salts[entry]
        self._salts[cache] = salt
        size = sum(entry.nbytes for entry in self._salts)
        while size > self._max_bytes or len(self._salts) > MAX_ENTRIES:
            del self._salts[oldest := next(iter(self._salts))]
            size -= oldest.nbytes

    def _stored_with(self, salt: str) -> list[Cache]:
        return [cache for cache, its_salt in self._salts.items() if its_salt == salt]


def _covers(cache: Cache, other: Cache) -> bool:
    length = len(other.tokens)
    return cache.can_crop(length) and cache.tokens[:length] == other.tokens


def shared_length(left: Sequence[int], right: Sequence[int]) -> int:
    # Bisecting on slices keeps the comparisons in C.
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        if left[low:middle] == right[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
