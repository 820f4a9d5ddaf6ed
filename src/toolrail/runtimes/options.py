"""The engine flags that every in-process runtime has."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NoReturn

_MINIMUMS = {
    **dict.fromkeys(("--threads", "--context-length", "--max-batch", "--prefill-chunk"), 1),
    **dict.fromkeys(("--max-queue", "--prefix-cache-mb", "--draft-tokens"), 0),
}


@dataclass(frozen=True, slots=True)
class SchedulerOptions:
    threads: int | None = None
    context_length: int | None = None
    max_batch: int = 16
    max_queue: int = 256
    prefill_chunk: int | None = None
    prefix_cache_mb: int = 2048
    draft_tokens: int = 24


class OptionParser(argparse.ArgumentParser):
    """Yields only the flags that were given, and raises ValueError for a bad one."""

    def __init__(self, runtime: str, options: type[Any]) -> None:
        """`options` is a dataclass. Those of its flags that runtimes share are added here."""
        super().__init__(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        flags = ["--" + field.name.replace("_", "-") for field in fields(options)]
        self._hint = f"The {runtime} runtime takes {', '.join(flags)}"
        for flag in flags:
            if flag in _MINIMUMS:
                self.add_argument(flag, type=at_least(_MINIMUMS[flag]))

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. {self._hint}")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer
