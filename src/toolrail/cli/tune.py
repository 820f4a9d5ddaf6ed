"""`toolrail tune`."""

import typer

tune = typer.Typer(help="Post-train a model on its own traffic.", no_args_is_help=True)
