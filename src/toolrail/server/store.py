"""Recent responses, in memory, for `previous_response_id` and `item_reference`."""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import suppress

from cachetools import LRUCache

from toolrail import exact_json
from toolrail.apis.responses_input import kind_of
from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError

BYTES_PER_TENANT = 64 * 2**20
ENTRY_BYTES = 256  # Roughly what Python spends on an entry, besides its text.
_ITEM = "\0item "  # Keeps an item's id from passing for a response's, with its history lost.


class Shelves:
    """Texts by id. Each tenant has a cache of its own, so none can read or crowd out another's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caches: defaultdict[str, LRUCache[str, list[str]]] = defaultdict(
            lambda: LRUCache(BYTES_PER_TENANT, lambda texts: ENTRY_BYTES + sum(map(len, texts)))
        )

    def get(self, tenant: str, ids: list[str]) -> list[list[str] | None]:
        with self._lock:
            return list(map(self._caches[tenant].get, ids))

    def put(self, tenant: str, entries: dict[str, list[str]]) -> None:
        with self._lock, suppress(ValueError):  # Too large for the cache.
            self._caches[tenant].update(entries)


class ResponseStore:
    """An id leads to items as JSON text: a response's to its conversation, an item's to itself."""

    def __init__(self, max_input_bytes: int, shelves: Shelves) -> None:
        self._max_input_bytes = max_input_bytes
        self._shelves = shelves

    def recall(
        self, tenant: str, previous: str | None, items: list[Json]
    ) -> tuple[list[Json], list[Json]]:
        """The conversation up to `previous`, and `items` with the known references filled in."""
        stored, *found = self._shelves.get(tenant, [previous or "", *map(_referred_id, items)])
        earlier = stored if previous else []
        if earlier is None:
            message = "The previous response is not stored here. Send the whole conversation."
            code = "previous_response_not_found"
            raise RequestError(message, param="previous_response_id", code=code, status=404)
        texts = [*earlier, *(each[-1] for each in found if each)]
        if sum(map(len, texts)) > self._max_input_bytes:
            message = f"The stored input is over the limit of {self._max_input_bytes} bytes."
            raise RequestError(message, param="input", code="body_too_large", status=413)
        pairs = zip(items, found, strict=True)
        filled = [exact_json.loads_verbatim(each[-1]) if each else item for item, each in pairs]
        return [exact_json.loads_verbatim(text) for text in earlier], filled

    def keep(self, tenant: str, history: list[str], response: Json) -> None:
        output = {item["id"]: exact_json.dumps(item) for item in response["output"]}
        entries = {_ITEM + id: [text] for id, text in output.items()}
        self._shelves.put(tenant, entries | {response["id"]: [*history, *output.values()]})


def _referred_id(item: Json) -> str:
    is_reference = kind_of(item) == "item_reference" and isinstance(item.get("id"), str)
    return _ITEM + item["id"] if is_reference else ""
