"""An analysis as a report's sections."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from toolrail.evals.blocks import Block, Examples, Intervals, Section, Table, last_question, percent
from toolrail.evals.statistics import estimate_in
from toolrail.files import Json
from toolrail.tune.analysis.sorting import MEANINGS, Sorted
from toolrail.tune.items import AXES

EXAMPLES = 3
STRATA = 40
TITLES = {
    "instructions": "Instruction following",
    "calls": "Function calling",
    "general": "The deployment's own tasks",
}
_UNSEEN = {
    "instructions": "Only instructions in a known English phrasing are found and checked.",
    "calls": "Without a reference, any valid call counts as right, and so does declining to call.",
    "general": "Without a reference and a judge, only an empty or cut answer counts as wrong.",
}


def headline(summary: Json) -> Table:
    rows = [
        [axis, a["answers"], a["errors"], percent(a, "error_rate"), a["benchmark"], a["training"]]
        for axis, a in summary["axes"].items()
    ]
    if skipped := sum(map(len, summary["skipped"].values())):
        rows.append(["(lines skipped)", skipped, "", "", "", ""])
    return Table(["Axis", "Answers", "Errors found", "Share", "Benchmark", "Training"], rows)


def sections(summary: Json, cases: Sequence[Sorted]) -> Iterator[Section]:
    rates = {TITLES[axis]: estimate_in(summary["axes"][axis], "error_rate") for axis in AXES}
    caveat = "These are the errors that could be seen, so the true rates may be higher."
    yield Section("Errors by axis", [headline(summary), Intervals(rates), caveat])
    for axis in AXES:
        if (found := summary["axes"][axis])["answers"]:
            members = [each for each in cases if each.axis == axis]
            known = f"{found['with_reference']} of {found['answers']} answers have a reference."
            yield Section(TITLES[axis], [f"{_UNSEEN[axis]} {known}", *_faults(found, members)])
    yield Section("The data sets", list(_sets(summary)))
    yield Section("Strata", list(_strata(summary)))
    if summary["judge"]:
        yield Section("The judge", list(_judge(summary["judge"])))
    if summary["skipped"]:
        rows = [[why, places[0], len(places)] for why, places in summary["skipped"].items()]
        yield Section("Lines skipped", [Table(["Reason", "First", "Lines"], rows, text_columns=2)])


def _faults(found: Json, cases: Sequence[Sorted]) -> Iterator[Block]:
    if rows := [[kind, MEANINGS[kind], count] for kind, count in found["faults"].items()]:
        yield Table(["Fault", "Meaning", "Answers"], rows, text_columns=2)
    for kind in found["faults"]:
        examples = (
            {
                "Where": finding.exchange.id,
                "Asked": last_question(each.case.request),
                "Answered": finding.exchange.reply.transcript(),
                "Fault": "; ".join(fault.detail for fault in finding.faults if fault.kind == kind),
            }
            for each in cases
            for finding in [f for f in each.findings if any(x.kind == kind for x in f.faults)][:1]
        )
        yield Examples(f"Examples of {kind}", list(islice(examples, EXAMPLES)))


def _sets(summary: Json) -> Iterator[Block]:
    labels = {
        "prompts": "Distinct prompts",
        "without_good_answer": "Left out: no answer without a fault",
        "near_duplicates": "Left out: near-duplicates",
        "withheld": "Left out: relatives of a benchmark item",
        "benchmark": "Benchmark",
        "training": "Training sets",
        "preference_pairs": "Preference pairs",
    }
    yield Table(["", "Prompts"], [[label, summary[key]] for key, label in labels.items()])
    if summary["benchmark"] < summary["benchmark_wanted"]:
        wanted = summary["benchmark_wanted"]
        yield f"The traffic has too few unrelated prompts for a benchmark of {wanted}."
    if unusable := summary["unusable_references"]:
        yield f"The references of {unusable} prompts have faults themselves, and were not used."
    yield (
        "Where there is no reference, the target is the recorded answer. Such items hold only "
        "prompts that the recorded model got through, so they flatter it."
    )


def _strata(summary: Json) -> Iterator[Block]:
    rows = [
        [
            f"{name:.80}",
            f"{each['answers'] / summary['answers']:.1%}",
            f"{each['benchmark'] / max(summary['benchmark'], 1):.1%}",
            each["errors"],
            each["training"],
        ]
        for name, each in islice(summary["strata"].items(), STRATA)
    ]
    yield Table(["Stratum", "Of the traffic", "Of the benchmark", "Errors", "Training"], rows)
    if (more := len(summary["strata"]) - STRATA) > 0:
        yield f"summary.json has the {more} smaller ones."


def _judge(judge: Json) -> Iterator[Block]:
    yield (
        f"{judge['model']} at {judge['url']} judged {judge['answers_judged']} answers, each in "
        f"both positions. {judge['unreadable_verdicts']} of its verdicts could not be read."
    )
    if not (found := judge["calibration"]):
        yield "It has not been checked against any labels."
        return
    kappa = estimate_in(found, "kappa")
    rows = [
        ["Agrees with the label", percent(found, "agreement")],
        [
            "Cohen's kappa",
            f"{kappa.value:.2f} ({kappa.low:.2f} to {kappa.high:.2f})" if kappa else "",
        ],
        ["Says the same in both positions", percent(found, "consistency")],
        ["The judge's winner is the longer", percent(found, "judge_prefers_longer")],
        ["The label's winner is the longer", percent(found, "labels_prefer_longer")],
    ]
    yield Table([f"On {found['labels']} labelled pairs", ""], rows)
