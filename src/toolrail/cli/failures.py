"""Ending a command with one line instead of a traceback."""

from importlib.util import find_spec
from typing import NoReturn

import typer


def fail(message: str) -> NoReturn:
    typer.echo(f"toolrail: {' '.join(message.split())}", err=True)
    raise typer.Exit(1)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        fail(f"this command needs {missing[0]}; run: pip install 'toolrail[{extra}]'")
