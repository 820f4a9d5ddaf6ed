"""The engine flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.runtimes.options import OptionParser, at_least
from toolrail.sampling.parallel import METHODS
from toolrail.sampling.schedules import SCHEDULES


@dataclass(frozen=True, slots=True)
class DiffusionOptions:
    """None takes the model's own, or its family's."""

    canvas: int | None = None
    steps: int | None = None
    block: int | None = None
    schedule: str | None = None
    threshold: float | None = None
    method: str = "auto"
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    context_length: int | None = None
    max_queue: int = 256
    trust_remote_code: bool = False


def read_options(arguments: Sequence[str]) -> DiffusionOptions:
    parser = OptionParser("diffusion", DiffusionOptions)
    for flag in ("--canvas", "--steps", "--block"):
        parser.add_argument(flag, type=at_least(1))
    parser.add_argument("--schedule", choices=SCHEDULES)
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--method", choices=METHODS)
    parser.add_argument("--device")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"])
    parser.add_argument("--trust-remote-code", action="store_true")
    options = DiffusionOptions(**vars(parser.parse_args(arguments)))
    if options.threshold is not None:
        if options.schedule != "threshold":
            raise ValueError("--threshold needs --schedule threshold")
        if not 0 <= options.threshold <= 1:
            raise ValueError(f"--threshold must be from 0 to 1, not {options.threshold}")
    return options
