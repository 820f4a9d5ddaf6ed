"""`toolrail verify`: whether an endpoint delivers valid tool calls."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring

COMPARISON = "Comparison"


def verify(
    url: measuring.Url,
    out: measuring.Out,
    requests: Annotated[
        Path | None,
        typer.Argument(
            metavar="[REQUESTS]",
            help="JSON Lines of chat requests, or a recording. Without it, a built-in suite.",
        ),
    ] = None,
    model: measuring.ModelName = None,
    limit: measuring.Limit = None,
    extra_body: measuring.ExtraBody = "{}",
    concurrency: measuring.Concurrency = 8,
    reference: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN",
            help="An earlier run, taken as the truth for trigger F1. By default, the baseline.",
            rich_help_panel=COMPARISON,
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN",
            help="An earlier run. Fail if this one is worse by more than chance.",
            rich_help_panel=COMPARISON,
        ),
    ] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="Send every request anew. Fail if schema accuracy, or the share answered whole "
            "and without a fault, is under this fraction.",
            rich_help_panel=COMPARISON,
        ),
    ] = None,
    api_key: measuring.ApiKey = None,
    retries: measuring.Retries = 3,
    timeout: measuring.Timeout = 600,
) -> None:
    """Measure how valid the tool calls of any OpenAI-compatible endpoint are.

    Exits with 1 if a gate fails or nothing is answered, and with 2 if it can't run.
    """
    from toolrail.evals.runner import Runner
    from toolrail.evals.verify import run

    with measuring.stopping_in_one_line():
        report = run.verify(
            measuring.endpoint_at(url, model, api_key, extra_body, retries, timeout),
            requests,
            Runner(out, concurrency),
            limit=limit,
            reference=reference,
            baseline=baseline,
            fail_under=fail_under,
        )
        measuring.conclude(report, out)
