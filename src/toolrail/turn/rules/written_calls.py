"""The calls that a program's text shows, in any language."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

UNKNOWN: Any = object()
"""In place of a value that only running the program would show."""
TOOL_MODULES = ("tools", "functions", "default_api")
"""Code tools offer the other tools by their bare names, or under one of these."""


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


def tool_name(parts: list[str], own_names: set[str]) -> str | None:
    """None if the program calls something that it defined itself."""
    if len(parts) > 1 and parts[0] in TOOL_MODULES:
        return ".".join(parts[1:])
    return None if not parts or parts[0] in own_names else ".".join(parts)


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
