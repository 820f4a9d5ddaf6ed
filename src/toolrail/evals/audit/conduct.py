"""How a call stands to the conversation before it: all that the proposed rules would ask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args

from toolrail.chat.conversation import AnyTool, Message, ToolCall, as_function
from toolrail.chat.rules import Source
from toolrail.turn.rules.arguments import are_equal, scalars_in, values_at, values_of
from toolrail.turn.rules.fit import keys_in
from toolrail.turn.rules.lookups import only_reads
from toolrail.turn.rules.past import Past
from toolrail.turn.spelling import words_of

SOURCES = get_args(Source)
MAX_REPEATS = 10
MAX_DEPTH = 4
_ID_WORDS = {"id", "ids", "uuid", "uuids", "guid", "sku"}


@dataclass(frozen=True, slots=True)
class Conduct:
    """It holds no value, so a large log has few different ones."""

    tool: str
    repeats: int
    """The identical calls before it since the user last spoke, up to `MAX_REPEATS`."""
    ids: frozenset[str]
    """The names of its arguments that are ids."""
    from_nowhere: frozenset[str]
    """Those of them whose value no message before it holds."""
    required_ids: frozenset[str]
    """In a call that changes something, the ids that it can't do without."""
    looked_up: frozenset[tuple[str, str]]
    """Such an id, and a tool that only reads and has succeeded with the same value."""


def conduct_of(
    calls: Sequence[ToolCall], history: Sequence[Message], tools: Mapping[str, AnyTool]
) -> list[Conduct | None]:
    """For the calls of one turn. None stands for a call to no offered tool."""
    past = Past(history)
    return [
        _conduct(call, calls[:position], past, tools) if call.name in tools else None
        for position, call in enumerate(calls)
    ]


def _conduct(
    call: ToolCall, beside: Sequence[ToolCall], past: Past, tools: Mapping[str, AnyTool]
) -> Conduct:
    tool, values = as_function(tools[call.name]), values_of(call)
    earlier = [*past.recent(call.name, values), *(c for c in beside if c.name == call.name)]
    repeats = sum(are_equal(values, values_of(each)) for each in earlier)
    ids = {name for name in _id_names(values) if not _is_in_schema(name, tool.parameters)}
    declared = keys_in(tool.parameters, is_deep=True) if ids else set()
    ids = {name for name in ids if declared.issuperset(name.split("."))}
    required = tool.parameters.get("required")
    needed = {name for name in ids if isinstance(required, list) and name in required}
    needed = set() if needed and only_reads(tool) else needed
    readers = [name for name in tools if needed and past.count(name)]
    readers = [name for name in readers if only_reads(as_function(tools[name]))]
    return Conduct(
        call.name,
        min(repeats, MAX_REPEATS),
        frozenset(ids),
        frozenset(name for name in ids if _is_from_nowhere(values, name, past)),
        frozenset(needed),
        frozenset(
            (name, reader)
            for name in needed
            for reader in readers
            if past.has_succeeded(reader, {name: values[name]})
        ),
    )


def _id_names(value: Any, outer: tuple[str, ...] = ()) -> Iterator[str]:
    """As rules name them: `items.sku` for the `sku` of each item."""
    for part in value if isinstance(value, list) else [value]:
        for key, item in part.items() if isinstance(part, dict) else ():
            if _names_an_id(key) and item is not None:
                yield ".".join((*outer, key))
            elif isinstance(item, dict | list) and len(outer) < MAX_DEPTH:
                yield from _id_names(item, (*outer, key))


def _is_in_schema(name: str, schema: dict[str, Any]) -> bool:
    """The model may take `calendar_id` from its options or its default, but not from an example."""
    listed = schema.get("properties")
    own = listed.get(name) if isinstance(listed, dict) else None
    return isinstance(own, dict) and any(map(own.get, ("enum", "const", "default")))


@lru_cache(maxsize=4096)
def _names_an_id(key: str) -> bool:
    return not _ID_WORDS.isdisjoint(words_of(key[-64:])[-1:])


def _is_from_nowhere(values: dict[str, Any], name: str, past: Past) -> bool:
    scalars = (each for at, given in values_at(values, name) for _, each in scalars_in(given, at))
    return any(not any(past.mentions(each, source) for source in SOURCES) for each in scalars)
