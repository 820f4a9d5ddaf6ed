"""The engine flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.runtimes.options import OptionParser, SchedulerOptions


@dataclass(frozen=True, slots=True)
class TransformersOptions(SchedulerOptions):
    device: str = "auto"
    dtype: str = "auto"


def read_options(arguments: Sequence[str]) -> TransformersOptions:
    parser = OptionParser("transformers", TransformersOptions)
    parser.add_argument("--device")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"])
    return TransformersOptions(**vars(parser.parse_args(arguments)))
