"""Says how far masks enforce each schema in a file of tools."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any, Literal

from toolrail.errors import SchemaError
from toolrail.files import json_values
from toolrail.schema.build_log import BuildLog
from toolrail.schema.building import build_shape
from toolrail.schema.keywords import READERS
from toolrail.schema.notes import Note
from toolrail.schema.reading import read_schema
from toolrail.schema.tools import SCHEMA_FIELDS, Tool, read_tools

Status = Literal["exact", "narrowed", "unenforceable", "broken"]

_ENVELOPES = ("result", "request", "body", "response_format", "json_schema")
_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")


@dataclass(frozen=True, slots=True)
class Enforcement:
    tool: str | None
    """None for a bare schema."""
    status: Status
    enforced: tuple[str, ...] = ()
    """The keywords that masks enforce just as they are written."""
    notes: tuple[Note, ...] = ()
    definition: Tool | None = None


def enforcement_in_text(text: str) -> list[Enforcement]:
    """Reads tools in any API's form, requests, or one bare schema.

    A tool counts once for each schema that it has.
    """
    lists: dict[int, list[Any]] = {}  # By line, since each line may offer the same tools.
    for line, document in json_values(text):
        if isinstance(document, ValueError):
            raise SchemaError(f"line {line} is {document}")
        lists.setdefault(line, []).extend(_entries(document))
    entries = [entry for listed in lists.values() for entry in listed]
    if len(entries) == 1 and _is_bare_schema(entries[0]):
        return [enforcement_of(entries[0], None)]
    functions = (filterfalse(_has_no_schema, listed) for listed in lists.values())
    tools = [tool for listed in functions for tool in read_tools(listed)]
    if not tools:
        raise SchemaError("there are no tools in it")
    distinct = {(t.name, json.dumps(t.parameters, sort_keys=True)): t for t in tools}
    return list(map(enforcement_of_tool, distinct.values()))


def enforcement_of_tool(tool: Tool) -> Enforcement:
    return replace(enforcement_of(tool.parameters, tool.name), definition=tool)


def enforcement_of(schema: object, tool: str | None) -> Enforcement:
    status: Status
    try:
        notes = build_shape(schema, tool=tool).notes
        status = "narrowed" if any(note.kind == "narrowed" for note in notes) else "exact"
    except SchemaError:
        try:
            notes, status = build_shape(schema, tool=tool, relax=True).notes, "unenforceable"
        except SchemaError as error:
            fault = Note(tool, error.pointer, error.keyword or "", error.reason, "uncallable")
            return Enforcement(tool, "broken", notes=(fault,))
    return Enforcement(tool, status, _enforced(schema, tool, notes), notes)


def _enforced(schema: object, tool: str | None, notes: tuple[Note, ...]) -> tuple[str, ...]:
    noted = {(note.pointer, note.keyword) for note in notes}
    doubtful = {keyword for _, keyword in noted}
    found: dict[str, None] = {}
    for node in read_schema(schema, BuildLog(tool)).nodes:
        if node.place is not None and isinstance(node.place.value, Mapping):
            for keyword in node.place.value.keys() & READERS.keys() - found.keys():
                if keyword not in doubtful or (node.place.pointer, keyword) not in noted:
                    found[keyword] = None
    return tuple(keyword for keyword in READERS if keyword in found)


def _entries(document: Any) -> list[Any]:
    """The tools in a list, a request or a response; or else the one tool or schema that it is."""
    if isinstance(document, list):
        groups = (_listed(entry) or [entry] for entry in document)
        return [entry for group in groups for entry in group]
    if not isinstance(document, dict):
        return [document]
    if (listed := _listed(document)) is not None:
        return _entries(listed)
    for key in _ENVELOPES:
        if isinstance(document.get(key), dict) and "properties" not in document:
            return _entries(document[key])
    if "schema" in document and document.keys() <= {
        "type",
        "name",
        "description",
        "strict",
        "schema",
    }:
        return [document["schema"]]
    return [document]


def _listed(document: Any) -> list[Any] | None:
    if not isinstance(document, dict) or "properties" in document:
        return None
    return next((document[key] for key in _LISTS if isinstance(document.get(key), list)), None)


def _has_no_schema(entry: Any) -> bool:
    """A vendor's tool, such as its search; a free-text one; or a request that offers none."""
    if not isinstance(entry, dict) or not entry.keys().isdisjoint(("function", *SCHEMA_FIELDS)):
        return False
    is_request = "name" not in entry and not entry.keys().isdisjoint(("messages", "input"))
    return is_request or entry.get("type") not in (None, "function")


def _is_bare_schema(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return isinstance(entry, bool)
    if entry.get("type") == "function" or not entry.keys().isdisjoint(("function", *SCHEMA_FIELDS)):
        return False
    return not entry or "$schema" in entry or not entry.keys().isdisjoint(READERS)
