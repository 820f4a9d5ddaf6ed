"""`toolrail tune merge`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from toolrail.cli.failures import fail, failing_in_one_line, require_extra


def merge(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="A B [C]", help="Folders, hub ids or LoRA adapters."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder.")] = None,
    t: Annotated[
        list[float] | None,
        typer.Option(
            "--t",
            metavar="T",
            help="0 is the first model, and 1 the second. Give it twice for a different value in "
            "the second stage. By default, the paper's schedule by layer, then 0.8.",
        ),
    ] = None,
    summed: Annotated[
        bool, typer.Option("--sum", help="Add what each model changed in their base, instead.")
    ] = False,
    dtype: Annotated[
        str | None,
        typer.Option(
            help="float32, bfloat16 or float16. By default the inputs', or float32 for adapters."
        ),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The base of a sum, or of adapters if it has moved."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Merge as this config says, searching its candidates on its benchmark. "
            "Without models, merges its experts.",
        ),
    ] = None,
) -> None:
    """Merge two models by SLERP, or three in two stages: A with B, then the result with C."""
    if t and summed:
        fail("give --t or --sum, not both")
    if config and (t or summed or dtype):
        fail("with --config, set candidates and dtype in its merge section")
    if not (models and out) and not (config and not (models or out or base)):
        fail("give two or three models and --out, or --config alone")
    require_extra("tune", "torch", "safetensors", *(["transformers"] if config else []))
    from toolrail.tune.merging import run
    from toolrail.tune.merging.errors import MergeError

    with failing_in_one_line(MergeError, on_interrupt="no model was written"):
        if config:
            out, summary = _merge_by_config(config, models or [], out, base)
        elif models and out:
            summary = run.merge(models, out, ["sum"] if summed else t or (), dtype=dtype, base=base)
    typer.echo("\n".join([*_describe(summary), f"Merged model: {out}"]))


def _merge_by_config(
    path: Path, models: list[str], out: Path | None, base: str | None
) -> tuple[Path, dict[str, Any]]:
    from toolrail.tune.config import read_config
    from toolrail.tune.merging.experts import merge_as_configured, merge_experts

    config = read_config(path)
    if out is None:
        return config.model_folder("merged"), merge_experts(config)
    return out, merge_as_configured(models, out, config, base)


def _describe(summary: dict[str, Any]) -> Iterator[str]:
    def name(t: float | str | None) -> str:
        return "by layer" if t is None else t if isinstance(t, str) else f"{t:g}"

    for each in summary.get("search", ()):
        scores = ", ".join(f"{axis} {score:.3f}" for axis, score in each["scores"].items())
        yield f"t {', then '.join(map(name, each['t']))}: mean {each['mean']:.3f} ({scores})"
    for number, stage in enumerate(summary["stages"], 1):
        counts = (
            f"t {name(stage['t'])}: {stage['spherical']} tensors spherical, "
            f"{stage['linear']} by the linear fallback, {stage['identical']} identical"
        )
        yield f"Stage {number}, {'summed' if stage['t'] == 'sum' else counts}"
    yield from (f"Note: {note}" for note in summary["notes"])
