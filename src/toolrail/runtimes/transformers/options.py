"""The engine flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NoReturn


@dataclass(frozen=True, slots=True)
class Options:
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    context_length: int | None = None
    max_batch: int = 16
    max_queue: int = 256
    prefill_chunk: int | None = None
    prefix_cache_mb: int = 2048
    draft_tokens: int = 24


def read_options(arguments: Sequence[str]) -> Options:
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--device")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"])
    for flag in ("--threads", "--context-length", "--max-batch", "--prefill-chunk"):
        parser.add_argument(flag, type=_at_least(1))
    for flag in ("--max-queue", "--prefix-cache-mb", "--draft-tokens"):
        parser.add_argument(flag, type=_at_least(0))
    return Options(**vars(parser.parse_args(arguments)))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = ", ".join("--" + field.name.replace("_", "-") for field in fields(Options))
        raise ValueError(f"{message}. The transformers runtime takes {flags}")


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer
