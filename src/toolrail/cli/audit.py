"""`toolrail audit`: what logs show about their tool calls."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring


def audit(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOGS...",
            help="Files or folders: recordings, LiteLLM logs, Langfuse exports, OpenTelemetry "
            "spans, or batch or fine-tuning files. JSON or JSON Lines, perhaps gzipped.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where results go.")],
    tools: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Tools as JSON, for rows that were logged without them."),
    ] = None,
    show_text: Annotated[
        bool, typer.Option("--show-text", help="Quote messages and arguments in the page.")
    ] = False,
) -> None:
    """Find invalid calls, loops and invented ids in logs, with no model and no network.

    Exits with 2 if the logs hold nothing to audit, and with 0 whatever it finds.
    """
    from toolrail.evals.audit import run

    with measuring.stopping_in_one_line(resumes=False):
        measuring.conclude(run.audit(logs, out, tools=tools, show_text=show_text), out)
