"""`toolrail verify`: whether an endpoint delivers valid tool calls."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring
from toolrail.errors import RunError

COMPARISON = "Comparison"


def verify(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL",
            help="A base URL, which ends in /v1. Or a finished run, to compare with --baseline.",
        ),
    ],
    out: measuring.Out,
    requests: Annotated[
        Path | None,
        typer.Argument(
            metavar="[REQUESTS]",
            help="JSON Lines of chat requests, or a log. Without it, a built-in suite.",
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
        str | None,
        typer.Option(
            metavar="RUN|URL",
            help="An earlier run, or another endpoint, which is measured first, into DIR/baseline. "
            "Fail if this run is worse by more than chance.",
            rich_help_panel=COMPARISON,
        ),
    ] = None,
    baseline_model: Annotated[
        str | None,
        typer.Option(
            help="The baseline endpoint's model, if not its first.", rich_help_panel=COMPARISON
        ),
    ] = None,
    baseline_api_key: Annotated[
        str | None,
        typer.Option(
            help="The baseline endpoint's key. It is never sent --api-key.",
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
        earlier = Path(baseline) if baseline and "://" not in baseline else None
        if (baseline_model or baseline_api_key) and (earlier or not baseline):
            raise RunError("--baseline-model and --baseline-api-key need a URL as --baseline")
        if "://" not in url and Path(url).exists():
            sending = (requests, model, limit, reference, fail_under)
            if not earlier or extra_body != "{}" or any(each is not None for each in sending):
                raise RunError("a finished run takes only --out, and another run as --baseline")
            measuring.conclude(run.compare_runs(Path(url), earlier, out), out)

        endpoint = measuring.endpoint_at(url, model, api_key, extra_body, retries, timeout)
        if baseline and not earlier:
            if endpoint.redact(endpoint.extra_body) != endpoint.extra_body:
                raise RunError("both endpoints would get the key in --extra-body; run each alone")
            other = measuring.endpoint_at(
                baseline, baseline_model, baseline_api_key, extra_body, retries, timeout
            )
            earlier = run.measure_baseline(other, requests, Runner(out, concurrency), limit)
        report = run.verify(
            endpoint,
            requests,
            Runner(out, concurrency),
            limit=limit,
            reference=reference,
            baseline=earlier,
            fail_under=fail_under,
        )
        measuring.conclude(report, out)
