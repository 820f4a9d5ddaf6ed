"""Running many tasks: a few at a time, with a progress bar, and from where the last run stopped."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from toolrail.errors import RunError
from toolrail.files import Json

VERSION = 1
"""Of the journal, the results and the summary."""
JOURNAL = "journal.jsonl"

Work = Callable[[Json], Awaitable[Json]]
"""From a task to its outcome. An outcome with an `error` is tried again by the next run."""


@dataclass(frozen=True, slots=True)
class Runner:
    out: Path
    concurrency: int = 8
    resume: bool = True

    def run(
        self, tasks: Sequence[Json], source: Json, worker: AbstractAsyncContextManager[Work]
    ) -> list[Json]:
        """Each task's outcome. `worker` is entered only if the journal lacks one.

        An outcome is filed under its task's content and the `source` that answered it, so a run
        never takes over the results of other requests, settings or models.
        """
        keys = content_keys([source, task] for task in tasks)
        try:
            self.out.mkdir(0o700, parents=True, exist_ok=True)
            earlier = _read_journal(self.out / JOURNAL)
            outcomes = earlier if self.resume else {}
            pending = {
                key: task for key, task in zip(keys, tasks, strict=True) if key not in outcomes
            }
            if not pending:
                say(f"{self.out} holds this whole run. To measure anew, use another folder.")
            elif kept := len(tasks) - len(pending):
                say(f"Resuming: {kept} of {len(tasks)} are already in {self.out}.")
            if pending:
                with _journal(self.out / JOURNAL) as record:
                    outcomes |= asyncio.run(self._finish(pending, len(tasks), worker, record))
        except OSError as fault:
            raise RunError(f"can't write to {self.out}: {fault.strerror or fault}") from None
        return [outcomes[key] for key in keys]

    async def _finish(
        self,
        pending: dict[str, Json],
        total: int,
        worker: AbstractAsyncContextManager[Work],
        record: Callable[[str, Json], None],
    ) -> dict[str, Json]:
        queue, outcomes = iter(pending.items()), {}

        async def take_turns(work: Work, advance: Callable[[], None]) -> None:
            for key, task in queue:
                outcomes[key] = await work(task)
                record(key, outcomes[key])
                advance()

        async with worker as work:
            with progress(total - len(pending), total) as advance:
                try:
                    async with asyncio.TaskGroup() as group:
                        for _ in range(min(self.concurrency, len(pending))):
                            group.create_task(take_turns(work, advance))
                except ExceptionGroup as faults:
                    raise faults.exceptions[0] from None
        return outcomes


def content_keys(values: Iterable[Any]) -> list[str]:
    """A name for each value that depends on its content, and tells equal values apart."""
    seen: Counter[str] = Counter()
    keys = []
    for value in values:
        text = json.dumps(value, sort_keys=True, default=float)  # 0.10 is named as 0.1 is.
        digest = hashlib.sha256(text.encode()).hexdigest()[:24]
        seen[digest] += 1
        keys.append(f"{digest}-{seen[digest]}")
    return keys


def _read_journal(path: Path) -> dict[str, Json]:
    outcomes: dict[str, Json] = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            entry = json.loads(line)
            if entry["version"] != VERSION:
                raise RunError(f"{path} is from another version of Toolrail; use another folder")
            if entry["outcome"].get("error"):
                outcomes.pop(entry["key"], None)
            else:
                outcomes[entry["key"]] = entry["outcome"]
        except (ValueError, KeyError, TypeError):
            continue  # Torn by an interrupt, so its task is done again.
    return outcomes


@contextmanager
def _journal(path: Path) -> Iterator[Callable[[str, Json], None]]:
    path.touch(0o600)
    path.chmod(0o600)  # It quotes conversations, and may have been made before.
    with path.open("a+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")

        def record(key: str, outcome: Json) -> None:
            entry = {"version": VERSION, "key": key, "outcome": outcome}
            file.write(json.dumps(entry).encode() + b"\n")

        yield record


@contextmanager
def progress(done: int, total: int, unit: str = "") -> Iterator[Callable[[], None]]:
    """A bar on a terminal; in a log, a line for each tenth."""
    console = Console(stderr=True)
    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn(unit),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, disable=not console.is_terminal) as shown:
        bar = shown.add_task("", total=total, completed=done)

        def advance() -> None:
            nonlocal done
            done += 1
            shown.advance(bar)
            if not console.is_terminal and done * 10 // total > (done - 1) * 10 // total:
                say(f"{done}/{total} {unit}".rstrip())

        yield advance


def say(message: str) -> None:
    Console(stderr=True).out(message, highlight=False)
