"""The quality study: validity, accuracy, tokens and time under each way of decoding."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from toolrail.evals.accuracy import expectation, mistake_in
from toolrail.evals.bfcl import Item
from toolrail.evals.blocks import last_question
from toolrail.evals.replies import Reply
from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import (
    adjust,
    fields,
    item_means,
    item_rate,
    mean,
    paired,
    percentiles,
)
from toolrail.evals.studies.conditions import QUALITY, Condition, is_valid, run_trial
from toolrail.evals.studies.design import Design
from toolrail.evals.studies.quality_sections import headline, sections
from toolrail.evals.studies.subject import Model
from toolrail.files import Json

Score = Callable[[Json], float | None]
"""Of one condition's answer in one trial. None leaves the trial out."""

RATES: Mapping[str, Score] = {
    "accuracy": lambda answer: answer["mistake"] is None,
    "call_accuracy": lambda answer: answer["mistake"] is None if answer["wants_call"] else None,
    # BFCL credits a botched call as an abstention. This doesn't.
    "abstention": lambda answer: None if answer["wants_call"] else answer["abstains"],
    "fault_free": lambda answer: answer["valid"] is not False and not answer["reply"]["error"],
}


def study_quality(
    model: Model,
    items: Sequence[Item],
    design: Design,
    runner: Runner,
    *,
    conditions: Mapping[str, Condition] = QUALITY,
) -> RunReport:
    """Compare each condition with the first."""
    trials = [
        (item, {**item.request(), **sampling})
        for item in items
        for sampling in design.samplings(item.id)
    ]
    tasks = [{"body": body, "conditions": list(conditions)} for _, body in trials]
    outcomes = runner.run(tasks, model.source, model.worker(partial(run_trial, conditions)))
    results = [_result(*trial, outcome) for trial, outcome in zip(trials, outcomes, strict=True)]
    run = [result for result in results if "error" not in result]
    baseline, *others = conditions
    summary = {
        "study": "quality",
        **model.source,
        **asdict(design),
        "items": len({result["id"] for result in run}),
        "trials_not_run": len(results) - len(run),
        "baseline": baseline,
        "conditions": {each: _measure(run, each) for each in conditions},
        "comparisons": {each: _compare(run, baseline, each) for each in others},
    }
    for measure in RATES:
        adjust([comparison[measure] for comparison in summary["comparisons"].values()])
    return RunReport(
        title="Quality study",
        subject=f"{model.name} on {summary['items']} BFCL items; {design}",
        summary=summary,
        results=results,
        headline=headline(summary),
        sections=list(sections(summary, run)),
        failures=[] if run else [f"no trial could be run: {results[0]['error']}"],
    )


def _result(item: Item, body: Json, outcome: Json) -> Json:
    about = {"id": item.id, "category": item.category, "seed": body["seed"]}
    if "error" in outcome:
        return {**about, **outcome}
    answers = {
        name: _answer(item, body, Reply.model_validate(reply))
        for name, reply in outcome["replies"].items()
    }
    return {
        **about,
        "asked": last_question(body),
        "expected": expectation(item),
        "answers": answers,
    }


def _answer(item: Item, body: Json, reply: Reply) -> Json:
    return {
        "mistake": mistake_in(item, reply),
        "valid": is_valid(reply, body),
        "wants_call": item.wants_call,
        "abstains": not (reply.tries_to_call or reply.error),
        "reply": reply.model_dump(),
    }


def _scores(results: Sequence[Json], condition: str, score: Score) -> dict[str, float]:
    scored = ((result["id"], score(result["answers"][condition])) for result in results)
    return item_means((item, value) for item, value in scored if value is not None)


def _tokens(answer: Json) -> float:
    return float(answer["reply"]["tokens"] or 0)


def _measure(results: Sequence[Json], condition: str) -> Json:
    answers = [result["answers"][condition] for result in results]
    replies = [answer["reply"] for answer in answers]
    rates = {**RATES, "validity": lambda answer: answer["valid"]}
    return {
        **fields(**{n: item_rate(_scores(results, condition, s)) for n, s in rates.items()}),
        **fields(tokens=mean(list(_scores(results, condition, _tokens).values()))),
        "seconds": percentiles([reply["seconds"] for reply in replies]),
        "replies_with_calls": sum(answer["valid"] is not None for answer in answers),
        "invalid": sum(answer["valid"] is False for answer in answers),
        "cut": sum(reply["finish_reason"] == "length" for reply in replies),
        "retried": sum(reply["attempts"] > 1 for reply in replies),
        "mistakes": dict(Counter(a["mistake"] for a in answers if a["mistake"]).most_common()),
    }


def _compare(results: Sequence[Json], baseline: str, condition: str) -> Json:
    def both(score: Score) -> tuple[dict[str, float], dict[str, float]]:
        return _scores(results, baseline, score), _scores(results, condition, score)

    def differences(score: Score) -> list[float]:
        before, after = both(score)
        return [after[item] - before[item] for item in before if item in after]

    def text(result: Json, name: str) -> str:
        return Reply.model_validate(result["answers"][name]["reply"]).transcript()

    # A ratio of times, unlike their difference, says something about other machines too.
    log_ratio = mean(differences(lambda a: math.log(s) if (s := a["reply"]["seconds"]) else None))
    return {
        **{name: paired(*both(score)) for name, score in RATES.items()},
        **fields(
            tokens=mean(differences(_tokens)), time_ratio=log_ratio and log_ratio.map(math.exp)
        ),
        "identical": sum(text(result, baseline) == text(result, condition) for result in results),
    }
