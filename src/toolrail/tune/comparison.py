"""The base and every trained model side by side, on the held-out part of the benchmark."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolrail.errors import RunError
from toolrail.evals.blocks import (
    NOTHING,
    Block,
    Examples,
    Intervals,
    Section,
    Table,
    last_question,
    percent,
    signed,
)
from toolrail.evals.report import RunReport
from toolrail.evals.statistics import bootstrap, estimate_in, fields, mean, paired, rate
from toolrail.files import Json
from toolrail.tune.config import Config
from toolrail.tune.evaluation import assess_model, benchmark_quality
from toolrail.tune.items import (
    AXES,
    Answer,
    Axis,
    Item,
    read_items,
    refuse_overlap,
    split_benchmark,
)
from toolrail.tune.judge import Judge
from toolrail.tune.provenance import retrained_since_merge
from toolrail.tune.scoring import Assessment
from toolrail.tune.training.monitors import MONITORS
from toolrail.tune.training.moving import follow_move
from toolrail.tune.training.settings import STAGES

log = logging.getLogger("toolrail")
Results = Mapping[str, Sequence[Assessment]]

EXAMPLES_SHOWN = 10
_BASELINES = {"base": "the base model", "sft": "the supervised model", "joint": "joint training"}
_MEASURES = {
    "instructions": "Answers that follow every instruction and have substance.",
    "calls": "Answers with exactly the right calls, or with words where no call is wanted.",
    "general": "Mean quality against the reference.",
}


def compare(config: Config) -> RunReport:
    if not config.benchmark_path.exists():
        raise RunError(f"there is no {config.benchmark_path}; run `toolrail tune analyze`")
    benchmark = read_items(config.benchmark_path)
    for path in filter(Path.exists, map(config.training_path, AXES)):
        refuse_overlap(path, read_items(path), benchmark)
    if retrained := ", ".join(retrained_since_merge(config)):
        advice = "run `toolrail tune merge --config` again"
        raise RunError(f"the merge is older than the training of {retrained}; {advice}")
    follow_move(config)
    _, items = split_benchmark(benchmark, config.evaluate.search_share)
    folders = {name: config.model_folder(name) for name in (*STAGES, "merged")}
    models = {"base": config.model} | {n: str(f) for n, f in folders.items() if f.exists()}
    quality, results = benchmark_quality(config), {}
    for name, model in models.items():
        log.info("Evaluating %s on %d items.", name, len(items))
        results[name] = assess_model(model, items, config, quality, config.evaluation_folder / name)
    calibration = quality.calibration if isinstance(quality, Judge) else None
    scorer = "judge" if config.judge else "overlap"
    return report(config.model, scorer, results, calibration.summary if calibration else None)


def report(model: str, scorer: str, results: Results, calibration: Json | None = None) -> RunReport:
    by_axis = {
        axis: {name: [a for a in each if a.item.axis == axis] for name, each in results.items()}
        for axis in AXES
        if any(each.item.axis == axis for each in results["base"])
    }
    axes = {axis: _axis_summary(axis, found) for axis, found in by_axis.items()}
    failures = {name: _failure_rates(each) for name, each in results.items()}
    headline = Table(
        ["Model", *(f"{axis} ({summary['items']})" for axis, summary in axes.items())],
        [[n, *(percent(each["models"][n], "score") for each in axes.values())] for n in results],
    )
    failure_table = Table(
        ["Model", *(monitor.title for monitor in MONITORS)],
        [[name, *(percent(rates, m.key) for m in MONITORS)] for name, rates in failures.items()],
    )
    meanings = " ".join(f"{m.title}: answers that {m.meaning}." for m in MONITORS)
    method = "Greedy answers under the constraint, with 95% intervals over held-out items."
    scored_by = {"judge": "the judge", "overlap": "word overlap with the reference"}[scorer]
    if calibration:
        scored_by += f", which agrees with {percent(calibration, 'agreement')} of the labels"
    sections = [
        Section("Scores", [f"{method} Quality and substance are scored by {scored_by}.", headline]),
        *(_axis_section(axis, axes[axis], by_axis[axis]) for axis in axes),
        Section("The three failures", [meanings, failure_table]),
    ]
    summary = {
        "model": model,
        "quality": scorer,
        "calibration": calibration,
        "axes": axes,
        "failures": failures,
    }
    rows = [_row(name, each) for name, assessed in results.items() for each in assessed]
    return RunReport("Tuned models on held-out items", model, summary, rows, headline, sections)


def _axis_summary(axis: Axis, results: Results) -> Json:
    scores = {name: {a.item.id: a.benchmark_score for a in each} for name, each in results.items()}
    models = {}
    for name, found in scores.items():
        values = list(found.values())
        others = [other for other in _BASELINES if other in scores and _follows(name, other)]
        models[name] = {
            **fields(score=mean(values) if axis == "general" else rate(map(bool, values))),
            "over": {other: paired(scores[other], found) for other in others},
        }
    kept: Json = {}
    for start in ("base", "sft"):
        if {start, axis, "merged"} <= scores.keys():
            columns = [list(scores[name].values()) for name in (start, axis, "merged")]
            share = bootstrap(list(zip(*columns, strict=True)), lambda s, e, m: (m - s) / (e - s))
            # A share of a gain means nothing unless there is surely a gain.
            is_gain = models[axis]["over"][start]["difference_interval"][0] > 0
            kept |= fields(**{start: share if is_gain else None})
    unreferenced = sum(each.item.reference is None for each in results["base"])
    counts = {"items": len(results["base"]), "without_reference": unreferenced}
    return {**counts, "models": models, "gain_kept_over": kept}


def _follows(name: str, baseline: str) -> bool:
    order = ["base", *STAGES, "merged"]
    return order.index(name) > order.index(baseline)


def _failure_rates(assessed: Sequence[Assessment]) -> Json:
    verdicts = {monitor.key: map(monitor.fails, assessed) for monitor in MONITORS}
    return fields(**{k: rate(v for v in each if v is not None) for k, each in verdicts.items()})


def _axis_section(axis: Axis, summary: Json, results: Results) -> Section:
    models, kept = summary["models"], summary["gain_kept_over"]
    blocks: list[Block] = [
        _MEASURES[axis],
        Intervals({name: estimate_in(each, "score") for name, each in models.items()}),
    ]
    if count := summary["without_reference"]:
        blocks.append(
            f"{count} of these items have no reference, so their substance is not checked."
        )
    if baselines := [b for b in _BASELINES if any(b in each["over"] for each in models.values())]:
        rows = [
            [name, *(signed(each["over"][b]) if b in each["over"] else NOTHING for b in baselines)]
            for name, each in models.items()
            if each["over"]
        ]
        blocks.append(Table(["Points gained, paired", *(f"Over {b}" for b in baselines)], rows))
    for start in ("base", "sft"):
        if kept.get(start) is not None:
            share = percent(kept, start)
            blocks.append(
                f"The merge keeps {share} of this expert's gain over {_BASELINES[start]}."
            )
        elif start in kept:
            blocks.append(f"This expert has no gain beyond noise over {_BASELINES[start]}.")
    name = list(results)[-1]
    worst = sorted(results[name], key=lambda each: each.benchmark_score)[:EXAMPLES_SHOWN]
    if examples := [_example(each.item, each.answer) for each in worst if each.benchmark_score < 1]:
        blocks.append(Examples(f"Where {name} does worst", examples))
    return Section(f"The {axis} axis", blocks)


def _example(item: Item, answer: Answer) -> dict[str, str]:
    wanted = {"Reference": _transcript(item.reference)} if item.reference else {}
    return {"Request": last_question(item.request), **wanted, "Answer": _transcript(answer)}


def _transcript(answer: Answer) -> str:
    calls = (f"{c.name}({json.dumps(c.arguments, ensure_ascii=False)})" for c in answer.calls)
    return "\n".join(filter(None, [answer.content, *calls]))


def _row(model: str, each: Assessment) -> Json:
    scores = {"score": each.benchmark_score, "quality": each.quality}
    item = {"id": each.item.id, "axis": each.item.axis}
    return {"model": model, **item, "answer": each.answer.model_dump(), **scores}
