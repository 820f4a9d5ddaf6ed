"""A turn in progress: its tokens, and what each of them says."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from toolrail.chat.turn import Pressure
from toolrail.constraint.events import Event
from toolrail.generation.modes.mode import Mode
from toolrail.generation.pressure import PressureMeter
from toolrail.runtimes.interface import Step


@dataclass(slots=True)  # Not frozen, which takes several times as long to make.
class Piece:
    step: Step
    events: list[Event]
    is_reasoning: bool
    pressure: Pressure | None = None
    """Of the call that it ends."""


class PendingTurn:
    def __init__(self, mode: Mode, steps: Iterable[Step] = ()) -> None:
        self.mode = mode
        self.reader = mode.new_reader()
        self.pieces: list[Piece] = []
        self.reasoning_tokens = 0
        self._meter = PressureMeter()
        for step in steps:
            self.add(step)

    @property
    def steps(self) -> list[Step]:
        return [piece.step for piece in self.pieces]

    @property
    def tokens(self) -> list[int]:
        return [piece.step.token for piece in self.pieces]

    @property
    def room(self) -> int:
        return self.mode.max_tokens - len(self.pieces)

    @property
    def ended(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].step.token in self.mode.end_tokens

    def add(self, step: Step) -> Piece:
        was_reasoning, was_in_call = self.reader.in_reasoning, self.reader.in_call
        events = self.reader.feed(step.token)
        pressure = self._meter.add(step.removed if was_in_call else None, events)
        self.pieces.append(Piece(step, events, was_reasoning or self.reader.in_reasoning, pressure))
        self.reasoning_tokens += self.pieces[-1].is_reasoning
        return self.pieces[-1]
