"""The calls that a program's text shows, in any language."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

UNKNOWN: Any = object()
"""In place of a value that only running the program would show."""
TOOL_MODULES = ("tools", "functions", "default_api", "codemode")
"""Code tools offer the other tools by their bare names, or under one of these."""
MAX_ALIASES = 8

Binding = tuple[str, list[str]]
"""A name that a program sets, and the dotted name that it stands for. Anything else has none."""


class ProgramError(ValueError):
    """The text doesn't parse."""


class OpenDict(dict[str, Any]):
    """It may have further keys, as `{**rest, "a": 1}` does."""


@dataclass(frozen=True, slots=True)
class WrittenCall:
    name: str
    """With its dots, and without a leading tool module."""
    line: int
    positional: list[Any]
    keywords: dict[str, Any] = field(default_factory=dict)


def aliases_of(bindings: Iterable[Binding]) -> dict[str, list[str]]:
    """Scopes are not followed, so a name with two meanings has none."""
    aliases: dict[str, list[str]] = {}
    for name, parts in bindings:
        aliases[name] = parts if aliases.get(name, parts) == parts else []
    return aliases


def tool_name(parts: list[str], aliases: Mapping[str, list[str]]) -> str | None:
    """None if the program calls something that it defined itself."""
    for _ in range(MAX_ALIASES):
        if len(parts) > 1 and parts[0] in TOOL_MODULES:
            return ".".join([*dropwhile(TOOL_MODULES.__contains__, parts[:-1]), parts[-1]])
        if not parts or parts[0] not in aliases:
            return ".".join(parts) or None
        parts = aliases[parts[0]] and [*aliases[parts[0]], *parts[1:]]
    return None


def mapping(pairs: Iterable[tuple[object, Any]]) -> dict[str, Any]:
    """A key that is no string is a spread or is computed, and may replace those before it."""
    listed = list(pairs)
    last = max((at for at, (key, _) in enumerate(listed) if not isinstance(key, str)), default=-1)
    found = {
        key: value if at > last else UNKNOWN
        for at, (key, value) in enumerate(listed)
        if isinstance(key, str)
    }
    return found if last < 0 else OpenDict(found)
