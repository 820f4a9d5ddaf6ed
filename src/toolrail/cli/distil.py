"""`toolrail distil`."""

from pathlib import Path
from typing import Annotated

import typer

from toolrail.cli import measuring
from toolrail.cli.failures import failing_in_one_line
from toolrail.cli.serve import DEFAULT_MODEL
from toolrail.cli.study import FormatName, ModelName, studied_model


def distil(
    context: typer.Context,
    requests: Annotated[
        Path, typer.Argument(help="Chat requests like those to be served, or a recording.")
    ],
    out: measuring.Out,
    model: ModelName = DEFAULT_MODEL,
    samples: Annotated[int, typer.Option(min=1, help="Answers to draw, in all.")] = 2000,
    max_tokens: Annotated[int, typer.Option(min=1, help="Of each answer.")] = 128,
    states: Annotated[int, typer.Option(min=1, max=4096, help="Hidden states.")] = 128,
    rounds: Annotated[int, typer.Option(min=1, help="Of expectation-maximisation.")] = 20,
    concurrency: measuring.Concurrency = 16,
    format: FormatName = None,
) -> None:
    """Fit an HMM to a model's own answers, for the pgcd sampler.

    Flags after -- go to the runtime.
    """
    subject = studied_model(context, model, "transformers", format)
    from toolrail.evals import distilling
    from toolrail.evals.runner import Runner
    from toolrail.evals.verify.requests import read_requests
    from toolrail.evals.verify.sections import LEFT_OUT

    settings = distilling.Distillation(samples, max_tokens, states, rounds)
    with failing_in_one_line(on_interrupt="the same command goes on from here"):
        chats, left_out = read_requests(requests)
        for name in filter(left_out.get, LEFT_OUT):
            typer.echo(f"{LEFT_OUT[name]}: {left_out[name]}", err=True)
        bodies = [request.body for request in chats]
        path = distilling.distil(subject, bodies, settings, Runner(out, concurrency))
    typer.echo(f"HMM: {path}")
