"""`toolrail tune train` and `toolrail tune evaluate`."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli import measuring
from toolrail.cli.failures import failing_in_one_line, require_extra

if TYPE_CHECKING:
    from toolrail.tune.config import Config

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The run's TOML file.")]


def train(
    config: ConfigFile,
    stage: Annotated[
        list[str] | None,
        typer.Option(help="Only sft, instructions, calls, general or joint. Repeat for several."),
    ] = None,
) -> None:
    """Train the supervised stage, one GRPO expert an axis, and the joint baseline.

    The same command resumes. For several GPUs: accelerate launch -m toolrail.cli tune train CONFIG
    """
    require_extra("tune", "torch", "transformers", "trl", "peft", "datasets", "matplotlib")
    settings = _begin(config)
    from toolrail.tune.training import run
    from toolrail.tune.training.progress import PLOT

    advice = "the same command goes on from the last checkpoint"
    with failing_in_one_line(OSError, on_interrupt=advice):
        run.train(settings, stage or ())
    if _is_first_process():
        typer.echo(f"Models: {settings.out / 'models'}\nRewards: {settings.out / PLOT}")


def evaluate(config: ConfigFile) -> None:
    """Compare the base model and every tuned one on the held-out benchmark."""
    require_extra("tune", "torch", "transformers", "peft")
    settings = _begin(config)
    from toolrail.tune.comparison import compare

    with measuring.stopping_in_one_line():
        measuring.conclude(compare(settings), settings.evaluation_folder)


def _begin(path: Path) -> Config:
    from toolrail.tune.config import read_config

    with failing_in_one_line():
        config = read_config(path)
    for switch in ("HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS"):
        os.environ.setdefault(switch, "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("toolrail").setLevel(logging.INFO if _is_first_process() else logging.ERROR)
    return config


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
