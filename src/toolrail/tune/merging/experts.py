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
from toolrail.tune.merging.run import SUMMARY, merge
from toolrail.tune.merging.searching import fingerprint, search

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
    if len(experts) < 2:
        raise MergeError(f"a merge needs two experts, and {config.out} has {len(experts)}")

    out = config.model_folder("merged")
    inputs = [fingerprint(read_checkpoint(str(folder))) for folder in experts]
    (stamp,) = content_keys([[inputs, config.merge.model_dump(), _scoring_key(config)]])
    if (out / STAMP).exists():  # Without it the folder is the user's, and the merge refuses it.
        if (out / STAMP).read_text() == stamp:
            return read_json(out / SUMMARY)
        shutil.rmtree(out)
    summary = merge_as_configured(experts, out, config)
    write_atomically(out / STAMP, stamp)
    return summary


def merge_as_configured(
    models: Sequence[str | Path], out: Path, config: Config, base: str | None = None
) -> Json:
    dtype = config.merge.dtype
    grid = [
        [None if isinstance(t, str) else t for t in candidate[: len(models) - 1]]
        for candidate in config.merge.candidates
    ]
    if len(grid) == 1:
        return merge(models, out, grid[0], dtype=dtype, base=base)
    score = partial(score_model, items=_search_items(config), config=config)
    return search(models, out, grid, score, key=_scoring_key(config), dtype=dtype, base=base)


def _search_items(config: Config) -> list[Item]:
    items, _ = split_benchmark(read_items(config.benchmark_path), config.evaluate.search_share)
    if not items:
        raise MergeError("no benchmark item is set aside for a search; raise evaluate.search_share")
    return items


def _scoring_key(config: Config) -> str:
    if len(config.merge.candidates) == 1:
        return ""
    settings = config.model_dump(mode="json", include={"evaluate", "judge", "format"})
    return content_keys([[settings, [item.model_dump() for item in _search_items(config)]]])[0]
