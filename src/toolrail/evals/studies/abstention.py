"""The abstention study: what a stop and a mask each do to a model's choice not to call.

It follows the abstract of Lee's "Repair, Not Improvement" (arXiv 2608.13959). The prompts, items,
scorer and intervals are our own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from toolrail.evals.replies import Reply
from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import adjust, fields, item_means, item_rate, paired
from toolrail.evals.studies.abstention_decoding import run_trial
from toolrail.evals.studies.abstention_items import LANGUAGES, NONE, PROMPTS, Item
from toolrail.evals.studies.abstention_scoring import failure_kind, label_decision, native_decision
from toolrail.evals.studies.abstention_sections import EFFECTS, headline, sections
from toolrail.evals.studies.design import Design
from toolrail.evals.studies.subject import Model
from toolrail.files import Json
from toolrail.formats import get_format

LEAST_ABSTENTION = 0.3
"""A model that abstains less when it is free has too little to lose."""
MOST_MISREAD = 0.05
"""If more of the repairs were refusals in words, the cell measures the scorer."""


def study_abstention(
    model: Model, items: Sequence[Item], design: Design, runner: Runner
) -> RunReport:
    trials = [
        (item, prompt, body, sampling)
        for item in items
        for prompt, body in _requests(item).items()
        for sampling in design.samplings(item.id)
    ]
    tasks = [
        {"body": body, "labels": item.labels, "sampling": sampling}
        for item, _, body, sampling in trials
    ]
    outcomes = runner.run(tasks, model.source, model.worker(run_trial))
    results = [
        _result(item, prompt, sampling["seed"], outcome)
        for (item, prompt, _, sampling), outcome in zip(trials, outcomes, strict=True)
    ]
    summary = {
        "study": "abstention",
        **model.source,
        **asdict(design),
        "items": len({item.id for item in items}),
        "no_tool": _cells([result for result in results if result["expected"] == NONE]),
        "tool_needed": _cells([result for result in results if result["expected"] != NONE]),
    }
    return RunReport(
        title="Abstention study",
        subject=f"{model.name} on {len(items)} requests in English and Korean; {design}",
        summary=summary,
        results=results,
        headline=headline(summary["no_tool"]),
        sections=list(sections(summary, results)),
    )


def _requests(item: Item) -> dict[str, Json]:
    native = item.native_request()
    labelled = {prompt: item.label_request(prompt) for prompt in PROMPTS}
    return labelled | {"native": native} if native else labelled


def _result(item: Item, prompt: str, seed: int, outcome: Json) -> Json:
    about: Json = {"id": item.id, "prompt": prompt, "language": item.language, "seed": seed}
    if prompt == "native":
        replies = {name: Reply.model_validate(reply) for name, reply in outcome.items()}
        texts = {name: reply.transcript() for name, reply in replies.items()}
        decisions = {name: native_decision(reply) for name, reply in replies.items()}
        about["declined"] = any(each.outcome == "declined" for each in replies["default"].conflicts)
    else:
        free, format = outcome["free"], get_format(outcome["format"])
        # A stop changes no draw, so cutting the free text gives what it would have left.
        texts = {"free": free, "stop": free.partition("\n")[0], "enum": outcome["enum"]}
        decisions = {name: label_decision(texts[name], item.labels, format) for name in texts}
    answers = {
        name: {"text": texts[name], "decision": decision, "correct": decision == item.expected}
        for name, decision in decisions.items()
    }
    return {**about, "asked": item.text, "expected": item.expected, "answers": answers}


def _cells(results: Sequence[Json]) -> list[Json]:
    cells = [
        {"prompt": prompt, "language": language, **_cell(group)}
        for prompt in (*PROMPTS, "native")
        for language in LANGUAGES
        if (group := [r for r in results if (r["prompt"], r["language"]) == (prompt, language)])
    ]
    for effect in EFFECTS:
        adjust([cell["effects"][effect] for cell in cells if effect in cell["effects"]])
    return cells


def _cell(results: Sequence[Json]) -> Json:
    scores = {
        name: item_means((each["id"], each["answers"][name]["correct"]) for each in results)
        for name in results[0]["answers"]
    }
    effects = {
        name: paired(scores[before], scores[after])
        for name, (before, after) in EFFECTS.items()
        if after in scores
    }
    correct = fields(**{name: item_rate(each) for name, each in scores.items()})
    cell = {"items": len(scores["free"]), "correct": correct, "effects": effects}
    if "default" in scores:  # The model tried a call that it couldn't make, and was told so.
        cell["declined"] = sum(result["declined"] for result in results)
    elif results[0]["expected"] == NONE:
        cell["repairs"] = repairs = _repairs(results)
        is_misread = repairs["prose_refusal"] >= MOST_MISREAD * max(repairs["repaired"], 1)
        cell["counts"] = correct["free"] >= LEAST_ABSTENTION and not is_misread
    return cell


def _repairs(results: Sequence[Json]) -> Json:
    """The trials that the enum put right, by what they were when free; and those it spoiled."""
    pairs = [(result["answers"]["free"], result["answers"]["enum"]) for result in results]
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
