"""`toolrail study`: what the constraint does to a model's answers."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli import measuring
from toolrail.cli.failures import require_extra
from toolrail.cli.serve import DEFAULT_MODEL, ServeCommand

if TYPE_CHECKING:
    from toolrail.evals.studies.subject import Model

study = typer.Typer(
    help="Compare ways of decoding, over the same items, prompts and seeds.", no_args_is_help=True
)

ModelName = Annotated[str, typer.Option(help="A Hugging Face id or a folder.")]
RuntimeName = Annotated[str, typer.Option(help="What runs the model.")]
FormatName = Annotated[str | None, typer.Option(help="The tool-call format, if not that detected.")]
Temperature = Annotated[float, typer.Option(min=0, max=2, help="Of every condition.")]
MaxTokens = Annotated[int, typer.Option(min=1, help="Of each answer.")]
Seeds = Annotated[int, typer.Option(min=1, help="How many times each item is asked.")]


@study.command(cls=ServeCommand)
def quality(
    context: typer.Context,
    folder: measuring.BfclFolder,
    out: measuring.Out,
    model: ModelName = DEFAULT_MODEL,
    category: measuring.Categories = None,
    limit: measuring.Limit = None,
    temperature: Temperature = 1.0,
    max_tokens: MaxTokens = 1024,
    seeds: Seeds = 1,
    concurrency: measuring.Concurrency = 8,
    runtime: RuntimeName = "transformers",
    format: FormatName = None,
) -> None:
    """Validity, accuracy and cost on BFCL: unconstrained, masked, and retried until valid.

    Flags after -- go to the runtime.
    """
    subject = studied_model(context, model, runtime, format)
    from toolrail.evals.bfcl import read_items
    from toolrail.evals.runner import Runner
    from toolrail.evals.studies.design import Design
    from toolrail.evals.studies.quality import study_quality

    with measuring.stopping_in_one_line():
        items = read_items(folder, category or (), limit=limit)
        design = Design(temperature, max_tokens, seeds)
        measuring.conclude(study_quality(subject, items, design, Runner(out, concurrency)), out)


@study.command(cls=ServeCommand)
def abstention(
    context: typer.Context,
    out: measuring.Out,
    model: ModelName = DEFAULT_MODEL,
    limit: measuring.Limit = None,
    public: Annotated[
        list[Path] | None,
        typer.Option(help="A file of When2Call or FunctionChat-Bench. Repeat for several."),
    ] = None,
    public_limit: Annotated[int | None, typer.Option(min=1, help="Items from each file.")] = None,
    temperature: Temperature = 0.7,
    max_tokens: MaxTokens = 128,
    seeds: Seeds = 1,
    concurrency: measuring.Concurrency = 8,
    runtime: RuntimeName = "transformers",
    format: FormatName = None,
) -> None:
    """How a stop, an enum and Toolrail's own constraint change the choice not to call.

    There are built-in items in English and Korean. Flags after -- go to the runtime.
    """
    subject = studied_model(context, model, runtime, format)
    from toolrail.evals.runner import Runner
    from toolrail.evals.studies.abstention import study_abstention
    from toolrail.evals.studies.abstention_items import built_in_items, public_items
    from toolrail.evals.studies.design import Design

    design, runner = Design(temperature, max_tokens, seeds), Runner(out, concurrency)
    with measuring.stopping_in_one_line():
        items = built_in_items(limit)
        items += [item for path in public or () for item in public_items(path, public_limit)]
        measuring.conclude(study_abstention(subject, items, design, runner), out)


class SamplerTask(StrEnum):
    calls = "calls"
    keywords = "keywords"
    sql = "sql"


@study.command(cls=ServeCommand)
def samplers(
    context: typer.Context,
    task: Annotated[SamplerTask, typer.Argument(help="What the model is asked to write.")],
    out: measuring.Out,
    bfcl: Annotated[Path | None, typer.Option(help="BFCL's folder, which calls needs.")] = None,
    commongen: Annotated[
        Path | None, typer.Option(help="CommonGen's file, which gives keywords a BLEU score.")
    ] = None,
    model: ModelName = DEFAULT_MODEL,
    limit: Annotated[int, typer.Option(min=1, help="How many problems.")] = 40,
    particles: Annotated[
        list[int] | None,
        typer.Option(min=1, max=256, help="Repeat for several.", show_default="1, 4 and 16"),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            min=1, help="Tokens for each output.", show_default="calls 48, CommonGen 32, else 16"
        ),
    ] = None,
    referenced: Annotated[int, typer.Option(min=0, help="Problems with a reference run.")] = 0,
    reference_particles: Annotated[int, typer.Option(min=1, help="Of a reference run.")] = 256,
    hmm_samples: Annotated[int, typer.Option(min=1, help="Answers that train the HMM.")] = 512,
    hmm_states: Annotated[int, typer.Option(min=2, help="Its hidden states.")] = 128,
    format: FormatName = None,
) -> None:
    """Local masks against GCD and P-GCD under a tight budget, by particles and by time.

    Flags after -- go to the runtime.
    """
    if (task == SamplerTask.calls) != (bfcl is not None):
        raise typer.BadParameter("the calls task needs it, and no other does", param_hint="--bfcl")
    if commongen and task != SamplerTask.keywords:
        raise typer.BadParameter("only the keywords task takes it", param_hint="--commongen")
    subject = studied_model(context, model, "transformers", format)
    from toolrail.evals.distilling import Distillation
    from toolrail.evals.runner import Runner
    from toolrail.evals.studies import sampler_problems
    from toolrail.evals.studies.samplers import Sizes, study_samplers

    with measuring.stopping_in_one_line():
        if bfcl:
            problems, usual_budget = sampler_problems.call_problems(bfcl), 48
        elif commongen:
            require_extra("all", "sacrebleu")
            problems, usual_budget = sampler_problems.commongen_problems(commongen), 32
        elif task == SamplerTask.keywords:
            problems, usual_budget = sampler_problems.keyword_problems(), 16
        else:
            problems, usual_budget = sampler_problems.sql_problems(), 16
        counts = particles or (1, 4, 16)
        sizes = Sizes(limit, budget or usual_budget, counts, referenced, reference_particles)
        distillation = Distillation(hmm_samples, sizes.budget + 8, hmm_states)
        report = study_samplers(subject, task.value, problems, sizes, distillation, Runner(out, 1))
        measuring.conclude(report, out)


def studied_model(context: typer.Context, name: str, runtime: str, format: str | None) -> "Model":
    require_extra("serve", "transformers", "torch")
    from toolrail.evals.studies.subject import Model

    return Model(name, runtime, format, context.meta["engine_args"])
