"""A search for the coefficients whose merge scores best."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from toolrail.files import Json, write_atomically
from toolrail.tune.merging.checkpoints import Checkpoint, read_checkpoint, read_json
from toolrail.tune.merging.run import SUMMARY, Coefficients, for_each_stage, merge, read_inputs

JOURNAL_VERSION = 1


def search(
    models: Sequence[str | Path],
    out: Path,
    grid: Sequence[Coefficients],
    score: Callable[[Path], Mapping[str, float]],
    *,
    key: str = "",
    dtype: str | None = None,
    base: str | None = None,
) -> Json:
    """Writes the merge with the best mean score over the axes. A tie goes to the earlier.

    An interrupted search goes on, so `key` must change whenever `score` would.
    """
    candidates = list(map(list, dict.fromkeys(for_each_stage(t, len(models)) for t in grid)))
    inputs = read_inputs(models, out, base, [each for t in candidates for each in t])
    is_named = any(each.is_adapter for each in inputs)  # Then their fingerprints cover the base.
    others = [read_checkpoint(base)] if base and not is_named else []
    source = [list(map(fingerprint, inputs + others)), key, dtype]
    scratch = out.resolve().with_name(f".{out.resolve().name}.search")
    journal, model = scratch / "scores.json", scratch / "model"

    def merge_anew(t: Coefficients) -> Json:
        shutil.rmtree(model, ignore_errors=True)
        return merge(models, model, t, dtype=dtype, base=base if is_named or "sum" in t else None)

    header = {"version": JOURNAL_VERSION, "source": source}
    earlier = read_json(journal) if journal.exists() else {}
    is_ours = all(earlier.get(name) == value for name, value in header.items())
    tried: list[Json] = earlier["tried"] if is_ours else []
    for t in candidates:
        if not any(each["t"] == t for each in tried):
            merge_anew(t)
            scores = dict(score(model))
            tried.append({"t": t, "scores": scores, "mean": fmean(scores.values())})
            write_atomically(journal, json.dumps({**header, "tried": tried}))

    results = [next(each for each in tried if each["t"] == t) for t in candidates]
    best = max(results, key=lambda each: each["mean"])
    summary = {**merge_anew(best["t"]), "search": results}
    (model / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
    model.rename(out.resolve())
    shutil.rmtree(scratch)
    return summary


def fingerprint(model: Checkpoint) -> list[str]:
    """Changes when the weights do."""
    files = (path for folder in model.folders for path in sorted(folder.glob("*.safetensors")))
    return [f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in files]
