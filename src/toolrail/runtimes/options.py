"""Engine flags. A runtime declares its own as the fields of a dataclass."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

DTYPES = ("auto", "float32", "bfloat16", "float16")


def flag(default: Any, **settings: Any) -> Any:
    """A field whose flag takes these settings of `add_argument`. A plain field takes any text."""
    return field(default=default, metadata=settings)


def at_least(minimum: int, default: int | None = None) -> Any:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return flag(default, type=integer)


@dataclass(frozen=True, slots=True)
class SchedulerOptions:
    threads: int | None = at_least(1)
    context_length: int | None = at_least(1)
    max_batch: int = at_least(1, default=16)
    max_queue: int = at_least(0, default=256)
    prefill_chunk: int | None = at_least(1)
    prefix_cache_mb: int = at_least(0, default=2048)
    draft_tokens: int = at_least(0, default=48)


class OptionParser(argparse.ArgumentParser):
    """Yields only the flags that were given, and raises ValueError for a bad one."""

    def __init__(self, runtime: str, options: type[Any]) -> None:
        super().__init__(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        flags = {"--" + each.name.replace("_", "-"): each.metadata for each in fields(options)}
        self._hint = f"The {runtime} runtime takes {', '.join(flags)}"
        for name, settings in flags.items():
            self.add_argument(name, **settings)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. {self._hint}")


def read_options(runtime: str, options: type[T], flags: Sequence[str]) -> T:
    return options(**vars(OptionParser(runtime, options).parse_args(flags)))


def check_context_length(asked: int | None, stated: int | None) -> None:
    if asked and stated is not None and asked > stated:
        raise ValueError(f"--context-length {asked} is more than the model's {stated}")
