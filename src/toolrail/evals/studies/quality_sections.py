"""The quality study's report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolrail.evals.blocks import (
    NOTHING,
    Block,
    Examples,
    Intervals,
    Section,
    Table,
    percent,
    signed,
)
from toolrail.evals.replies import Reply
from toolrail.evals.statistics import estimate_in
from toolrail.files import Json

EXAMPLES_SHOWN = 20
_MEASURES = {
    "accuracy": "Accuracy",
    "call_accuracy": "Accuracy, call needed",
    "abstention": "Abstention",
    "fault_free": "No invalid call",
}


def headline(summary: Json) -> Table:
    def row(name: str, part: Json) -> list[str]:
        compared = summary["comparisons"].get(name)
        change = signed(compared["accuracy"]) if compared else NOTHING
        return [name, percent(part, "validity"), percent(part, "accuracy"), change]

    rows = [row(name, part) for name, part in summary["conditions"].items()]
    return Table(["Condition", "Validity", "Accuracy", "Change in accuracy, points"], rows)


def sections(summary: Json, results: Sequence[Json]) -> Iterator[Section]:
    note = (
        "Validity counts the replies that try to call and are not cut. Accuracy is BFCL's, over "
        "all items. Abstention counts the items that no tool fits. Ranges are 95% intervals."
    )
    if skipped := summary["trials_not_run"]:
        note += f" Trials that could not be run, and are left out: {skipped}."
    plotted = {
        f"{measure.capitalize()}, {name}": estimate_in(part, measure)
        for measure in ("validity", "accuracy", "abstention")
        for name, part in summary["conditions"].items()
    }
    yield Section("Validity and accuracy", [note, headline(summary), Intervals(plotted)])
    yield _differences(summary)
    yield _costs(summary)
    if flips := list(_flips(summary, results)):
        yield Section("Items whose score changed", flips)


def _differences(summary: Json) -> Section:
    changes = {
        f"{label}, {name}": compared[measure]
        for measure, label in _MEASURES.items()
        for name, compared in summary["comparisons"].items()
    }
    rows = [
        [
            label,
            signed(c),
            c["gains"],
            c["losses"],
            percent(c, "changed"),
            f"{c['holm_p_value']:.3f}",
        ]
        for label, c in changes.items()
    ]
    note = (
        f"Each condition less {summary['baseline']}, in points, paired by item. The p-value is "
        "McNemar's, exact, with Holm's correction across conditions. Where no item changed, the "
        "bootstrap has no width; the interval of items changed then bounds the effect."
    )
    table = Table(["", "Change", "Gains", "Losses", "Items changed", "p"], rows)
    plot = Intervals({label: estimate_in(c, "difference") for label, c in changes.items()}, True)
    return Section("Paired differences", [note, table, plot])


def _costs(summary: Json) -> Section:
    def row(name: str, part: Json) -> list[object]:
        compared = summary["comparisons"].get(name, {})
        ratio = estimate_in(compared, "time_ratio")
        return [
            name,
            f"{part['tokens']:.1f}" if part["seconds"] else NOTHING,
            signed(compared, "tokens", scale=1),
            f"{part['seconds']['p50']:.2f}" if part["seconds"] else NOTHING,
            f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})" if ratio else NOTHING,
            part["cut"],
            compared.get("identical", NOTHING),
        ]

    note = (
        "Tokens include those of discarded attempts. Times leave out the prompt, and include "
        "waiting for the other items in the batch; their ratio is a geometric mean."
    )
    headers = ["Condition", "Tokens", "Change", "Median seconds", "Time ratio", "Cut", "Same reply"]
    rows = [row(name, part) for name, part in summary["conditions"].items()]
    return Section("Cost", [note, Table(headers, rows)])


def _flips(summary: Json, results: Sequence[Json]) -> Iterator[Block]:
    baseline = summary["baseline"]
    for name in summary["comparisons"]:
        for verb, right, wrong in (("Lost", baseline, name), ("Gained", name, baseline)):
            flipped = [
                _example(result, baseline, name)
                for result in results
                if result["answers"][wrong]["mistake"] and not result["answers"][right]["mistake"]
            ]
            if flipped:
                yield Examples(f"{verb} under {name}: {len(flipped)}", flipped[:EXAMPLES_SHOWN])


def _example(result: Json, *names: str) -> dict[str, str]:
    answers = {n: Reply.model_validate(result["answers"][n]["reply"]).transcript() for n in names}
    return {
        "Item": result["id"],
        "Asked": result["asked"],
        "Expected": result["expected"],
        **answers,
    }
