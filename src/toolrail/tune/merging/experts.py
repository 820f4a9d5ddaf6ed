"""The merge as a step of a configured run: its experts, chosen among on its benchmark."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from toolrail.evals.runner import content_keys
from toolrail.files import Json, write_atomically
from toolrail.tune.config import Config
from toolrail.tune.evaluation import score_model
from toolrail.tune.items import AXES, Item, read_items, split_benchmark
from toolrail.tune.merging.checkpoints import read_checkpoint, read_json
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.output import check_destination
from toolrail.tune.merging.run import SUMMARY, Coefficients, common_base, merge
from toolrail.tune.merging.searching import fingerprint, search
from toolrail.tune.merging.settings import Stages
from toolrail.tune.provenance import record_experts, retrained_since_merge
from toolrail.tune.training.moving import follow_move

STAMP = ".source"


def merge_experts(config: Config) -> Json:
    """Into the run's `merged` folder, which is made again only if what it came from has changed."""
    planned = [
        a for a in AXES if config.training_path(a).exists() and getattr(config.train, a).steps
    ]
    folders = {axis: config.model_folder(axis) for axis in AXES}
    experts = [folder for axis, folder in folders.items() if axis in planned or folder.exists()]
    if missing := [folder for folder in experts if not folder.exists()]:
        raise MergeError(f"there is no expert {missing[0]}; run `toolrail tune train` first")
    if not experts:
        raise MergeError(f"{config.out} has no expert; run `toolrail tune train` first")

    follow_move(config)
    out = config.model_folder("merged").resolve()
    new, old = (out.with_name(f".{out.name}.{age}") for age in ("new", "old"))
    if old.exists() and not out.exists():  # The last swap was interrupted.
        old.rename(out)
    models = [read_checkpoint(str(folder)) for folder in experts]
    inputs = list(map(fingerprint, models))
    (stamp,) = content_keys([[inputs, config.merge.model_dump(), _scoring_key(config)]])
    if not (out / STAMP).exists():  # Then the folder is the user's, if there is one.
        check_destination(out, models)
    elif (out / STAMP).read_text() == stamp and not retrained_since_merge(config):
        return read_json(out / SUMMARY)

    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    if len(experts) == 1:  # Traffic of one axis. Its expert, as a checkpoint that can be served.
        summary = merge(experts * 2, new, [0], dtype=config.merge.dtype)
    else:
        # Adapters name their base, and whole models don't.
        needs_base = not common_base(models) and any("sum" in t for t in config.merge.candidates)
        summary = merge_as_configured(experts, new, config, _start(config) if needs_base else None)
    write_atomically(new / STAMP, stamp, private=False)
    record_experts(config, new)
    if out.exists():
        out.rename(old)
    new.rename(out)
    shutil.rmtree(old, ignore_errors=True)
    return summary


def _start(config: Config) -> str | None:
    """What the experts were tuned from. It is downloaded only if the config asks for a sum."""
    supervised = config.model_folder("sft")
    start = str(supervised) if supervised.exists() else config.model
    return start if Path(start).is_dir() or "candidates" in config.merge.model_fields_set else None


def merge_as_configured(
    models: Sequence[str | Path], out: Path, config: Config, base: str | None = None
) -> Json:
    dtype = config.merge.dtype
    can_sum = bool(base or common_base([read_checkpoint(str(model)) for model in models]))
    grid: list[Coefficients] = [
        [None if t == "paper" else t for t in candidate[: len(models) - 1]]
        for candidate in _candidates(config, can_sum=can_sum)
    ]
    if len(grid) == 1:
        return merge(models, out, grid[0], dtype=dtype, base=base)
    if not (items := _search_items(config)):
        advice = "run `toolrail tune analyze`, or raise evaluate.search_share"
        raise MergeError(f"no benchmark item is set aside for a search; {advice}")
    score = partial(score_model, items=items, config=config)
    return search(models, out, grid, score, key=_scoring_key(config), dtype=dtype, base=base)


def _candidates(config: Config, *, can_sum: bool) -> Sequence[Stages]:
    """The usual ones are searched only where there are items to search on."""
    if "candidates" in config.merge.model_fields_set:
        return config.merge.candidates
    usual = [each for each in config.merge.candidates if can_sum or "sum" not in each]
    return usual if _search_items(config) else usual[:1]


def _search_items(config: Config) -> list[Item]:
    benchmark = read_items(config.benchmark_path) if config.benchmark_path.exists() else []
    return split_benchmark(benchmark, config.evaluate.search_share)[0]


def _scoring_key(config: Config) -> str:
    if len(config.merge.candidates) == 1:
        return ""
    settings = config.model_dump(mode="json", include={"evaluate", "judge", "format"})
    return content_keys([[settings, [item.model_dump() for item in _search_items(config)]]])[0]
