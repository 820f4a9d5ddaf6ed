"""The audit's page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from toolrail.evals.audit.proposals import MAX_EXCEPTIONS, MIN_RUNS
from toolrail.evals.audit.tally import COUNTS, Tally
from toolrail.evals.blocks import Block, Curves, Examples, Intervals, Section, Table, percent
from toolrail.evals.statistics import Estimate, estimate_in, wilson
from toolrail.files import Json

RULES = "proposed-rules.toml"
SKIPPED = "skipped.jsonl"
ROWS_SHOWN = 30
ROWS_PLOTTED = 12
LABEL_LENGTH = 32
TASK_LENGTHS = (1, 2, 4, 8, 16, 32, 50, 100)

_TREATMENTS = {
    "repaired": "Only the spelling is wrong, so the call is delivered with the same meaning",
    "redrawn": "It isn't JSON or disobeys tool_choice, so it is written again under masks",
    "told": "The model is shown the rule, and corrects the call or answers in words",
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
        *([label, f"{summary[name]:,}"] for name, label in _NOT_JUDGED.items() if summary[name]),
        ["Rules proposed", str(len(summary["proposed_rules"]))],
        *([f"Skipped: {why}", f"{rows:,}"] for why, rows in summary["log"]["skipped"].items()),
    ]
    return Table(["", "Result (95% interval)"], rows)


def sections(summary: Json, tally: Tally) -> Iterator[Section]:
    yield Section("Summary", [headline(summary)])
    if summary["calls"]:
        yield Section("Long tasks", list(_long_tasks(summary)))
        yield Section("What Toolrail would have done", list(_treatments(summary)))
        yield Section("By model", list(_parts("Model", summary["by_model"])))
        yield Section("By tool", list(_parts("Tool", summary["by_tool"])))
    if summary["faults"]:
        yield Section("Why calls are invalid", list(_faults(summary, tally)))
    if summary["repeated_calls"] or summary["ids"]:
        yield Section("Repeated calls, and ids from nowhere", list(_conduct(summary, tally)))
    yield Section("Proposed rules", list(_rules(summary)))
    yield Section("The log", list(_log(summary)))


def _long_tasks(summary: Json) -> Iterator[Block]:
    def chances(valid: int) -> list[tuple[float, Estimate]]:
        share = wilson(valid, summary["calls"])
        return [(calls, _power(share, calls)) for calls in TASK_LENGTHS if share]

    valid = summary["calls"] - summary["invalid_calls"]
    repaired = summary["toolrail_would_have"]["repaired"]
    yield "The chance that every call of a task is valid, if calls fail independently."
    series = {"As logged": chances(valid), "After repairs alone": chances(valid + repaired)}
    yield Curves(series, "calls in the task", of_rates=True)


def _power(share: Estimate, calls: int) -> Estimate:
    return share.map(lambda each: each**calls)


def _treatments(summary: Json) -> Iterator[Block]:
    counts = summary["toolrail_would_have"]
    rows = [[name.capitalize(), how, f"{counts[name]:,}"] for name, how in _TREATMENTS.items()]
    yield Table(["", "", "Calls"], rows, text_columns=2)
    if conflicts := summary["conflicts"]:
        listed = ", ".join(f"{count:,} {outcome}" for outcome, count in conflicts.items())
        yield f"A Toolrail server had already settled conflicts in this traffic: {listed}."


def _parts(kind: str, parts: Mapping[str, Json]) -> Iterator[Block]:
    shown = list(parts.items())[:ROWS_SHOWN]
    yield "The share of calls that are invalid."
    yield Intervals(
        {
            f"{number}. {_label(name)}": estimate_in(part, "invalid_rate")
            for number, (name, part) in enumerate(shown[:ROWS_PLOTTED], 1)
        },
        fitted=True,
    )
    headers = [kind, "Calls", "Invalid", "Repeated", "Id from nowhere", "Share invalid"]
    rows = [
        [name, *(f"{part[count]:,}" for count in COUNTS), percent(part, "invalid_rate")]
        for name, part in shown
    ]
    yield Table(headers, rows)
    yield from _more(len(parts))


def _label(name: str) -> str:
    return name if len(name) <= LABEL_LENGTH else f"{name[: LABEL_LENGTH - 1]}…"


def _more(rows: int) -> Iterator[Block]:
    if rows > ROWS_SHOWN:
        yield f"summary.json has {rows - ROWS_SHOWN:,} more."


def _faults(summary: Json, tally: Tally) -> Iterator[Block]:
    yield (
        "The share of all calls that break each keyword of JSON Schema; a call can break several. "
        "An argument that a tool doesn't list counts as additionalProperties, unless its schema "
        "allows others in so many words."
    )
    keywords = summary["by_keyword"]
    shares = {f"{name} ({n:,})": wilson(n, summary["calls"]) for name, n in keywords.items()}
    yield Intervals(shares, fitted=True)
    rows = []
    for fault in summary["faults"][:ROWS_SHOWN]:
        key = fault["tool"], fault["argument"], fault["keyword"]
        rows.append([*key, tally.first_places[key], f"{fault['calls']:,}"])
    yield Table(["Tool", "Argument", "Keyword", "First seen", "Calls"], rows, text_columns=4)
    yield from _more(len(summary["faults"]))
    yield from (Examples(name, tally.examples[name]) for name in keywords if name in tally.examples)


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
        yield Examples(name.replace("_", " ").capitalize(), tally.examples[name])


def _rules(summary: Json) -> Iterator[Block]:
    yield (
        "A good run goes from a user's message, through calls, to an answer, and no tool returns "
        f"an error. This log has {summary['good_runs']:,}. A rule needs {MIN_RUNS} that obey it. "
        f"None may break a rule about order, and at most {MAX_EXCEPTIONS:.0%} a rule about repeats "
        "or ids, which tools often fail to notice."
    )
    if proposals := summary["proposed_rules"]:
        rows = [
            [
                p["rule"]["tool"],
                _in_words(p["rule"]),
                f"{p['good_runs']:,}",
                f"{p['stopped_calls']:,}",
            ]
            for p in sorted(proposals, key=lambda each: -each["stopped_calls"])[:ROWS_SHOWN]
        ]
        yield Table(["Tool", "Rule", "Good runs that obey", "Calls stopped"], rows, text_columns=2)
        yield from _more(len(proposals))
        yield f"Read them, then enforce them with: toolrail serve --rules {RULES}"


def _in_words(rule: Json) -> str:
    if "repeats" in rule:
        return f"At most {rule['repeats']} identical calls"
    if "after" in rule:
        return f"Only after {rule['after']} has succeeded with the same {rule['same'][0]}"
    return f"{rule['argument']} comes from the user, the system prompt or a result"


def _log(summary: Json) -> Iterator[Block]:
    log = summary["log"]
    yield Table(["Format", "Turns"], [[name, f"{n:,}"] for name, n in log["formats"].items()])
    yield "Each call counts once, in the turn that made it, however many later requests repeat it."
    if log["skipped"]:
        yield f"{SKIPPED} lists each skipped row, with the reason."
    if not log["shows_text"]:
        yield "This page holds no message and no argument's value. --show-text adds examples."
