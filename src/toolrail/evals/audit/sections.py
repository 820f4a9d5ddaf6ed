"""The audit's page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from toolrail.evals.audit import wording
from toolrail.evals.audit.proposals import MAX_EXCEPTIONS, MIN_RUNS, Proposal, rules_file
from toolrail.evals.audit.tally import COUNTS, Tally
from toolrail.evals.audit.wording import counted, share
from toolrail.evals.blocks import (
    Block,
    Curves,
    Examples,
    Figures,
    Intervals,
    Listing,
    Section,
    Shares,
    Table,
    percent,
)
from toolrail.evals.statistics import Estimate, estimate_in, wilson
from toolrail.files import Json

RULES = "proposed-rules.toml"
SKIPPED = "skipped.jsonl"
ROWS_SHOWN = 30
ROWS_PLOTTED = 12
TASK_LENGTHS = (1, 2, 4, 8, 16, 32, 64, 128)

_TREATMENTS = {
    "repaired": "Only the spelling is wrong, so the call is delivered with the same meaning",
    "redrawn": "It isn't JSON or disobeys tool_choice, so the model writes it again, constrained",
    "told": "The model is shown what is wrong, and corrects the call or answers in words",
    "stopped": "The call is valid, but breaks one of the rules proposed below",
}
_NOT_JUDGED = {
    "calls_left_in_text": "Turns with a call left in the text, unread",
    "cut_calls": "Calls cut by the token limit, not counted",
    "calls_to_broken_schemas": "Calls to a tool whose schema is broken, not counted",
    "calls_without_history": "Calls checked without their history",
}


def headline(summary: Json) -> Table:
    rows = [
        ["Calls", f"{summary['calls']:,}"],
        ["Invalid", f"{summary['invalid_calls']:,}"],
        ["Share invalid", percent(summary, "invalid_rate")],
        ["A 50-call task has no invalid call", percent(summary, "clean_50_call_task")],
        ["Repeated calls", f"{summary['repeated_calls']:,}"],
        ["Calls with an id from nowhere", f"{summary['ids_from_nowhere']:,}"],
        ["Rules proposed", str(len(summary["proposed_rules"]))],
        *_left_out(summary),
    ]
    return Table(["", "Result (95% interval)"], rows)


def _left_out(summary: Json) -> list[list[str]]:
    return [
        *([label, f"{summary[name]:,}"] for name, label in _NOT_JUDGED.items() if summary[name]),
        *([f"Skipped: {why}", f"{rows:,}"] for why, rows in summary["log"]["skipped"].items()),
    ]


def sections(summary: Json, tally: Tally, proposals: Sequence[Proposal]) -> Iterator[Section]:
    yield Section("Findings", list(_findings(summary)))
    if summary["faults"]:
        yield Section("Why calls are invalid", list(_faults(summary, tally)))
    if any(summary["toolrail_would_have"].values()):
        yield Section("What Toolrail would have done", list(_treatments(summary)))
    if summary["calls"]:
        yield Section("By tool", list(_parts("Tool", summary["by_tool"], _never_offered(summary))))
        yield Section("By model", list(_parts("Model", summary["by_model"], set())))
        yield Section("Long tasks", list(_long_tasks(summary)))
    if summary["repeated_calls"] or summary["ids"]:
        yield Section("Repeated calls, and ids from nowhere", list(_conduct(summary, tally)))
    yield Section("Proposed rules", list(_rules(summary, proposals)))
    yield Section("The log", list(_log(summary)))


def _findings(summary: Json) -> Iterator[Block]:
    def rate(name: str, meaning: str) -> Iterator[tuple[str, str, str]]:
        if found := estimate_in(summary, name):
            low, high = share(found.low), share(found.high)
            yield share(found.value), meaning, f"{low} to {high}" if low != high else ""

    yield wording.verdict(summary)
    yield Figures(
        [
            *rate("invalid_rate", "of calls are invalid"),
            *rate("clean_50_call_task", "of 50-call tasks would have no invalid call"),
            (f"{summary['repeated_calls']:,}", "calls repeat an earlier one", ""),
            (f"{summary['ids_from_nowhere']:,}", "calls have an id from nowhere", ""),
        ]
    )
    if conflicts := summary["conflicts"]:
        listed = ", ".join(f"{count:,} {outcome}" for outcome, count in conflicts.items())
        yield f"A Toolrail server had already settled conflicts in this traffic: {listed}."
    if left_out := _left_out(summary):
        yield Table(["Not in these figures, or only in part", ""], left_out)


def _faults(summary: Json, tally: Tally) -> Iterator[Block]:
    rows = []
    for fault in summary["faults"][:ROWS_SHOWN]:
        place = tally.first_places[fault["tool"], fault["argument"], fault["keyword"]]
        what = wording.fault_in_words(fault)
        rows.append([fault["tool"], what, fault["keyword"], place, f"{fault['calls']:,}"])
    yield Table(["Tool", "Fault", "Keyword", "First seen", "Calls"], rows, text_columns=4)
    yield from _more(len(summary["faults"]))
    yield "The share of all calls that break each keyword. A call can break several."
    keywords = summary["by_keyword"]
    shares = {f"{name} ({n:,})": wilson(n, summary["calls"]) for name, n in keywords.items()}
    yield Intervals(shares, fitted=True)
    for name in filter(tally.examples.get, keywords):
        yield Examples(f"Examples: {name}", tally.examples[name])


def _treatments(summary: Json) -> Iterator[Block]:
    counts = summary["toolrail_would_have"]
    yield Shares({name.capitalize(): counts[name] for name in _TREATMENTS})
    rows = [[name.capitalize(), how, f"{counts[name]:,}"] for name, how in _TREATMENTS.items()]
    yield Table(["", "", "Calls"], rows, text_columns=2)


def _never_offered(summary: Json) -> set[str]:
    unknown = {f["tool"]: f["calls"] for f in summary["faults"] if f["keyword"] == "unknown_tool"}
    return {name for name, part in summary["by_tool"].items() if unknown.get(name) == part["calls"]}


def _parts(kind: str, parts: Mapping[str, Json], invented: set[str]) -> Iterator[Block]:
    """Every call to an invented tool is invalid, which would flatten the plot."""
    plotted = [name for name in parts if name not in invented][:ROWS_PLOTTED]
    if len(plotted) > 1:
        yield "The share of calls that are invalid."
        rates = (estimate_in(parts[name], "invalid_rate") for name in plotted)
        yield Intervals(dict(zip(wording.labels(plotted), rates, strict=True)), fitted=True)
    rows = [
        [
            f"{name} (not offered)" if name in invented else name,
            *(f"{part[count]:,}" for count in COUNTS),
            percent(part, "invalid_rate"),
        ]
        for name, part in list(parts.items())[:ROWS_SHOWN]
    ]
    yield Table([kind, "Calls", "Invalid", "Repeated", "Id from nowhere", "Share invalid"], rows)
    yield from _more(len(parts))


def _more(rows: int) -> Iterator[Block]:
    if rows > ROWS_SHOWN:
        yield f"summary.json has {rows - ROWS_SHOWN:,} more."


def _long_tasks(summary: Json) -> Iterator[Block]:
    def chances(valid: int) -> list[tuple[float, Estimate]]:
        found = wilson(valid, summary["calls"])
        return [(calls, _power(found, calls)) for calls in TASK_LENGTHS if found]

    valid = summary["calls"] - summary["invalid_calls"]
    series = {"As logged": chances(valid)}
    if repaired := summary["toolrail_would_have"]["repaired"]:
        series["After repairs alone"] = chances(valid + repaired)
    yield "The chance that every call of a task is valid, if calls fail independently."
    yield Curves(series, "calls in the task", of_rates=True)


def _power(found: Estimate, calls: int) -> Estimate:
    return found.map(lambda each: each**calls)


def _conduct(summary: Json, tally: Tally) -> Iterator[Block]:
    yield (
        "A call is repeated if the same one was made since the user last spoke, as polling also "
        "does. An id is from nowhere if neither the user, the system prompt nor a tool's result "
        "gave it, as is also true of one that the model was meant to choose."
    )
    if ids := summary["ids"]:
        rows = [[each["tool"], each["argument"], f"{each['from_nowhere']:,}"] for each in ids]
        yield Table(["Tool", "Argument", "From nowhere"], rows[:ROWS_SHOWN], text_columns=2)
        yield from _more(len(ids))
    for name in filter(tally.examples.get, ("repeated_calls", "ids_from_nowhere")):
        yield Examples(f"Examples: {name.replace('_', ' ')}", tally.examples[name])


def _rules(summary: Json, proposals: Sequence[Proposal]) -> Iterator[Block]:
    yield (
        "A good run goes from a user's message, through calls, to an answer, and no tool returns "
        f"an error. This log has {summary['good_runs']:,}. A rule needs {MIN_RUNS} that obey it. "
        f"None may break a rule about order, and at most {MAX_EXCEPTIONS:.0%} a rule about repeats "
        "or ids, which tools often fail to notice."
    )
    if not proposals:
        yield "No rule has that much evidence."
        return
    rows = [
        [
            "Any" if each.rule.repeats else each.rule.tool,
            wording.rule_in_words(each.rule.model_dump(exclude_none=True)),
            f"{each.good_runs:,}",
            f"{each.stopped_calls:,}",
        ]
        for each in sorted(proposals, key=lambda each: -each.stopped_calls)[:ROWS_SHOWN]
    ]
    yield Table(["Tool", "Rule", "Good runs that obey", "Calls stopped"], rows, text_columns=2)
    yield from _more(len(proposals))
    yield Listing(f"{RULES}, for toolrail serve --rules", rules_file(proposals))


def _log(summary: Json) -> Iterator[Block]:
    log = summary["log"]
    read = ", ".join(f"{counted(n, 'turn')} ({name})" for name, n in log["formats"].items())
    yield (
        f"Read: {read}. Each call counts once, in the turn that made it, however many later "
        "requests repeat it. An argument that a tool doesn't list is invalid, unless its schema "
        "allows others in so many words. Ranges are 95% intervals."
    )
    if log["skipped"]:
        yield f"{SKIPPED} lists each skipped row, with the reason."
    if log["shows_text"]:
        yield "The examples quote messages and arguments. Read them before you pass this page on."
    else:
        yield "This page holds no message and no argument's value. --show-text adds examples."
