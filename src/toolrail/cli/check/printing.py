"""The findings of `check`, for a terminal."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from toolrail.logs.rows import TORN
from toolrail.logs.skips import Skips
from toolrail.schema.enforcement import Enforcement

if TYPE_CHECKING:
    from toolrail.cli.check.findings import Findings
    from toolrail.cli.check.rule_trial import RuleTrial

_STYLES = {"exact": "green", "narrowed": "yellow", "unenforceable": "red", "broken": "bold red"}
_MEANINGS = {
    "narrowed": "only valid values can be written, but not all of them",
    "unenforceable": "compile_* refuse it; the server validates each call and regenerates",
    "broken": "it can't be called",
}
_PLACES_SHOWN = 3
_STOPS_SHOWN = 20


def say(message: str) -> None:
    typer.echo(f"toolrail: {_printable(message)}", err=True)


def say_skipped(skips: Skips) -> None:
    for reason, count in skips.counts.items():
        say(f"{'torn lines' if reason == TORN else reason}, skipped: {count}")


def print_findings(found: Findings, *, are_estimates: bool) -> None:
    # In a log, a pointer that is folded over two lines can't be searched for.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    console.print(_table(found), "")
    counts: Counter[str] = Counter(each.status for each in found.tools)
    for status, style in _STYLES.items():
        if count := counts[status]:
            meaning = f": {_MEANINGS[status]}" if status in _MEANINGS else ""
            console.print(Text.assemble((f"{count} {status}", style), meaning))
    lines = []
    if total := sum(filter(None, found.costs)):
        lines.append("In tools, an object that names keys takes no others unless it says so.")
        lines.append(f"They add {'about ' if are_estimates else ''}{total:,} tokens to a prompt.")
    lines += [f"Easily confused: {' and '.join(two)}: {why}." for two, why in found.lookalikes]
    lines += ["", *_about_rules(found.trial)] if found.trial else []
    for line in lines:
        typer.echo(_printable(line))


def _table(found: Findings) -> Table:
    table = Table(box=box.HORIZONTALS, show_lines=True, show_edge=False)
    table.add_column("Tool", overflow="fold")
    table.add_column("Status", no_wrap=True)
    table.add_column("Tokens", justify="right", no_wrap=True)
    table.add_column("How", overflow="fold")
    for each, cost in zip(found.tools, found.costs, strict=True):
        name, status = _printable(each.tool or "(schema)"), Text(each.status, _STYLES[each.status])
        table.add_row(Text(name), status, f"{cost:,}" if cost else "", _explanation(each))
    return table


def _explanation(enforcement: Enforcement) -> Text:
    lines = (
        [Text(f"masks: {', '.join(enforcement.enforced)}", "dim")] if enforcement.enforced else []
    )
    places: dict[tuple[str, str, str], list[str]] = {}
    for note in enforcement.notes:
        places.setdefault((note.kind, note.keyword, note.how), []).append(f"#{note.pointer}")
    for (kind, keyword, how), pointers in places.items():
        where = ", ".join(pointers[:_PLACES_SHOWN])
        if len(pointers) > _PLACES_SHOWN:
            where += f" and {len(pointers) - _PLACES_SHOWN} more"
        detail = _printable(f" {keyword or 'schema'} at {where}: {how}")
        lines.append(Text.assemble((f"{kind}:", "bold"), detail))
    return Text("\n").join(lines)


def _about_rules(trial: RuleTrial) -> Iterator[str]:
    for misfit in trial.misfits:
        yield f"In rule {misfit.rule}, {misfit.why}."
    if not trial.misfits:
        yield "Every tool and argument that the rules name is there."
    for number, rule in enumerate(trial.rules, 1):
        if stops := [stop for stop in trial.stops if stop.rule == number]:
            yield f"Rule {number} ({rule}) would have stopped {len(stops):,}:"
            yield from (f"  {it.row}: {it.tool}: {it.why}" for it in stops[:_STOPS_SHOWN])
            if stops[_STOPS_SHOWN:]:
                yield f"  and {len(stops) - _STOPS_SHOWN:,} more, which --json lists"
    if trial.calls is not None:
        yield f"{trial.stopped:,} of {trial.calls:,} calls would have been stopped."


def _printable(text: str) -> str:
    """Tools come from other people, and their names must not drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
