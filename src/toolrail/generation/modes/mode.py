"""What a mode is given, and what it supplies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from toolrail.chat.conversation import AnyTool
from toolrail.chat.request import TurnRequest
from toolrail.constraint.events import Event
from toolrail.generation.sources import TurnSource
from toolrail.runtimes.interface import Recipe, TokenMatcher
from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.schema.notes import Note
from toolrail.vocabulary import Vocabulary


class Reader(Protocol):
    """Turns tokens into events."""

    @property
    def in_reasoning(self) -> bool: ...

    @property
    def in_call(self) -> bool: ...

    def allows(self, token: int) -> bool: ...

    def feed(self, token: int) -> list[Event]: ...

    def finish(self) -> list[Event]:
        """What was held back, when the turn is cut."""
        ...

    def reasoning_closer(self) -> list[int] | None: ...

    def job_matcher(self) -> TokenMatcher | None:
        """A matcher for a runtime to go on from here, or None to go on freely."""
        ...


@dataclass(frozen=True, slots=True)
class TurnSetting:
    request: TurnRequest
    tools: Sequence[AnyTool]
    source: TurnSource
    vocabulary: Vocabulary
    max_tokens: int
    closes: bool
    """Whether the turn is to be closed at `max_tokens`, and not cut."""

    def cut_notes(self) -> tuple[Note, ...]:
        """For a mode that can't close a turn."""
        how = "a turn under a grammar, or without masks, is cut at the limit and not closed"
        return (Note(None, "", "on_budget", how, "unenforced"),) if self.closes else ()


@dataclass(frozen=True, slots=True)
class Mode:
    new_reader: Callable[[], Reader]
    max_tokens: int
    end_tokens: frozenset[int]
    notes: tuple[Note, ...] = ()
    unchecked: frozenset[str | None] = frozenset()
    """The tools, and the answer under None, that this mode alone doesn't make valid."""
    recipe: Recipe | None = None
    automaton_position: AutomatonPosition | None = None
