"""The tools that a log's requests offer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolrail import exact_json
from toolrail.errors import SchemaError
from toolrail.logs.rows import Row, Skipped
from toolrail.logs.skips import Skips
from toolrail.schema import Tool, read_tools


def tools_in_log(path: Path, rows: Iterable[Row | Skipped], skips: Skips) -> list[Tool]:
    """A tool counts once for each schema that it has."""
    found: dict[tuple[str, str], Tool] = {}
    for row in rows:
        if isinstance(row, Skipped):
            skips.add(row)
            continue
        for tool in _functions_in(row.request):
            found[tool.name, exact_json.dumps(tool.parameters, sort_keys=True)] = tool
    if not found:
        raise skips.nothing_in([path], "a tool") if skips.counts else SchemaError("it has no tools")
    return list(found.values())


def _functions_in(part: Any) -> Iterator[Tool]:
    """What a request offers, itself or in a namespace or a message."""
    for entry in part if isinstance(part, list) else [part]:
        if not isinstance(entry, dict):
            continue
        listed = entry.get("tools") or entry.get("functions")
        for definition in listed if isinstance(listed, list) else ():
            # Hosted and free-text tools have no schema, and the server refused a malformed one.
            with suppress(SchemaError):
                yield from read_tools([definition])
        for key in ("tools", "messages", "input"):
            yield from _functions_in(entry.get(key))
