"""A tool that runs somewhere else, and what a source of such tools gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from toolrail.files import Json
from toolrail.schema.tools import Tool

START_SECONDS = 30.0
CALL_SECONDS = 300.0


class ToolError(RuntimeError):
    """A call failed. The message is fit to show to a model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteTool(Tool):
    source: str
    """The name of its server, or the title of its API."""
    send: Callable[[Json], str] = field(repr=False, compare=False)

    def __call__(self, /, **arguments: Any) -> str:
        return self.send(arguments)


@dataclass(slots=True)
class Listing:
    tools: list[RemoteTool] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each operation that has no tool can't be called."""
    failures: list[str] = field(default_factory=list)
    """One for each server that listed no tools."""
