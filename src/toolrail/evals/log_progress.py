"""Shows how much of some logs has been read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from toolrail.evals.runner import progress
from toolrail.logs.rows import Skipped

_MEGABYTE = 10**6


@contextmanager
def progress_through(files: Sequence[Path | Skipped]) -> Iterator[Callable[[int], None]]:
    size = sum(file.stat().st_size for file in files if isinstance(file, Path) and file.exists())
    total, read, shown = size // _MEGABYTE, 0, 0
    with progress(0, total, "MB") as advance:

        def on_bytes(count: int) -> None:
            nonlocal read, shown
            read += count
            while shown < min(read // _MEGABYTE, total):
                shown += 1
                advance()

        yield on_bytes
