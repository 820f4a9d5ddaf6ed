"""`toolrail eval`: whether an endpoint makes the right call, by BFCL's rules."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from toolrail.client.endpoint import Endpoint
from toolrail.evals.bfcl import CATEGORIES, Item
from toolrail.evals.bfcl_scoring import MISTAKES, mistake
from toolrail.evals.blocks import Block, Examples, Intervals, Section, Table, last_question, percent
from toolrail.evals.replies import Reply
from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.sending import sender, with_model
from toolrail.evals.statistics import estimate_in, fields, rate
from toolrail.files import Json

EXAMPLES_SHOWN = 5
_COUNTS = ("items", "unanswered", "failed", "cut")
_MEANINGS = {**MISTAKES, "request_failed": "The endpoint refused the request"}


def evaluate(endpoint: Endpoint, items: Sequence[Item], runner: Runner) -> RunReport:
    endpoint = with_model(endpoint)
    bodies = [{**item.request(), "temperature": 0} for item in items]
    outcomes = runner.run(bodies, endpoint.source, sender(endpoint))
    results = list(map(_result, items, outcomes))
    present = [name for name in CATEGORIES if any(item.category == name for item in items)]
    summary = {
        "url": endpoint.public_url,
        "model": endpoint.model,
        **_measure(results),
        "categories": {
            name: _measure([result for result in results if result["category"] == name])
            for name in present
        },
    }
    parts = {**summary["categories"], "all": summary}
    rows = [
        [name, *(part[key] for key in _COUNTS), percent(part, "accuracy")]
        for name, part in parts.items()
    ]
    table = Table(["Category", *map(str.capitalize, _COUNTS), "Accuracy (95% interval)"], rows)
    plot = Intervals({name: estimate_in(part, "accuracy") for name, part in parts.items()})
    note = (
        "Every item weighs the same. A request that the endpoint refuses has failed, and counts "
        "as wrong; one that an outage left unanswered is not scored. An answer that the token "
        "limit cut is scored on the calls delivered before that, so it can count as right."
    )
    return RunReport(
        title="Tool-call accuracy on BFCL",
        subject=f"{endpoint.model} at {endpoint.public_url}",
        summary=summary,
        results=results,
        headline=table,
        sections=[
            Section("Accuracy", [note, table, plot]),
            Section("Mistakes", list(_mistakes(summary["mistakes"], results))),
        ],
        failures=_failures(summary),
    )


def _failures(summary: Json) -> list[str]:
    if summary["complete"]:
        return ["no request was answered"] if summary["failed"] == summary["items"] else []
    counts = f"{summary['unanswered']} of {summary['items']} items got no answer"
    return [f"the run is incomplete: {counts}; the same command sends them again"]


def mistake_in(item: Item, reply: Reply) -> str | None:
    """A failed request is a mistake even where silence would be right."""
    return "request_failed" if reply.error else mistake(item, reply.calls)


def expectation(item: Item) -> str:
    if item.expected:
        return "\n".join(json.dumps(call, ensure_ascii=False) for call in item.expected)
    return "any call" if item.wants_call else "no call"


def _result(item: Item, outcome: Json) -> Json:
    reply = Reply.model_validate(outcome)
    found = None if reply.outage else mistake_in(item, reply)
    return {
        "id": item.id,
        "category": item.category,
        "correct": None if reply.outage else found is None,
        "mistake": found,
        "asked": last_question(item.request()),
        "expected": expectation(item),
        "reply": outcome,
    }


def _measure(results: Sequence[Json]) -> Json:
    mistakes = Counter(result["mistake"] for result in results if result["mistake"])
    scored = [result["correct"] for result in results if result["correct"] is not None]
    return {
        "items": len(results),
        "complete": len(scored) == len(results),
        "unanswered": len(results) - len(scored),
        "correct": sum(scored),
        "failed": mistakes["request_failed"],
        "cut": sum(result["reply"]["finish_reason"] == "length" for result in results),
        **fields(accuracy=rate(scored)),
        "mistakes": dict(mistakes.most_common()),
    }


def _mistakes(counts: dict[str, int], results: Sequence[Json]) -> Iterator[Block]:
    rows = [[kind, _MEANINGS[kind], count] for kind, count in counts.items()]
    yield Table(["Kind", "Meaning", "Items"], rows, text_columns=2) if rows else "None were made."
    for kind in counts:
        examples = [
            {
                "Item": result["id"],
                "Asked": result["asked"],
                "Expected": result["expected"],
                "Answered": Reply.model_validate(result["reply"]).transcript(),
            }
            for result in results
            if result["mistake"] == kind
        ]
        yield Examples(f"Examples of {kind}", examples[:EXAMPLES_SHOWN])
