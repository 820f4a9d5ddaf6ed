"""The caches of finished jobs, kept so that a later prompt computes only what is new."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from toolrail.runtimes.backend import Cache

# Every prompt scans the entries, so their number is bounded as well as their size.
MAX_ENTRIES = 256


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: list[Cache] = []  # Least recently used first.

    def find(self, tokens: Sequence[int], running: Iterable[Cache] = ()) -> Cache | None:
        """A copy of the longest start of `tokens` that a stored or running cache holds."""
        if not self._max_bytes:
            return None
        best, best_length = None, 0
        for cache in [*running, *reversed(self._entries)]:
            length = shared_length(cache.tokens, tokens)
            if length > best_length and cache.can_crop(length):
                best, best_length = cache, length
        if best is None:
            return None
        if best in self._entries:
            self._entries.remove(best)
            self._entries.append(best)
        return best.copy(best_length)

    def store(self, cache: Cache) -> None:
        if not cache.tokens or cache.nbytes > self._max_bytes:
            return
        self._entries = [entry for entry in self._entries if not _covers(cache, entry)]
        self._entries.append(cache)
        size = sum(entry.nbytes for entry in self._entries)
        while size > self._max_bytes or len(self._entries) > MAX_ENTRIES:
            size -= self._entries.pop(0).nbytes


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
