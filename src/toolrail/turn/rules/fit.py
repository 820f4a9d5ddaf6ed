"""Rules that name a tool or an argument which isn't there, and so would guard nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from toolrail.chat.conversation import AnyTool, as_function
from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import Rule, matches
from toolrail.pacing import pace
from toolrail.schema.notes import Note


def misfits(rule: Rule, tools: Mapping[str, AnyTool]) -> Iterator[str]:
    for glob, names in (
        (rule.tool, [rule.argument, *(rule.same or ()), *(rule.differ or ())]),
        (rule.after, rule.same or []),
    ):
        if glob is None:
            continue
        named = [
            as_function(tool).parameters for name, tool in tools.items() if matches(name, glob)
        ]
        if not named:
            yield f"no tool is named {glob}"
        for name in filter(None, names if named else ()):
            if not any(_has_argument(schema, name) for schema in named):
                yield f"{glob} has no argument named {name}"


def notes_on_unfit(request: TurnRequest) -> Iterator[Note]:
    """Only the request's own rules: the server's are written for many sets of tools."""
    tools = request.conversation.offered_tools() | {t.name: t for t in request.program_tools}
    for number, rule in enumerate(request.options.rules, 1):
        pace()
        for said in misfits(rule, tools):
            yield Note(rule.tool, "", "rules", f"in rule {number}, {said}", "unenforced")


def _has_argument(schema: dict[str, Any], name: str) -> bool:
    """References and unions may put a key's definition anywhere in the schema."""
    own, every = keys_in(schema, is_deep=False), keys_in(schema, is_deep=True)
    outer, *inner = name.split(".")
    return name in own or (outer in own and every.issuperset(inner))


def keys_in(schema: dict[str, Any], *, is_deep: bool) -> set[str]:
    is_composed = not schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf"))
    keys: set[str] = set()
    parts: list[Any] = [schema]
    for part in parts:
        if isinstance(part, dict) and isinstance(listed := part.get("properties"), dict):
            keys.update(listed)
        if (is_deep or is_composed) and isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
    return keys
