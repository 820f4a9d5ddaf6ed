"""`toolrail eval`: whether an endpoint makes the right call, and whether it finishes a task."""

from pathlib import Path
from typing import Annotated, Any

import typer

from toolrail.cli import measuring
from toolrail.errors import RunError

MAX_STEPS = 20  # BFCL's own limit.


def _for_tasks(metavar: str, help: str, **settings: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Whole tasks", **settings)


def evaluate(
    url: measuring.Url,
    out: measuring.Out,
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[BFCL_FOLDER]", help="Holds BFCL_v4_*.json and possible_answer/."),
    ] = None,
    category: measuring.Categories = None,
    model: measuring.ModelName = None,
    limit: measuring.Limit = None,
    extra_body: measuring.ExtraBody = "{}",
    concurrency: measuring.Concurrency = 8,
    tasks: Annotated[
        list[str] | None,
        _for_tasks("GLOB", "Play the multi-turn tasks with these ids, or all with '*'."),
    ] = None,
    baseline: Annotated[
        str | None, _for_tasks("URL", "Compare with the same model, unconstrained, at this URL.")
    ] = None,
    rules: Annotated[Path | None, _for_tasks("FILE", "Compare with these rules added.")] = None,
    peer: Annotated[str | None, _for_tasks("URL", "Compare with another server.")] = None,
    max_steps: Annotated[
        int | None, _for_tasks("N", f"The most requests in a turn, if not {MAX_STEPS}.", min=1)
    ] = None,
    api_key: measuring.ApiKey = None,
    retries: measuring.Retries = 3,
    timeout: measuring.Timeout = 600,
) -> None:
    """Score any OpenAI-compatible endpoint on the Berkeley Function Calling Leaderboard."""
    from toolrail.chat.rules import read_rules
    from toolrail.client.endpoint import Endpoint
    from toolrail.evals import accuracy, bfcl
    from toolrail.evals.runner import Runner
    from toolrail.evals.tasks.bfcl import read_tasks
    from toolrail.evals.tasks.comparing import arms_for, compare

    def endpoint_at(base: str) -> Endpoint:
        key = api_key if base == url else None  # It was given for one server.
        return measuring.endpoint_at(base, model, key, extra_body, retries, timeout)

    with measuring.stopping_in_one_line():
        endpoint, runner = endpoint_at(url), Runner(out, concurrency)
        if tasks:
            if folder or category:
                raise RunError("--tasks takes no BFCL_FOLDER or --category")
            tables = [r.model_dump(exclude_none=True) for r in read_rules(rules)] if rules else []
            free, other = (endpoint_at(base) if base else None for base in (baseline, peer))
            arms = arms_for(endpoint, free, tables, other)
            report = compare(arms, read_tasks(tasks, limit), runner, max_steps or MAX_STEPS)
        elif baseline or rules or peer or max_steps:
            raise RunError("--baseline, --rules, --peer and --max-steps need --tasks")
        elif folder:
            items = bfcl.read_items(folder, category or (), limit=limit)
            report = accuracy.evaluate(endpoint, items, runner)
        else:
            raise RunError("give a BFCL_FOLDER for single calls, or --tasks '*' for whole tasks")
        measuring.conclude(report, out)
