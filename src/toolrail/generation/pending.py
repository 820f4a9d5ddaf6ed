"""A turn in progress: its tokens, and how many of them are past taking back."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from toolrail.chat.turn import Pressure
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event
from toolrail.generation.plan import Plan
from toolrail.generation.pressure import PressureMeter
from toolrail.runtimes.interface import Step


@dataclass(frozen=True, slots=True)
class Piece:
    step: Step
    events: list[Event]
    is_reasoning: bool
    pressure: Pressure | None = None
    """Of the call that it ends."""


@dataclass(frozen=True, slots=True)
class Unchecked:
    """A whole call's arguments, or with no tool a whole answer, that masks don't vouch for."""

    tool: str | None
    text: str


class PendingTurn:
    """Holds back calls to the tools in `held`, and under None the answer, until they pass."""

    def __init__(self, plan: Plan, held: Collection[str | None]) -> None:
        self._plan = plan
        self._held = held
        self._released = 0
        self._restart()

    def _restart(self) -> None:
        self.reader = self._plan.new_reader()
        self.pieces: list[Piece] = []
        self.reasoning_tokens = 0
        self._meter = PressureMeter()
        self.held_from: int | None = None
        self._owner: str | None = None
        self._held_text: list[str] | None = None

    @property
    def tokens(self) -> list[int]:
        return [piece.step.token for piece in self.pieces]

    @property
    def room(self) -> int:
        return self._plan.max_tokens - len(self.pieces)

    @property
    def ended(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].step.token in self._plan.end_tokens

    def add(self, step: Step) -> list[Unchecked]:
        """Take a token. What it completes must be checked before the next `release`."""
        was_reasoning, was_in_call = self.reader.in_reasoning, self.reader.in_call
        events = self.reader.feed(step.token)
        pressure = self._meter.add(step.removed if was_in_call else None, events)
        self.pieces.append(Piece(step, events, was_reasoning or self.reader.in_reasoning, pressure))
        self.reasoning_tokens += self.pieces[-1].is_reasoning
        unchecked = [found for event in events if (found := self._track(event))]
        if self.ended and self._held_text is not None:
            unchecked.append(self._complete())
        return unchecked

    def _track(self, event: Event) -> Unchecked | None:
        match event:
            case CallStart(name) if name in self._held or self._plan.pressure_limit:
                self._hold(name)
            case Content() if None in self._held and self._held_text is None:
                self._hold(None)
            case CallEnd() if self._held_text is not None:
                return self._complete()
        if isinstance(event, Arguments | Content) and self._held_text is not None:
            self._held_text.append(event.text)
        return None

    def _hold(self, owner: str | None) -> None:
        self._owner, self._held_text = owner, []
        if self.held_from is None:
            self.held_from = len(self.pieces) - 1

    def _complete(self) -> Unchecked:
        text, self._held_text = "".join(self._held_text or ()), None
        return Unchecked(self._owner, text)

    def release(self) -> list[Piece]:
        """The pieces that have become final. Silent ones wait, as a retry may start among them."""
        if self._held_text is None:
            self.held_from = None
        end = len(self.pieces) if self.held_from is None else self.held_from
        while end > self._released and not self.pieces[end - 1].events:
            end -= 1
        return self._release_to(end)

    def release_rest(self) -> tuple[list[Piece], list[Event]]:
        """All that is left, and what the reader still held; but never an unchecked call."""
        if self._held_text is not None and self._owner is not None:
            return self._release_to(self.held_from or 0), []
        return self._release_to(len(self.pieces)), [] if self.ended else self.reader.finish()

    def _release_to(self, end: int) -> list[Piece]:
        start, self._released = self._released, max(end, self._released)
        return self.pieces[start:end]

    @property
    def released(self) -> int:
        return self._released

    def rewrite(self, keep: int, steps: Iterable[Step] = ()) -> None:
        """Keep the first `keep` pieces, and go on with `steps`, which are taken as valid."""
        kept = [piece.step for piece in self.pieces[:keep]]
        self._restart()
        for step in (*kept, *steps):
            self.add(step)
            if self._held_text is None:
                self.held_from = None
