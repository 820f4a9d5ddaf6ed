"""The options and exit codes of `toolrail check`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from toolrail.errors import FileError, SchemaError
from toolrail.sources.tools import START_SECONDS


def check(
    tools_file: Annotated[
        Path,
        typer.Argument(
            metavar="TOOLS_FILE",
            help="Tools in any API's form, a log, a schema, an OpenAPI file, or an MCP config, "
            "whose programs are started. - reads stdin.",
        ),
    ],
    rules: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rules to try on the tools, and on a log's calls."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Count tokens as this model does, and don't estimate."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds for an MCP server to list its tools.")
    ] = START_SECONDS,
) -> None:
    """Show what is enforced in each tool's schema, its cost in tokens, and tools that look alike.

    Exits with 1 if a tool is unenforceable or broken, or a rule names one that isn't there, and
    with 2 if a file can't be read or one of its servers fails.
    """
    from toolrail.cli.check.findings import findings_in
    from toolrail.cli.check.printing import print_findings, say

    try:
        found = findings_in(tools_file, rules, tokenizer, timeout)
    except (OSError, FileError, SchemaError, ModuleNotFoundError, RecursionError) as fault:
        reason = "it is nested too deeply" if isinstance(fault, RecursionError) else fault
        say(f"can't check {tools_file}: {getattr(fault, 'strerror', None) or reason}")
        raise typer.Exit(2) from None
    if as_json:
        typer.echo(json.dumps(found.as_json(), indent=2))
    else:
        print_findings(found, are_estimates=tokenizer is None)
    for failure in found.failures:
        say(failure)
    raise typer.Exit(2 if found.failures else 0 if found.ok else 1)
