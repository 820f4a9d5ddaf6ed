"""A backend as a sampler's model: the logits after any continuations of one prompt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from toolrail.runtimes.backend import Backend, Cache, Feed, Logits
from toolrail.runtimes.prefixes import PrefixCache, shared_length

OnWorker = Callable[[Callable[[], Any]], Any]
"""Runs a function between two of the scheduler's passes, and waits for its result."""


class Branches:
    """Each sequence takes over the cache that it extends, so one is copied only at a fork."""

    def __init__(
        self,
        backend: Backend[Any],
        prefixes: PrefixCache,
        on_worker: OnWorker,
        prompt: Sequence[int],
        prefill_chunk: int,
        stop: Event,
    ) -> None:
        self._backend = backend
        self._prefixes = prefixes
        self._on_worker = on_worker
        self._stem = list(prompt[:-1])  # The last token is always computed, for its logits.
        self._prefill_chunk = prefill_chunk
        self._stop = stop
        self._root: Cache | None = None
        self._caches: list[Cache] = []
        self.cached_tokens = 0

    def __call__(self, sequences: list[list[int]]) -> Logits:
        while not self._root or len(self._root.tokens) < len(self._stem):
            self._run(self._prefill)
        logits: Logits = self._run(partial(self._forward, self._root, sequences))
        return logits

    def close(self) -> None:
        """Leave the longest start that the next request is sure to share."""
        if self._root:
            self._on_worker(partial(self._prefixes.store, self._root))
        self._root, self._caches = None, []

    def _run(self, work: Callable[[], Any]) -> Any:
        if self._stop.is_set():
            raise CancelledError
        return self._on_worker(work)

    def _prefill(self) -> None:
        root, self._root = self._root, None  # A failed pass may spoil it.
        if not root:
            root = self._prefixes.find(self._stem) or self._backend.new_cache()
            self.cached_tokens = len(root.tokens)
        if chunk := self._stem[len(root.tokens) :][: self._prefill_chunk]:
            self._backend.forward([Feed(root, chunk, 0)])
        self._root = root

    def _forward(self, root: Cache, sequences: list[list[int]]) -> Logits:
        starts = [self._best_start(root, sequence[:-1]) for sequence in sequences]
        heirs = {cache: place for place, (cache, _) in enumerate(starts) if cache is not root}
        self._caches = [
            cache if heirs.get(cache) == place else cache.copy(length)
            for place, (cache, length) in enumerate(starts)
        ]
        feeds = []
        for cache, (_, length), sequence in zip(self._caches, starts, sequences, strict=True):
            cache.crop(length)
            feeds.append(Feed(cache, sequence[length:], 1))
        return np.concatenate(self._backend.forward(feeds))

    def _best_start(self, root: Cache, tokens: list[int]) -> tuple[Cache, int]:
        if whole := next((cache for cache in self._caches if cache.tokens == tokens), None):
            return whole, len(tokens)
        shared = ((cache, shared_length(cache.tokens, tokens)) for cache in [*self._caches, root])
        usable = ((cache, length) for cache, length in shared if cache.can_crop(length))
        return max(usable, key=lambda start: start[1])
