"""Two or three checkpoints in, one out."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Literal

import torch

from toolrail.evals.runner import progress
from toolrail.files import Json
from toolrail.tune.merging import output, tying
from toolrail.tune.merging.checkpoints import Checkpoint, read_checkpoint
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.matching import check_match
from toolrail.tune.merging.shards import bytes_in, write_shards
from toolrail.tune.merging.slerp import SECOND_STAGE, Step, layer_schedule, slerp
from toolrail.tune.merging.weights import Rows, Weight

VERSION = 1
SUMMARY = "merge.json"
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

Coefficient = float | Literal["sum"] | None
"""None stands for the paper's. "sum" adds all that the next model changed in its base."""
Coefficients = Sequence[Coefficient]
"""One for each stage, or one for all."""


@dataclass(frozen=True, slots=True)
class _Stage:
    t: Coefficient
    schedule: Mapping[str, float]
    base: Checkpoint | None
    """For a sum."""
    steps: dict[str, Step]

    def joined(self, name: str, rows: Rows, other: Weight) -> Rows:
        if self.base:
            changed, unchanged = other.open(), self.base.weights[name].open()
            return lambda chunk: _summed(rows(chunk), unchanged(chunk), changed(chunk))
        joined, self.steps[name] = slerp(rows, other.open(), self.schedule[name], other.chunks())
        return joined

    def summary(self) -> Json:
        counts = Counter(step.method for step in self.steps.values())
        methods = {method: counts[method] for method in ("spherical", "linear", "identical")}
        tensors = {name: asdict(step) for name, step in self.steps.items()}
        return {"t": self.t, **methods, "tensors": tensors}


def merge(
    models: Sequence[str | Path],
    out: Path,
    t: Coefficients = (),
    *,
    dtype: str | None = None,
    base: str | None = None,
) -> Json:
    """Writes the merge to `out`, which appears whole or not at all, and returns its summary."""
    coefficients = for_each_stage(t, len(models))
    if dtype is not None and dtype not in DTYPES:
        raise MergeError(f"the dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    inputs = read_inputs(models, out, base, coefficients)
    origin = _origin(inputs, base) if "sum" in coefficients else None
    notes = check_match(inputs)

    names, untie = _names(inputs)
    if untie:
        notes.append("an input's embedding and output head differ, so the merge stores both")
    stages = [_stage(each, names, origin) for each in coefficients]
    merged = {name: _merged(name, inputs, stages, DTYPES.get(dtype or "")) for name in names}
    largest = max(merged.values(), key=lambda weight: (weight.dtype.is_floating_point, weight.size))

    with output.staged(out, bytes_in(merged.values())) as folder:
        notes += output.write_config(inputs, folder, largest.dtype, untie=untie)
        notes += output.copy_files(inputs, folder)
        with progress(0, len(merged)) as advance:
            write_shards(folder, merged, advance)
        summary = {
            "version": VERSION,
            "models": [each.name for each in inputs],
            **({"base": origin.name} if origin else {}),
            "notes": notes,
            "stages": [stage.summary() for stage in stages],
        }
        (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
    return summary


def _stage(t: Coefficient, names: Sequence[str], origin: Checkpoint | None) -> _Stage:
    if isinstance(t, str):
        return _Stage(t, {}, origin, {})
    return _Stage(t, layer_schedule(names) if t is None else dict.fromkeys(names, t), None, {})


def for_each_stage(t: Coefficients, models: int) -> tuple[Coefficient, ...]:
    """In the result, None is the schedule by layer."""
    if models not in (2, 3):
        raise MergeError(f"a merge takes two or three models, not {models}")
    if len(t) >= models:
        raise MergeError(f"{len(t)} values of t are too many for {models} models")
    if outside := [each for each in t if isinstance(each, float | int) and not 0 <= each <= 1]:
        raise MergeError(f"t must be from 0 to 1, not {outside[0]}")
    first, last = (t[0], t[-1]) if t else (None, None)
    return (first, SECOND_STAGE if last is None else last)[: models - 1]


def read_inputs(
    models: Sequence[str | Path], out: Path, base: str | None, t: Coefficients
) -> list[Checkpoint]:
    inputs = [read_checkpoint(str(model), base) for model in models]
    if base and "sum" not in t and not any(each.is_adapter for each in inputs):
        raise MergeError("--base is for adapters or a sum, and there is neither")
    output.check_destination(out, inputs)
    return inputs


def common_base(inputs: Sequence[Checkpoint]) -> Path | None:
    """Only adapters name theirs."""
    bases = {each.folders[-1].resolve() if each.is_adapter else None for each in inputs}
    return bases.pop() if len(bases) == 1 else None


def _origin(inputs: Sequence[Checkpoint], base: str | None) -> Checkpoint:
    if not (name := base or common_base(inputs)):
        raise MergeError("a sum needs the model that all its inputs were tuned from; give --base")
    origin = read_checkpoint(str(name))
    check_match([inputs[0], origin])
    return origin


def _summed(total: torch.Tensor, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    is_unchanged = (total == before) & (after == before)  # An attention mask has infinities.
    total = torch.where(is_unchanged, total, total + (after - before))
    if not (total.isfinite() | is_unchanged).all():
        raise MergeError("a weight is not finite (NaN or infinity) in an input or its base")
    return total


def _names(inputs: Sequence[Checkpoint]) -> tuple[list[str], bool]:
    """The tensors to write, and whether the config must stop tying the two embeddings."""
    names, models = sorted(inputs[0].weights), [each.weights for each in inputs]
    meant = tying.leaves_head_out(models) or any(tying.says_tied(each.config) for each in inputs)
    if not meant or tying.HEAD not in names:
        return names, False
    if all(map(tying.is_tied, models)) and tying.says_tied(inputs[0].config) is not False:
        return [name for name in names if name != tying.HEAD], False
    return names, True


def _merged(
    name: str, inputs: Sequence[Checkpoint], stages: Sequence[_Stage], dtype: torch.dtype | None
) -> Weight:
    weights = [each.weights[name] for each in inputs]
    if not weights[0].dtype.is_floating_point:
        return weights[0]
    # Most of an adapter's update is smaller than a 16-bit step.
    least = [torch.float32] if any(each.is_adapter for each in inputs) else []
    dtype = dtype or reduce(torch.promote_types, [*least, *(weight.dtype for weight in weights)])
    return replace(weights[0], dtype=dtype, open=partial(_interpolate, name, inputs, stages))


def _interpolate(name: str, inputs: Sequence[Checkpoint], stages: Sequence[_Stage]) -> Rows:
    """The first stage is never rounded or stored: the second computes its rows again."""
    rows = inputs[0].weights[name].open()
    for stage, model in zip(stages, inputs[1:], strict=True):
        try:
            rows = stage.joined(name, rows, model.weights[name])
        except FloatingPointError:
            culprits = [each.name for each in inputs if not _is_finite(each.weights[name])]
            place = " and ".join(culprits) or "its length"
            raise MergeError(f"{name} is not finite (NaN or infinity) in {place}") from None
    return rows


def _is_finite(weight: Weight) -> bool:
    rows = weight.open()
    return all(rows(chunk).isfinite().all() for chunk in weight.chunks())
