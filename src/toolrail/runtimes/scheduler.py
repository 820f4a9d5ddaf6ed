"""Continuous batching: a worker thread gives every running job a share of each forward pass."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from toolrail.pacing import Caller, current_caller
from toolrail.runtimes.backend import Backend, Feed, Logits
from toolrail.runtimes.branches import Branches, Guesses
from toolrail.runtimes.checks import check_job
from toolrail.runtimes.decoding import Decoding
from toolrail.runtimes.drafts import Draft, Drafter, History
from toolrail.runtimes.interface import DraftingMatcher, Job, OverloadedError, Step
from toolrail.runtimes.openmp import dismiss_openmp_threads
from toolrail.runtimes.prefixes import Match, PrefixCache, shared_length
from toolrail.schema import Tool

MAX_IMBALANCE = 2
"""Every job slows a pass, so a request runs at most this many for each of the smallest one's."""


@dataclass(frozen=True, slots=True)
class Limits:
    context_length: int
    vocabulary_size: int
    embedding_size: int  # May be more or less than the vocabulary.
    max_batch: int
    max_queue: int
    prefill_chunk: int
    prefix_cache_bytes: int
    max_branches: int = 0


class _Task:
    """A job, and the way back from the worker thread to its caller's event loop."""

    def __init__(self, decoding: Decoding) -> None:
        self.decoding = decoding
        self.caller = current_caller.get() or Caller()
        self.history: History | None = None
        self.draft = Draft()
        self.stopped = False
        self.failed = False
        self.outbox: asyncio.Queue[Step | Exception | None] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def send(self, item: Step | Exception | None) -> None:
        try:
            self._loop.call_soon_threadsafe(self.outbox.put_nowait, item)
        except RuntimeError:  # The caller's loop has closed.
            self.stopped = True

    def fail(self, error: Exception) -> None:
        self.stopped = self.failed = True
        self.send(error)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Whatever goes wrong inside ends this job and no other."""
        try:
            yield
        except Exception as error:
            self.fail(error)


class Scheduler:
    """A runtime over any in-process backend."""

    def __init__(self, backend: Backend[Any], limits: Limits, drafter: Drafter | None) -> None:
        self._backend = backend
        self._limits = limits
        self.context_length, self.max_branches = limits.context_length, limits.max_branches
        self._usable_tokens = min(limits.vocabulary_size, limits.embedding_size)
        self._drafter = drafter
        self._prefixes = PrefixCache(limits.prefix_cache_bytes)
        self._changed = threading.Condition()  # Guards changes to the next four.
        self._waiting: deque[_Task] = deque()
        self._running: list[_Task] = []
        self._errands: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._closed = False
        self._oldest_first = False
        dismiss_openmp_threads()
        self._worker = threading.Thread(target=self._work, name="toolrail-runtime", daemon=True)
        self._worker.start()

    async def generate(self, job: Job) -> AsyncGenerator[Step, None]:
        check_job(job, self.context_length, self._usable_tokens)
        if job.max_tokens <= 0:
            return
        task = self._submit(job)
        try:
            while (item := await task.outbox.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            with self._changed:
                task.stopped = True
                # A paused job's cache is the worker's to free.
                if task in self._waiting and not task.decoding.cache.tokens:
                    self._waiting.remove(task)

    def branches(
        self,
        prompt: Sequence[int],
        stop: threading.Event | None = None,
        matcher: DraftingMatcher | None = None,
        cache_salt: str = "",
        tools: Sequence[Tool] = (),
    ) -> Branches:
        check_job(Job(prompt, 1, frozenset()), self.context_length, self._usable_tokens)
        chunk, stop, guesses = self._limits.prefill_chunk, stop or threading.Event(), None
        if self._drafter and matcher:
            history = self._drafter.new_history(cache_salt, tools)
            guesses = Guesses(self._drafter, history, prompt, matcher, self.context_length)
        return Branches(
            self._backend, self._prefixes, self._on_worker, prompt, chunk, stop, guesses, cache_salt
        )

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join()

    def _submit(self, job: Job) -> _Task:
        limits = self._limits
        cache = self._backend.new_cache()
        task = _Task(Decoding(job, cache, limits.vocabulary_size, limits.context_length))
        with self._changed:
            if self._closed:
                raise RuntimeError("the runtime is closed")
            jobs = len(self._waiting) + sum(not other.stopped for other in self._running)
            if jobs >= limits.max_batch + limits.max_queue:
                raise OverloadedError(f"the runtime is full: {jobs} jobs are running or queued")
            self._waiting.append(task)
            self._changed.notify()
        return task

    def _on_worker(self, errand: Callable[[], Any]) -> Any:
        result: Future[Any] = Future()
        with self._changed:
            if self._closed:
                raise RuntimeError("the runtime is closed")
            self._errands.append((errand, result))
            self._changed.notify()
        return result.result()

    def _run_errands(self) -> None:
        """Only those that wait now, so that samplers and the batch take turns."""
        for _ in range(len(self._errands)):
            errand, result = self._errands.popleft()
            try:
                result.set_result(errand())
            except Exception as error:
                result.set_exception(error)

    def _work(self) -> None:
        try:
            while self._admit():
                self._run_errands()
                self._advance()
        finally:
            with self._changed:
                self._closed = True
                for task in [*self._running, *self._waiting]:
                    task.fail(RuntimeError("the runtime is closed"))
                for _, result in self._errands:
                    result.set_exception(RuntimeError("the runtime is closed"))

    def _admit(self) -> bool:
        """Retire stopped jobs, wait for work and fill the batch. False once closed."""
        with self._changed:
            for task in [task for task in (*self._running, *self._waiting) if task.stopped]:
                (self._running if task in self._running else self._waiting).remove(task)
                if not task.failed:
                    self._prefixes.store(task.decoding.cache, task.decoding.job.cache_salt)
            self._changed.wait_for(
                lambda: self._closed or self._running or self._waiting or self._errands
            )
            most = self._pause_excess()
            while self._waiting and self._start_neediest(most):
                pass
            return not self._closed

    def _pause_excess(self) -> int:
        """Pause what a request runs beyond its part, and return the most jobs that one may run."""
        wanted = Counter(task.caller for task in (*self._running, *self._waiting))
        most = MAX_IMBALANCE * min(wanted.values(), default=1)
        running: Counter[Caller] = Counter()
        for task in list(self._running):
            running[task.caller] += 1
            if running[task.caller] > most:
                self._pause(task)
        return most

    def _pause(self, task: _Task) -> None:
        self._running.remove(task)
        self._waiting.appendleft(task)

    def _start_neediest(self, most: int) -> bool:
        """Start the job whose tenant, and then whose request, has the fewest running.

        In a full batch, a job of whoever has at least two more pauses for it, and keeps its cache.
        """
        tenants = Counter(task.caller.tenant for task in self._running)
        requests = Counter(task.caller for task in self._running)

        def share(task: _Task) -> tuple[int, int]:
            return tenants[task.caller.tenant], requests[task.caller]

        def has_more(rich: _Task, poor: _Task) -> bool:
            level = int(rich.caller.tenant == poor.caller.tenant)
            return share(rich)[level] > share(poor)[level] + 1

        startable = [task for task in self._waiting if requests[task.caller] < most]
        if not startable:
            return False
        task = min(startable, key=share)
        if len(self._running) >= self._limits.max_batch:
            richer = [other for other in reversed(self._running) if has_more(other, task)]
            if not richer:
                return False
            self._pause(max(richer, key=share))
        self._waiting.remove(task)
        self._running.append(task)
        return True

    def _advance(self) -> None:
        """Give every decoding job one step, and the prompts one chunk between them."""
        decoding = [task for task in self._running if not task.decoding.prompt_left]
        batch = []
        for task in decoding:
            with task.isolated():
                batch.append((task, self._feed(task, task.decoding.tokens[-1:], len(decoding))))
        prefilling = self._next_to_prefill()
        for task, match in prefilling.items():
            with task.isolated():
                feed = self._prefill_feed(task, match, len(decoding) + len(prefilling))
                batch.append((task, feed))
        for task, rows in self._forward(batch):
            if len(rows):
                with task.isolated():
                    self._deliver(task, rows)

    def _next_to_prefill(self) -> dict[_Task, Match]:
        """The oldest and the shortest take turns to lead, so neither starves nor blocks the other.

        Others join in order while all that is left of them fits, as an agent's next turn does.
        """
        tasks = [task for task in self._running if task.decoding.prompt_left]
        self._oldest_first ^= bool(tasks)
        if tasks and not self._oldest_first:
            shortest = min(tasks, key=lambda task: task.decoding.prompt_left)
            tasks.sort(key=lambda task: task is not shortest)
        chosen: dict[_Task, Match] = {}
        room = self._limits.prefill_chunk
        for task in tasks if self._backend.batches else tasks[:1]:
            with task.isolated():
                match = self._match(task)
                known = max(match.length, len(task.decoding.cache.tokens))
                room -= len(task.decoding.tokens) - known
                if chosen and (room < 0 or self._gains_by_waiting(task, known, chosen)):
                    break
                chosen[task] = match
        return chosen

    def _gains_by_waiting(self, task: _Task, known: int, chosen: Iterable[_Task]) -> bool:
        """What it shares with a prompt of this pass can be copied in the next."""
        job = task.decoding.job
        peers = (each.decoding for each in chosen if each.decoding.job.cache_salt == job.cache_salt)
        shared = (shared_length(peer.tokens, task.decoding.tokens[:-1]) for peer in peers)
        return bool(self._limits.prefix_cache_bytes) and max(shared, default=0) > known

    def _match(self, task: _Task) -> Match:
        if task.decoding.cache.tokens:
            return Match()
        salt = task.decoding.job.cache_salt
        others = (other.decoding for other in self._running if not other.failed)
        running = (other.cache for other in others if other.job.cache_salt == salt)
        return self._prefixes.match(task.decoding.tokens, salt, running)

    def _prefill_feed(self, task: _Task, match: Match, batch_size: int) -> Feed[Any]:
        decoding = task.decoding
        if not decoding.cache.tokens:
            decoding.cache = self._prefixes.start(decoding.tokens, match, decoding.cache)
            decoding.cached_tokens = len(decoding.cache.tokens)
        start = len(decoding.cache.tokens)
        chunk = decoding.tokens[start : start + self._limits.prefill_chunk]
        if len(chunk) < decoding.prompt_left:
            return Feed(decoding.cache, chunk, wanted=0)
        return self._feed(task, chunk, batch_size)

    def _feed(self, task: _Task, known: list[int], batch_size: int) -> Feed[Any]:
        """The last of the job's tokens, and a draft of what follows them."""
        decoding, job = task.decoding, task.decoding.job
        if self._drafter is not None and decoding.takes_drafts:
            if task.history is None:
                task.history = self._drafter.new_history(job.cache_salt, job.tools)
            task.history.extend(decoding.tokens[len(task.history) :])
            matcher = decoding.drafting_matcher
            task.draft = self._drafter.draft(task.history, matcher, decoding.room - 1, batch_size)
        return Feed(decoding.cache, [*known, *task.draft.tokens], 1 + len(task.draft.tokens))

    def _forward(self, batch: Sequence[tuple[_Task, Feed[Any]]]) -> Iterator[tuple[_Task, Logits]]:
        if len(batch) > 1 and self._backend.batches:
            try:
                results = self._backend.forward([feed for _, feed in batch])
            except Exception:
                pass  # Run them one by one, so that only the job at fault fails.
            else:
                yield from zip((task for task, _ in batch), results, strict=True)
                return
        for task, feed in batch:
            if not task.stopped:
                with task.isolated():
                    yield task, self._backend.forward([feed])[0]

    def _deliver(self, task: _Task, rows: Logits) -> None:
        decoding = task.decoding
        start = len(decoding.tokens)
        for step in decoding.verify(rows, task.draft.tokens):
            task.send(step)
        if self._drafter is not None and task.history is not None:
            self._drafter.learn(task.draft, decoding.tokens[start:])
            if not decoding.room:
                job = decoding.job
                self._drafter.remember(decoding.tokens[len(job.prompt) :], job.cache_salt)
        if not decoding.room:
            task.stopped = True
            task.send(None)
