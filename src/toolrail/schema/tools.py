"""Reads tool definitions, in the form of any API, as one kind of `Tool`."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolrail.errors import SchemaError
from toolrail.schema.notes import Note
from toolrail.schema.strings import is_unicode

SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    strict: bool = False
    read_only: bool = False


def read_tools(tools: Iterable[object]) -> list[Tool]:
    """Accepts OpenAI, Anthropic and MCP definitions, Pydantic models and typed functions.

    The parameters are not looked into, so one broken schema never fails the other tools.
    """
    if isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable):
        raise SchemaError(f"expected a list of tools, not {reprlib.repr(tools)}")
    found: dict[str, Tool] = {}
    for index, entry in enumerate(tools):
        tool = _read_tool(entry, index)
        if tool.name in found:
            raise SchemaError("two tools have this name", tool=tool.name)
        found[tool.name] = tool
    return list(found.values())


def tool_definition(tool: object) -> dict[str, Any]:
    """The OpenAI tool that a function, a Pydantic model or another API's definition stands for."""
    (read,) = read_tools([tool])
    given = {"description": read.description, "strict": read.strict}
    function = {"name": read.name, **{key: value for key, value in given.items() if value}}
    return {"type": "function", "function": {**function, "parameters": read.parameters}}


def check_strict(tool: Tool, notes: Iterable[Note]) -> None:
    """A strict tool asks for its whole schema, so a reference to nothing breaks it anywhere."""
    for note in notes if tool.strict else ():
        if (note.keyword, note.kind) == ("$ref", "narrowed"):
            raise SchemaError(note.how, tool=tool.name, pointer=note.pointer, keyword="$ref")


def _read_tool(entry: Any, index: int) -> Tool:
    if isinstance(entry, Tool):
        return entry
    if isinstance(entry, dict | Mapping):
        return _read_definition(entry, index)
    if callable(entry):
        from toolrail.schema.signatures import describe

        return Tool(*describe(entry))
    if hasattr(entry, "model_dump"):  # A definition as an SDK's object, such as MCP's.
        return _read_definition(entry.model_dump(by_alias=True, exclude_none=True), index)
    raise SchemaError(f"tools[{index}] is not a tool: {reprlib.repr(entry)}")


def _read_definition(entry: Mapping[str, Any], index: int) -> Tool:
    definition = entry.get("function", entry)
    if not isinstance(definition, dict | Mapping):
        raise SchemaError(f"tools[{index}].function must be an object")
    given = [definition[key] for key in SCHEMA_FIELDS if definition.get(key) is not None]
    kind = entry.get("type")
    # Anthropic calls an ordinary tool "custom"; OpenAI's custom tools take free text instead.
    if kind not in (None, "function") and not (kind == "custom" and given):
        raise SchemaError(f"tools[{index}] has type {reprlib.repr(kind)}, not 'function'")
    name = definition.get("name")
    if not isinstance(name, str) or not name or not is_unicode(name):
        raise SchemaError(f"tools[{index}] needs a name, as a string that isn't empty")
    description, strict = definition.get("description"), definition.get("strict")
    if strict is None:
        strict = entry.get("strict")
    if not isinstance(description, str | None):
        raise SchemaError("its description must be a string", tool=name)
    if not isinstance(strict, bool | None):
        raise SchemaError("'strict' must be true or false", tool=name)
    parameters = given[0] if given else {"type": "object", "properties": {}}
    if parameters is True or parameters == []:
        parameters = {}
    if not isinstance(parameters, dict | Mapping):
        reason = f"its parameters must be a schema object, not {reprlib.repr(parameters)}"
        raise SchemaError(reason, tool=name)
    hints = definition.get("annotations") or entry.get("annotations")
    read_only = isinstance(hints, Mapping) and hints.get("readOnlyHint") is True
    return Tool(name, description, dict(parameters), bool(strict), read_only)
