"""Conflicts: where the model meant something that the schema forbids, and what came of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from toolrail.chat.errors import RequestError

Outcome = Literal["repaired", "corrected", "declined", "forced"]


@dataclass(frozen=True, slots=True)
class Conflict:
    tool: str | None
    """As the model named it. None stands for a constrained answer."""
    pointer: str
    wanted: Any
    rule: str
    outcome: Outcome


class ConflictError(RequestError):
    """A call or an answer was due, and a rule stood in the way."""

    def __init__(
        self, message: str, conflicts: Sequence[Conflict], code: str = "schema_conflict"
    ) -> None:
        super().__init__(message, code=code, status=422)
        self.conflicts = tuple(conflicts)
