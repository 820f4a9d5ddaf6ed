"""The verifier's report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from toolrail.evals.blocks import (
    NOTHING,
    Block,
    Examples,
    Histogram,
    Intervals,
    Section,
    Table,
    last_question,
    percent,
    signed,
)
from toolrail.evals.statistics import estimate_in
from toolrail.evals.verify.comparison import LABELS, comparison_section
from toolrail.evals.verify.verdicts import MEANINGS, Verdict
from toolrail.files import Json
from toolrail.schema.violations import shown as as_json

EXAMPLES_SHOWN = 5
INVENTIONS_SHOWN = 40
LEFT_OUT = {
    "recordings_of_other_apis": "Recordings of other APIs, not sent",
    "recorded_replays": "Recordings of replays, not sent",
    "torn_lines": "Torn lines, skipped",
    "other_rows_skipped": "Other rows, skipped (summary.json says why)",
}

_ROWS: dict[str, Callable[[Json], object]] = {
    "Requests": lambda part: part["requests"],
    "Failed": lambda part: part["failed"],
    "Finished with tool_calls": lambda part: part["count_finish_reason_tool_calls"],
    "Schema accuracy": lambda part: percent(part, "schema_accuracy"),
    "No fault of any kind": lambda part: percent(part, "clean_rate"),
    "No fault, and not cut": lambda part: percent(part, "pass_rate"),
    "A 50-call task runs clean": lambda part: percent(part, "clean_50_call_task"),
    "Cut by the token limit": lambda part: part["cut_replies"],
    "Median latency": lambda part: _seconds(part["seconds"], "p50"),
}


def headline(summary: Json) -> Table:
    rows = [[label, cell(summary)] for label, cell in _ROWS.items()]
    if "trigger" in summary:
        rows.append(["Trigger F1", percent(summary, "tool_call_f1")])
    rows += [[label, summary[name]] for name, label in LEFT_OUT.items() if summary[name]]
    if fields := summary["fields_not_sent"]:
        rows.append(["Fields of no known request, not sent", as_json(fields)])
    if unchecked := summary["wire_unchecked"]:
        rows.append(["Stored replies, not checked for wire faults", unchecked])
    rows += [[f"Conflicts {outcome}", count] for outcome, count in summary["conflicts"].items()]
    rows += [[f"Fault: {kind}", count] for kind, count in summary["faults"].items()]
    if changes := summary["baseline"]:
        rows += [[f"Change: {label}", signed(changes, name)] for name, label in LABELS.items()]
    return Table(["", "Result (95% interval)"], rows)


def sections(summary: Json, verdicts: Sequence[Verdict]) -> Iterator[Section]:
    yield _overview(summary)
    if summary["baseline"]:
        yield comparison_section(summary["baseline"])
    if "trigger" in summary:
        yield _trigger(summary)
    yield _faults(summary, verdicts)
    if summary["conflicts"]:
        yield _conflicts(summary, verdicts)
    if summary["cut_replies"]:
        yield _cuts(summary, verdicts)
    if summary["invented_names"]:
        yield _inventions(summary["invented_names"])
    yield _latency(summary, verdicts)


def _overview(summary: Json) -> Section:
    parts = {"All": summary, "Streamed": summary["streamed"], "Unstreamed": summary["unstreamed"]}
    plotted = {
        f"{label}, {name.lower()}": estimate_in(part, key)
        for label, key in (("Schema accuracy", "schema_accuracy"), ("No fault", "clean_rate"))
        for name, part in parts.items()
    }
    note = (
        "Schema accuracy is Moonshot's: of the replies that finish with tool_calls, the share in "
        "which every call passes its schema. The 50-call figure is that share to the 50th power. "
        "Ranges are 95% intervals."
    )
    rows = [[label, *map(cell, parts.values())] for label, cell in _ROWS.items()]
    return Section("Validity", [note, Table(["", *parts], rows), Intervals(plotted)])


def _trigger(summary: Json) -> Section:
    trigger = summary["trigger"]
    cells = [
        ["This endpoint calls", trigger["true_positives"], trigger["false_positives"]],
        ["It doesn't", trigger["false_negatives"], trigger["true_negatives"]],
    ]
    plotted = {
        "Trigger F1": estimate_in(summary, "tool_call_f1"),
        "Precision": estimate_in(trigger, "precision"),
        "Recall": estimate_in(trigger, "recall"),
    }
    note = f"Over the {trigger['compared']} requests that both runs answered."
    table = Table(["", "The reference calls", "It doesn't"], cells)
    return Section("Calling when the reference does", [note, table, Intervals(plotted)])


def _faults(summary: Json, verdicts: Sequence[Verdict]) -> Section:
    if not summary["faults"]:
        return Section("Faults", ["None were found."])
    rows = [[kind, MEANINGS[kind], count] for kind, count in summary["faults"].items()]
    blocks: list[Block] = [Table(["Kind", "Meaning", "Replies"], rows, text_columns=2)]
    for kind in summary["faults"]:
        found = [(v, fault) for v in verdicts for fault in v.faults if fault.kind == kind]
        shown = [{**_example(v), "Fault": fault.detail} for v, fault in found[:EXAMPLES_SHOWN]]
        blocks.append(Examples(f"Examples of {kind}", shown))
    return Section("Faults", blocks)


def _conflicts(summary: Json, verdicts: Sequence[Verdict]) -> Section:
    note = "The server reported that its model meant something that the schema forbids."
    blocks: list[Block] = [
        note,
        Table(["Outcome", "Conflicts"], [*map(list, summary["conflicts"].items())]),
    ]
    for outcome in summary["conflicts"]:
        found = [
            (v, each) for v in verdicts for each in v.reply.conflicts if each.outcome == outcome
        ]
        examples = [
            {
                **_example(v),
                "Wanted": f"{c.tool or ''}{c.pointer}: {as_json(c.wanted)}",
                "Rule": c.rule,
            }
            for v, c in found[:EXAMPLES_SHOWN]
        ]
        blocks.append(Examples(outcome.capitalize(), examples))
    return Section("Conflicts", blocks)


def _cuts(summary: Json, verdicts: Sequence[Verdict]) -> Section:
    note = (
        f"Replies that finish with length: {summary['cut_replies']}. Of these, showing the start "
        f"of a call: {summary['cut_calls']}. They count neither for schema accuracy nor against it."
    )
    shown = [_example(verdict) for verdict in verdicts if verdict.cut][:EXAMPLES_SHOWN]
    return Section("Cut by the token limit", [note, Examples("Examples", shown)])


def _inventions(inventions: Sequence[Json]) -> Section:
    rows = [
        [
            f"{each['name']:.60}",
            f"field of {each['place']:.60}" if each["place"] else "tool",
            "{from:.60} → {to:.60}".format_map(each["rename"]) if each["rename"] else NOTHING,
            each["count"],
        ]
        for each in inventions[:INVENTIONS_SHOWN]
    ]
    note = "Where a model keeps writing another name, renaming to its name is the cheapest cure."
    table = Table(["The model wrote", "As a", "Suggested rename", "Times"], rows, text_columns=3)
    return Section("Invented names", [note, table])


def _latency(summary: Json, verdicts: Sequence[Verdict]) -> Section:
    spreads = {
        "Whole reply, streamed": summary["streamed"]["seconds"],
        "Whole reply, unstreamed": summary["unstreamed"]["seconds"],
        "First token, streamed": summary["first_token_seconds"],
    }
    keys = ("p50", "p90", "p99")
    rows = [[label, *(_seconds(spread, key) for key in keys)] for label, spread in spreads.items()]
    seconds = [verdict.reply.seconds for verdict in verdicts if not verdict.reply.error]
    return Section("Latency", [Table(["", *keys], rows), Histogram(seconds, "s")])


def _example(verdict: Verdict) -> dict[str, str]:
    return {
        "Request": verdict.label,
        "Asked": last_question(verdict.request),
        "Answered": verdict.reply.transcript(),
    }


def _seconds(spread: Json | None, key: str) -> str:
    return f"{spread[key]:.2f} s" if spread else NOTHING
