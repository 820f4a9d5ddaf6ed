"""`toolrail tune analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring
from toolrail.cli.failures import fail, failing_in_one_line


def analyze(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="CONFIG | TRAFFIC...",
            help="The config file. Or, with --out, logs and runs of `toolrail verify`.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Where results go, without a config."),
    ] = None,
) -> None:
    """Sort the errors in recorded traffic, and make a benchmark and training sets from it."""
    from toolrail.tune.analysis import run
    from toolrail.tune.analysis.settings import Analyze
    from toolrail.tune.config import read_config

    configs = [path for path in files if path.suffix == ".toml"]
    if out is not None and not configs:
        with measuring.stopping_in_one_line():
            return measuring.conclude(run.analyze(Analyze(traffic=tuple(files)), out), out)
    if out is not None or len(files) > 1 or not configs:
        fail("give one .toml config, or else traffic and --out")
    with failing_in_one_line():
        config = read_config(configs[0])
    folder = config.data_folder
    trained = [*config.out.glob("models/*/"), *config.out.glob("checkpoints/*/checkpoint-*")]
    with measuring.stopping_in_one_line():
        report = run.analyze(
            config.analyze, folder, seed=config.seed, judge=config.judge, trained=trained
        )
        return measuring.conclude(report, folder)
