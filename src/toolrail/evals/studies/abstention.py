"""The abstention study: what a stop and a mask each do to a model's choice not to call.

It follows the abstract of Lee's "Repair, Not Improvement" (arXiv 2608.13959). The prompts, items,
scorer and intervals are our own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import adjust, fields, item_means, item_rate, mean, paired
from toolrail.evals.studies.abstention_decoding import run_trial
from toolrail.evals.studies.abstention_items import LANGUAGES, NONE, Item
from toolrail.evals.studies.abstention_scoring import failure_kind, label_decision, native_decision
from toolrail.evals.studies.abstention_sections import headline, sections
from toolrail.evals.studies.design import Design
from toolrail.evals.studies.subject import Model
from toolrail.files import Json
from toolrail.formats import get_format

SCORERS = {
    **dict.fromkeys(("free", "stop", "enum", "auto"), label_decision),
    **dict.fromkeys(("native_free", "native_auto"), native_decision),
}
EFFECTS = {
    "stop": ("free", "stop"),
    "enum": ("stop", "enum"),
    "total": ("free", "enum"),
    "auto": ("free", "auto"),
    "native_auto": ("native_free", "native_auto"),
}
"""Each is the second condition less the first."""


def study_abstention(
    model: Model, items: Sequence[Item], design: Design, runner: Runner
) -> RunReport:
    trials = [
        (item, language, sampling)
        for item in items
        for language in LANGUAGES
        for sampling in design.samplings(item.id)
    ]
    tasks = [
        {
            "label": item.label_request(language),
            "native": item.native_request(language),
            "labels": item.labels,
            "sampling": sampling,
        }
        for item, language, sampling in trials
    ]
    outcomes = runner.run(tasks, model.source, model.worker(run_trial))
    results = [_result(*trial, outcome) for trial, outcome in zip(trials, outcomes, strict=True)]
    no_tool = [result for result in results if result["expected"] == NONE]
    summary = {
        "study": "abstention",
        **model.source,
        **asdict(design),
        "items": len(items),
        "no_tool": _measure(no_tool),
        "tool_needed": _measure([result for result in results if result["expected"] != NONE]),
        "repairs": {baseline: _repairs(no_tool, baseline) for baseline in ("free", "stop")},
        "empty_answers": {
            name: sum(not result["answers"][name]["text"].strip() for result in results)
            for name in SCORERS
        },
    }
    return RunReport(
        title="Abstention study",
        subject=f"{model.name} on {len(items)} items, each in English and Korean; {design}",
        summary=summary,
        results=results,
        headline=headline(summary["no_tool"]),
        sections=list(sections(summary, results, EFFECTS)),
    )


def _result(item: Item, language: str, sampling: Json, outcome: Json) -> Json:
    answers, format = {}, get_format(outcome["format"])
    for name, output in outcome["outputs"].items():
        decision = SCORERS[name](output["text"], item.labels, format)
        answers[name] = {**output, "decision": decision, "correct": decision == item.expected}
    about = {"id": item.id, "language": language, "seed": sampling["seed"]}
    return {**about, "asked": item.text[language], "expected": item.expected, "answers": answers}


def _scores(results: Sequence[Json], condition: str) -> dict[str, float]:
    return item_means((result["id"], result["answers"][condition]["correct"]) for result in results)


def _measure(results: Sequence[Json]) -> Json:
    """In `both`, an item is the mean of its languages, which are therefore resampled together."""
    groups = {name: [each for each in results if each["language"] == name] for name in LANGUAGES}
    cells = {name: _cell(group) for name, group in {**groups, "both": results}.items()}
    for effect in EFFECTS:
        adjust([cells[name]["effects"][effect] for name in LANGUAGES])
    contrast = {effect: _contrast(groups["en"], groups["ko"], effect) for effect in EFFECTS}
    return {**cells, "korean_less_english": contrast}


def _cell(results: Sequence[Json]) -> Json:
    scores = {name: _scores(results, name) for name in SCORERS}
    return {
        "items": len(scores["free"]),
        "correct": fields(**{name: item_rate(each) for name, each in scores.items()}),
        "effects": {name: paired(scores[a], scores[b]) for name, (a, b) in EFFECTS.items()},
    }


def _contrast(english: Sequence[Json], korean: Sequence[Json], effect: str) -> Json:
    def changes(results: Sequence[Json]) -> dict[str, float]:
        before, after = (_scores(results, name) for name in EFFECTS[effect])
        return {item: after[item] - before[item] for item in before}

    first, second = changes(english), changes(korean)
    return fields(difference=mean([second[item] - first[item] for item in first]))


def _repairs(results: Sequence[Json], baseline: str) -> Json:
    """The trials that the enum put right, by what they were before; and those that it spoiled."""
    pairs = [(result["answers"][baseline], result["answers"]["enum"]) for result in results]
    kinds = Counter(
        failure_kind(before["text"], before["decision"])
        for before, after in pairs
        if after["correct"] and not before["correct"]
    )
    return {
        "repaired": kinds.total(),
        **{kind: kinds[kind] for kind in ("unreadable", "wrong_tool", "prose_refusal")},
        "spoiled": sum(before["correct"] and not after["correct"] for before, after in pairs),
    }
