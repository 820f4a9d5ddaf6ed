"""`toolrail tune`."""

import typer

from toolrail.cli.tune_analyze import analyze
from toolrail.cli.tune_merge import merge
from toolrail.cli.tune_train import evaluate, train

tune = typer.Typer(help="Post-train a model on its own traffic.", no_args_is_help=True)
tune.command()(analyze)
tune.command()(train)
tune.command()(merge)
tune.command()(evaluate)
