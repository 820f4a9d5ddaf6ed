"""What an upstream wants back with a call, which clients don't keep or are never sent."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from toolrail import exact_json
from toolrail.apis.wire import Json

MAX_BYTES = 64 * 2**20
ENTRY_BYTES = 512  # Roughly what Python spends on an entry, besides its text.


@dataclass(frozen=True, slots=True)
class Origin:
    """A call's id upstream, and the provider's own fields on the call and on its message."""

    id: str | None = None
    on_call: Json = field(default_factory=dict)
    on_message: Json = field(default_factory=dict)


class CallMemory:
    """By the ids that the gateway gave. They are random, so only a call's client can name it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._origins: LRUCache[str, Origin] = LRUCache(MAX_BYTES, _size)

    def keep(self, id: str, origin: Origin) -> None:
        with self._lock, suppress(ValueError):  # Too large for the cache.
            self._origins[id] = origin

    def origin(self, id: str) -> Origin:
        with self._lock:
            return self._origins.get(id) or Origin()


def _size(origin: Origin) -> int:
    return ENTRY_BYTES + len(exact_json.dumps([origin.id, origin.on_call, origin.on_message]))
