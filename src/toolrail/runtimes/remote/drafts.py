"""Drafts inside an engine. Each request has a matcher that only guides them, and masks nothing."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from toolrail.runtimes.drafts import Draft, Drafter, History
from toolrail.runtimes.interface import DraftingMatcher, RollbackMatcher
from toolrail.runtimes.remote.envelope import tools_in

TIME_SHARE = 0.25
"""Of the engine's last pass, which drafting may add to it. The rest of a batch gets no drafts."""
MAX_SECONDS = 0.05  # The last pass can't be told from the idle time before it.


@dataclass(slots=True)
class DraftedRequest:
    salt: str
    prepared: Future[tuple[History, DraftingMatcher | None]]
    output: list[int] = field(default_factory=list)
    """The engine adds each token that it keeps."""
    followed: int = 0
    draft: Draft = field(default_factory=Draft)
    was_awaited: bool = False
    is_lost: bool = False


class EngineDrafts:
    def __init__(
        self, drafter: Drafter, open: Callable[[bytes], RollbackMatcher], log: logging.Logger
    ) -> None:
        self.requests: dict[str, DraftedRequest] = {}
        self._drafter = drafter
        self._open = open
        self._log = log
        self._compiler = ThreadPoolExecutor(1, "toolrail-drafts")
        self._pass_started = time.perf_counter()

    def add(self, id: str, envelope: bytes, prompt: Sequence[int], salt: str) -> None:
        prepared = self._compiler.submit(self._prepare, envelope, prompt, salt)
        self.requests[id] = DraftedRequest(salt, prepared)

    def finish(self, id: str) -> None:
        if request := self.requests.pop(id, None):
            request.prepared.cancel()
            if not request.is_lost:
                self._drafter.remember(request.output, request.salt)

    def propose(self, ids: Iterable[str], batch_size: int, room: int) -> dict[str, Sequence[int]]:
        """Drafts for some of these requests. It never raises, which would stop the engine."""
        now = time.perf_counter()
        deadline, drafts = now + min(TIME_SHARE * (now - self._pass_started), MAX_SECONDS), {}
        for id in ids:
            request = self.requests[id]
            try:
                if not request.is_lost and self._is_prepared(request, deadline):
                    drafts[id] = self._draft(request, batch_size, room)
            except Exception:
                self._log.exception("A request goes on without drafts")
                request.is_lost = True
            if drafts and time.perf_counter() > deadline:
                break
        self._pass_started = time.perf_counter()
        return drafts

    def _prepare(
        self, envelope: bytes, prompt: Sequence[int], salt: str
    ) -> tuple[History, DraftingMatcher | None]:
        matcher = self._open(envelope)
        history = self._drafter.new_history(salt, tools_in(envelope))
        history.extend(prompt)
        return history, matcher if isinstance(matcher, DraftingMatcher) else None

    def _is_prepared(self, request: DraftedRequest, deadline: float) -> bool:
        """A known schema is ready at once, and worth a short wait. A new one may take seconds."""
        if not request.was_awaited:
            request.was_awaited = True
            wait([request.prepared], max(deadline - time.perf_counter(), 0))
        return request.prepared.done()

    def _draft(self, request: DraftedRequest, batch_size: int, room: int) -> Sequence[int]:
        history, matcher = request.prepared.result()
        written, request.followed = request.output[request.followed :], len(request.output)
        self._drafter.learn(request.draft, written)
        if matcher is not None and (not all(map(matcher.accept, written)) or matcher.finished):
            request.is_lost = not matcher.finished  # The front end is about to stop it.
            return ()
        history.extend(written)
        request.draft = self._drafter.draft(history, matcher, room, batch_size)
        return request.draft.tokens
