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

    def start(
        self, prompt: Sequence[int], salt: str, empty: Cache, running: Iterable[Cache] = ()
    ) -> Cache:
        """A copy of the prompt's longest start in a running cache, or in one stored with `salt`."""
        if not self._max_bytes:
            return empty
        stem = prompt[:-1]  # The last token is always computed, for its logits.
        best, best_length, fork = empty, 0, 0
        for cache in [*running, *reversed(self._stored_with(salt))]:
            shared = shared_length(cache.tokens, stem)
            fork = max(fork, shared)
            if shared > best_length and (length := cache.resumable(shared)) > best_length:
                best, best_length = cache, length
        if best in self._salts:
            self._salts[best] = self._salts.pop(best)
        cache = best.copy(best_length) if best_length else empty
        if fork > best_length:  # Where two prompts have parted, a third may.
            cache.mark(fork)
        cache.mark(len(prompt))
        return cache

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
    return cache.tokens[:length] == other.tokens and cache.resumable(length) == length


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
