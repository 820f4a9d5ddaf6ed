"""`toolrail tune analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring
from toolrail.cli.failures import fail


def analyze(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="CONFIG | TRAFFIC...",
            help="The config file. Or, with --out, recordings and runs of `toolrail verify`.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Where results go, without a config."),
    ] = None,
) -> None:
    """Sort the errors in recorded traffic, and make a benchmark and training sets from it."""
    from toolrail.errors import RunError
    from toolrail.tune.analysis import run
    from toolrail.tune.analysis.settings import Analyze
    from toolrail.tune.config import read_config

    configs = [path for path in files if path.suffix == ".toml"]
    if out is not None and not configs:
        return measuring.conclude(lambda: run.analyze(Analyze(traffic=tuple(files)), out), out)
    if out is not None or len(files) > 1 or not configs:
        fail("give one .toml config, or else traffic and --out")
    try:
        config = read_config(configs[0])
    except RunError as error:
        fail(str(error))
    folder = config.data_folder
    trained = [*config.out.glob("models/*/"), *config.out.glob("checkpoints/*/checkpoint-*")]
    return measuring.conclude(
        lambda: run.analyze(
            config.analyze, folder, seed=config.seed, judge=config.judge, trained=trained
        ),
        folder,
    )
