"""`toolrail check`: what is enforced in a file of tools, and how."""

from __future__ import annotations

import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.errors import FileError, SchemaError

if TYPE_CHECKING:
    from rich.text import Text

    from toolrail.schema.enforcement import Enforcement

_STYLES = {"exact": "green", "narrowed": "yellow", "unenforceable": "red", "broken": "bold red"}
_MEANINGS = {
    "narrowed": "only valid values can be written, but not all of them",
    "unenforceable": "compile_* refuse it; the server validates each call and regenerates",
    "broken": "it can't be called",
}
_PLACES_SHOWN = 3


def check(
    tools_file: Annotated[
        Path,
        typer.Argument(
            metavar="TOOLS_FILE",
            help="Tools in OpenAI, Anthropic or MCP form, a log or a schema. - reads stdin.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Show what is enforced in each tool's schema, and how.

    Exits with 1 if a tool is unenforceable or broken, and with 2 if the file can't be read.
    """
    try:
        tools = _enforcement_in(tools_file)
    except (OSError, FileError, SchemaError) as fault:
        reason = fault.strerror if isinstance(fault, OSError) else fault
        typer.echo(f"toolrail: can't check {tools_file}: {reason}", err=True)
        raise typer.Exit(2) from None
    passed = all(each.status in ("exact", "narrowed") for each in tools)
    if as_json:
        typer.echo(json.dumps({"ok": passed, "tools": list(map(_record, tools))}, indent=2))
    else:
        _print_table(tools)
    raise typer.Exit(0 if passed else 1)


def _enforcement_in(path: Path) -> list[Enforcement]:
    from toolrail.logs.reader import is_log
    from toolrail.logs.rows import TORN
    from toolrail.logs.skips import Skips
    from toolrail.logs.tools import tools_in_log
    from toolrail.schema.enforcement import enforcement_in_file, enforcement_of

    if str(path) == "-" or path.is_fifo():  # It is read twice, which a pipe can't be.
        with TemporaryDirectory() as folder:
            content = path.read_bytes() if path.is_fifo() else sys.stdin.buffer.read()
            (copy := Path(folder, "input")).write_bytes(content)
            return _enforcement_in(copy)
    if not is_log(path):
        return enforcement_in_file(path.read_bytes())
    tools = tools_in_log(path, skips := Skips())
    for reason, count in skips.counts.items():
        typer.echo(
            f"toolrail: {'torn lines' if reason == TORN else reason}, skipped: {count}", err=True
        )
    return [enforcement_of(tool.parameters, tool.name) for tool in tools]


def _record(enforcement: Enforcement) -> dict[str, object]:
    notes = [
        {"kind": note.kind, "pointer": note.pointer, "keyword": note.keyword, "how": note.how}
        for note in enforcement.notes
    ]
    return {
        "name": enforcement.tool,
        "status": enforcement.status,
        "enforced": enforcement.enforced,
        "notes": notes,
    }


def _print_table(tools: list[Enforcement]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.HORIZONTALS, show_lines=True, show_edge=False)
    table.add_column("Tool", overflow="fold")
    table.add_column("Status", no_wrap=True)
    table.add_column("How", overflow="fold")
    for each in tools:
        name = Text(_printable(each.tool or "(schema)"))
        table.add_row(name, Text(each.status, _STYLES[each.status]), _explanation(each))
    # In a log, a pointer that is folded over two lines can't be searched for.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    console.print(table, "")
    counts: Counter[str] = Counter(each.status for each in tools)
    for status, style in _STYLES.items():
        if count := counts[status]:
            meaning = f": {_MEANINGS[status]}" if status in _MEANINGS else ""
            console.print(Text.assemble((f"{count} {status}", style), meaning))
    if tools[0].tool is not None:
        console.print("In tools, an object that names keys takes no others unless it says so.")


def _explanation(enforcement: Enforcement) -> Text:
    from rich.text import Text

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


def _printable(text: str) -> str:
    """Tools come from other people, and their names must not drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
