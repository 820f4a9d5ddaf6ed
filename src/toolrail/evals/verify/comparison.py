"""A run beside its baseline, paired by request: the figures, and their section of the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from toolrail.evals.blocks import Block, Intervals, Section, Table, percent, signed
from toolrail.evals.statistics import bootstrap, estimate_in, fields, mean
from toolrail.evals.verify.metrics import measure
from toolrail.evals.verify.verdicts import Verdict
from toolrail.evals.wire_faults import WIRE_FAULTS
from toolrail.files import Json

LABELS = {
    "schema_accuracy": "Schema accuracy",
    "clean_rate": "No fault",
    "successful_call_rate": "A successful call",
}


def compare(verdicts: Sequence[Verdict], baseline: Sequence[Verdict | None]) -> Json:
    """This run less the baseline, with each side's own figures over the same requests."""
    pairs = [_alike(new, old) for new, old in zip(verdicts, baseline, strict=True) if old]
    counts = [
        (bool(new.successful), new.triggered, bool(old.successful), old.triggered)
        for new, old in pairs
    ]
    # Neither a failure nor a line of a log has a time.
    timed = [(n.reply.seconds, o.reply.seconds) for n, o in pairs if n.reply.seconds]
    kinds = sorted({kind for pair in pairs for verdict in pair for kind in verdict.kinds})
    return {
        "compared": len(pairs),
        **fields(
            schema_accuracy=bootstrap(counts, lambda a, of_a, b, of_b: a / of_a - b / of_b),
            clean_rate=mean([new.clean - old.clean for new, old in pairs]),
            successful_call_rate=mean([new - old for new, _, old, _ in counts]),
            seconds=mean([new - old for new, old in timed if old]),
        ),
        "faults": {
            kind: fields(change=mean([(kind in n.kinds) - (kind in o.kinds) for n, o in pairs]))
            for kind in kinds
        },
        "turned_bad": [new.label for new, old in pairs if old.clean and not new.clean],
        "turned_good": [new.label for new, old in pairs if new.clean and not old.clean],
        "before": measure([old for _, old in pairs]),
        "after": measure([new for new, _ in pairs]),
    }


def _alike(new: Verdict, old: Verdict) -> tuple[Verdict, Verdict]:
    """A fault that was never looked for on one side must not count against the other."""

    def without_wire_faults(verdict: Verdict) -> Verdict:
        kept = (fault for fault in verdict.faults if fault.kind not in WIRE_FAULTS)
        return replace(verdict, faults=tuple(kept))

    if new.wire_unchecked or old.wire_unchecked:
        return without_wire_faults(new), without_wire_faults(old)
    return new, old


def _table(changes: Json) -> Table:
    sides = changes["before"], changes["after"]
    rows = [
        [label, *(percent(side, name) for side in sides), signed(changes, name)]
        for name, label in LABELS.items()
    ]
    rows += [
        [kind, *(side["faults"].get(kind, 0) for side in sides), signed(change, "change")]
        for kind, change in changes["faults"].items()
    ]
    if changes["seconds"] is not None and all(side["seconds"] for side in sides):
        means = (f"{1000 * side['seconds']['mean']:.0f}" for side in sides)
        rows.append(["Mean latency, ms", *means, signed(changes, "seconds", scale=1000)])
    return Table(["", "Baseline", "This run", "Change"], rows)


def comparison_section(changes: Json) -> Section:
    note = (
        f"The baseline is {changes['source']}. Changes are paired over the {changes['compared']} "
        "shared requests, and those of rates and faults are in points. Requests that gained their "
        f"first fault: {len(changes['turned_bad'])}. Requests that lost their last: "
        f"{len(changes['turned_good'])}."
    )
    plotted = {label: estimate_in(changes, name) for name, label in LABELS.items()}
    blocks: list[Block] = [note, _table(changes), Intervals(plotted, signed=True)]
    return Section("Against the baseline", blocks)
