"""Ending a command with one line instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NoReturn

import typer

from toolrail.errors import RunError


def fail(message: str) -> NoReturn:
    typer.echo(f"toolrail: {' '.join(message.split())}", err=True)
    raise typer.Exit(1)


@contextmanager
def failing_in_one_line(*also: type[Exception], on_interrupt: str = "") -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (RunError, *also)
    try:
        yield
    except expected as error:
        fail(str(error))
    except KeyboardInterrupt:
        if not on_interrupt:
            raise
        fail(f"interrupted; {on_interrupt}")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        fail(f"this command needs {missing[0]}; run: pip install 'toolrail[{extra}]'")
