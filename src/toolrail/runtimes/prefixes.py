"""The caches of finished jobs, kept so that a later prompt computes only what is new."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from toolrail.runtimes.backend import Cache

# Every prompt scans the entries, so their number is bounded as well as their size.
MAX_ENTRIES = 256


class _Entry(NamedTuple):
    salt: str
    nbytes: int


class Match(NamedTuple):
    """The cache that has the longest usable start of a prompt."""

    cache: Cache | None = None
    length: int = 0
    fork: int = 0
    """The most tokens that any cache shares with the prompt, whether or not it can resume there."""


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: dict[Cache, _Entry] = {}  # Least recently used first.

    def match(self, prompt: Sequence[int], salt: str, running: Iterable[Cache] = ()) -> Match:
        """Among the running caches, and those stored with `salt`."""
        stem = prompt[:-1]  # The last token is always computed, for its logits.
        best, best_length, fork = None, 0, 0
        for cache in [*running, *reversed(self._stored_with(salt))] if self._max_bytes else ():
            shared = shared_length(cache.tokens, stem)
            fork = max(fork, shared)
            if shared > best_length and (length := cache.resumable(shared)) > best_length:
                best, best_length = cache, length
        return Match(best, best_length, fork)

    def start(self, prompt: Sequence[int], match: Match, empty: Cache) -> Cache:
        """A copy of what matched, or else `empty`."""
        if not self._max_bytes:
            return empty
        if match.cache is not None and match.cache in self._entries:
            self._entries[match.cache] = self._entries.pop(match.cache)
        cache = empty if match.cache is None else match.cache.copy(match.length)
        if match.fork > match.length:  # Where two prompts have parted, a third may.
            cache.mark(match.fork)
        cache.mark(len(prompt))
        return cache

    def store(self, cache: Cache, salt: str) -> None:
        if not cache.tokens or (nbytes := cache.nbytes) > self._max_bytes:
            return
        for entry in self._stored_with(salt):
            if _covers(cache, entry):
                del self._entries[entry]
        self._entries[cache] = _Entry(salt, nbytes)
        size = sum(entry.nbytes for entry in self._entries.values())
        while size > self._max_bytes or len(self._entries) > MAX_ENTRIES:
            size -= self._entries.pop(next(iter(self._entries))).nbytes

    def _stored_with(self, salt: str) -> list[Cache]:
        return [cache for cache, entry in self._entries.items() if entry.salt == salt]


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
