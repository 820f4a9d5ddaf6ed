"""A backend as a sampler's model: the logits after any continuations of one prompt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from toolrail.runtimes.backend import Backend, Cache, Feed, Logits
from toolrail.runtimes.drafts import Draft, Drafter, History
from toolrail.runtimes.interface import DraftingMatcher
from toolrail.runtimes.prefixes import PrefixCache, shared_length

OnWorker = Callable[[Callable[[], Any]], Any]
"""Runs a function between two of the scheduler's passes, and waits for its result."""


@dataclass(eq=False, slots=True)
class _Branch:
    """A sequence and its draft, with the logits after the sequence and after each guess."""

    cache: Cache
    draft: Draft
    rows: Logits

    @property
    def draft_start(self) -> int:
        return len(self.cache.tokens) - len(self.draft.tokens)

    def covers(self, sequence: list[int]) -> bool:
        length = len(sequence)
        return length >= self.draft_start and self.cache.tokens[:length] == sequence


class Guesses:
    """Drafts for the continuations of one prompt. `matcher` stands at the prompt's end."""

    def __init__(
        self,
        drafter: Drafter,
        history: History,
        prompt: Sequence[int],
        matcher: DraftingMatcher,
        context_length: int,
    ) -> None:
        self._drafter = drafter
        self._prompt_length = len(prompt)
        self._context_length = context_length
        self._history = history
        self._history.extend(prompt)
        self._matcher = matcher.fork()
        self._output: list[int] = []

    def after(self, sequence: list[int], batch_size: int) -> Draft:
        output = sequence[self._prompt_length :]
        shared = shared_length(self._output, output)
        self._matcher.rollback(len(self._output) - shared)
        self._history.crop(self._prompt_length + shared)
        for token in output[shared:]:
            self._matcher.accept(token)
        self._history.extend(output[shared:])
        self._output = output
        room = self._context_length - len(sequence)
        return self._drafter.draft(self._history, self._matcher, room, batch_size)

    def learn(self, branch: _Branch, sequence: list[int]) -> None:
        """From a sequence whose last token has left the branch."""
        self._drafter.learn(branch.draft, sequence[branch.draft_start :])


class Branches:
    """Each sequence takes over the cache that it extends, so one is copied only at a fork.

    A pass also feeds each sequence's draft, and sequences that follow their drafts need no pass.
    """

    def __init__(
        self,
        backend: Backend[Any],
        prefixes: PrefixCache,
        on_worker: OnWorker,
        prompt: Sequence[int],
        prefill_chunk: int,
        stop: Event,
        guesses: Guesses | None = None,
        cache_salt: str = "",
    ) -> None:
        self._backend = backend
        self._prefixes = prefixes
        self._on_worker = on_worker
        self._prompt = list(prompt)
        self._stem = self._prompt[:-1]  # The last token is always computed, for its logits.
        self._prefill_chunk = prefill_chunk
        self._stop = stop
        self._guesses = guesses
        self._cache_salt = cache_salt
        self._root: Cache | None = None
        self._branches: list[_Branch] = []
        self.cached_tokens = 0

    def __call__(self, sequences: list[list[int]]) -> Logits:
        while not self._root or len(self._root.tokens) < len(self._stem):
            self._run(self._prefill)
        found = [self._covering(sequence) for sequence in sequences]
        if missing := [each for each, branch in zip(sequences, found, strict=True) if not branch]:
            kept = list(dict.fromkeys(branch for branch in found if branch))
            self._run(partial(self._forward, self._root, missing, kept))
        return np.stack([self._row(sequence) for sequence in sequences])

    def close(self) -> None:
        """Leave the longest start that the next request is sure to share."""
        if self._root:
            self._on_worker(partial(self._prefixes.store, self._root, self._cache_salt))
        self._root, self._branches = None, []

    def _covering(self, sequence: list[int]) -> _Branch | None:
        return next((branch for branch in self._branches if branch.covers(sequence)), None)

    def _row(self, sequence: list[int]) -> Logits:
        branch = self._covering(sequence)
        assert branch
        row: Logits = branch.rows[len(sequence) - branch.draft_start]
        return row

    def _run(self, work: Callable[[], Any]) -> Any:
        if self._stop.is_set():
            raise CancelledError
        return self._on_worker(work)

    def _prefill(self) -> None:
        root, self._root = self._root, None  # A failed pass may spoil it.
        if not root:
            match = self._prefixes.match(self._prompt, self._cache_salt)
            root = self._prefixes.start(self._prompt, match, self._backend.new_cache())
            self.cached_tokens = len(root.tokens)
        if chunk := self._stem[len(root.tokens) :][: self._prefill_chunk]:
            self._backend.forward([Feed(root, chunk, 0)])
        self._root = root

    def _forward(self, root: Cache, sequences: list[list[int]], kept: list[_Branch]) -> None:
        starts = [self._best_start(root, sequence[:-1]) for sequence in sequences]
        drafts = self._drafts(sequences)
        in_use = {root, *(branch.cache for branch in kept)}
        heirs = {cache: place for place, (cache, _) in enumerate(starts) if cache not in in_use}
        self._branches = kept
        caches = [
            cache if heirs.get(cache) == place else cache.copy(length)
            for place, (cache, length) in enumerate(starts)
        ]
        feeds = []
        for cache, (_, length), sequence, draft in zip(
            caches, starts, sequences, drafts, strict=True
        ):
            cache.crop(length)
            feeds.append(Feed(cache, [*sequence[length:], *draft.tokens], 1 + len(draft.tokens)))
        self._branches += map(_Branch, caches, drafts, self._backend.forward(feeds))

    def _drafts(self, sequences: list[list[int]]) -> list[Draft]:
        if not self._guesses:
            return [Draft()] * len(sequences)
        for sequence in sequences:
            if branch := self._covering(sequence[:-1]):
                self._guesses.learn(branch, sequence)
        return [self._guesses.after(sequence, len(sequences)) for sequence in sequences]

    def _best_start(self, root: Cache, tokens: list[int]) -> tuple[Cache, int]:
        caches = [branch.cache for branch in self._branches]
        if whole := next((cache for cache in caches if cache.tokens == tokens), None):
            return whole, len(tokens)
        shared = ((cache, shared_length(cache.tokens, tokens)) for cache in [*caches, root])
        usable = ((cache, length) for cache, length in shared if cache.resumable(length) == length)
        return max(usable, key=lambda start: start[1])
