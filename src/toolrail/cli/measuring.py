"""What `verify`, `eval` and `study` share: their options, and how they end."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from toolrail.errors import RunError

if TYPE_CHECKING:
    from toolrail.client.endpoint import Endpoint
    from toolrail.evals.blocks import Table
    from toolrail.evals.report import RunReport

CONNECTION = "Connection"

Url = Annotated[str, typer.Argument(metavar="URL", help="A base URL, which ends in /v1.")]
Out = Annotated[
    Path,
    typer.Option(
        metavar="DIR", file_okay=False, help="Where results go. The same folder resumes a run."
    ),
]
BfclFolder = Annotated[
    Path, typer.Argument(metavar="BFCL_FOLDER", help="Holds BFCL_v4_*.json and possible_answer/.")
]
Categories = Annotated[
    list[str] | None, typer.Option(help="A BFCL category, if not all. Repeat for several.")
]
Limit = Annotated[int | None, typer.Option(min=1, help="Take only so many items.")]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, help="The most items under way.")]
ModelName = Annotated[str | None, typer.Option(help="The model, if not the endpoint's first.")]
ExtraBody = Annotated[
    str, typer.Option(metavar="JSON", help="Fields to set in every request.", show_default=False)
]
ApiKey = Annotated[
    str | None,
    typer.Option(
        help="Sent as a bearer token, and never written. By default, $OPENAI_API_KEY for "
        "$OPENAI_BASE_URL, or $TOOLRAIL_API_KEY for this machine.",
        rich_help_panel=CONNECTION,
    ),
]
Retries = Annotated[
    int,
    typer.Option(min=0, help="After 429, 5xx or a broken connection.", rich_help_panel=CONNECTION),
]
Timeout = Annotated[
    float, typer.Option(min=0.001, help="Seconds for each attempt.", rich_help_panel=CONNECTION)
]


def endpoint_at(
    url: str, model: str | None, api_key: str | None, extra_body: str, retries: int, timeout: float
) -> Endpoint:
    from toolrail.client.endpoint import Endpoint

    try:
        fields = json.loads(extra_body)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or fields.keys() & {"messages", "model"}:
        _stop("--extra-body must be a JSON object, without messages or model")
    if not isinstance(fields.get("tools"), list | None):
        _stop("tools in --extra-body must be a list")
    endpoint = Endpoint(url, None, timeout, retries, model, fields)
    key = _key_in_environment(endpoint) if api_key is None else api_key
    return replace(endpoint, api_key=key.strip() or None)


def _key_in_environment(endpoint: Endpoint) -> str:
    """Each variable was set for one server, and no other may be sent its key."""
    openai = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    if endpoint.is_at(openai) and (key := os.environ.get("OPENAI_API_KEY")):
        return key
    return os.environ.get("TOOLRAIL_API_KEY", "") if endpoint.is_local else ""


@contextmanager
def stopping_in_one_line(*, resumes: bool = True) -> Iterator[None]:
    """Status 1 is for a measurement that ran and failed, so these are 2 and 130."""
    try:
        yield
    except RunError as error:
        _stop(str(error))
    except KeyboardInterrupt:
        advice = "; the same command goes on from here" if resumes else ""
        _stop(f"interrupted{advice}", status=130)


def conclude(report: RunReport, out: Path) -> None:
    """Write a measurement's files, print its headline and set the exit status."""
    report.write(out)
    _print_table(report.headline)
    typer.echo(f"Report: {out / 'report.html'}")
    for failure in report.failures:
        typer.echo(f"toolrail: failed: {_printable(failure)}", err=True)
    raise typer.Exit(1 if report.failures else 0)


def _stop(message: str, status: int = 2) -> NoReturn:
    typer.echo(f"toolrail: {_printable(message)}", err=True)
    raise typer.Exit(status)


def _printable(text: str) -> str:
    """Messages quote servers and files, which must not drive the terminal."""
    return "".join(each if each.isprintable() else " " for each in text)


def _print_table(table: Table) -> None:
    import rich.table
    from rich import box
    from rich.console import Console

    console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 160)
    shown = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
    for number, header in enumerate(table.headers):
        shown.add_column(header, justify="left" if number < table.text_columns else "right")
    for row in table.rows:
        encoded = (str(cell).encode(console.encoding, "replace") for cell in row)
        shown.add_row(*(cell.decode(console.encoding) for cell in encoded))
    console.print(shown)
