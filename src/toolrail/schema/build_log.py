"""What one build has to say: its notes, its errors, and the work that it may still do."""

import time

from toolrail.errors import SchemaError
from toolrail.pacing import pace
from toolrail.schema.limits import MAX_SECONDS, MAX_STEPS
from toolrail.schema.nodes import Place
from toolrail.schema.notes import Note, NoteKind


class BuildLog:
    def __init__(self, tool: str | None, relax: bool = False) -> None:
        self.tool = tool
        self.relax = relax
        self.steps_left = MAX_STEPS
        self.dangling: SchemaError | None = None
        """The first reference to nothing, which is an error only if no call can do without it."""
        self._deadline = time.thread_time() + MAX_SECONDS
        self._notes: dict[Note, None] = {}

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(self._notes)

    def error(self, place: Place | None, keyword: str | None, reason: str) -> SchemaError:
        pointer = place.pointer if place else ""
        return SchemaError(reason, tool=self.tool, pointer=pointer, keyword=keyword)

    def interpreted(self, place: Place | None, keyword: str, how: str) -> None:
        self._note(place, keyword, how, "interpreted")

    def narrowed(self, place: Place | None, keyword: str, how: str) -> None:
        self._note(place, keyword, how, "narrowed")

    def unenforceable(self, place: Place | None, keyword: str, why: str) -> None:
        """Raise, unless the caller will validate: then go on without the keyword."""
        if not self.relax:
            raise self.error(place, keyword, f"masks can't enforce this: {why}")
        self._note(place, keyword, why, "unenforced")

    def may_narrow(self, place: Place | None, keyword: str, why: str, how: str) -> bool:
        """Whether to apply a narrowing that loses ordinary values. Validating is better."""
        if self.relax:
            self._note(place, keyword, why, "unenforced")
        else:
            self._note(place, keyword, f"{why}, so {how}", "narrowed")
        return not self.relax

    def spend(self, steps: int) -> None:
        before = self.steps_left
        self.steps_left -= steps
        if self.steps_left < 0:
            raise self.error(None, None, "the schema's combinators pass the limit on compile work")
        if before >> 10 != self.steps_left >> 10:
            self.check_time()

    def check_time(self) -> None:
        pace()
        if time.thread_time() > self._deadline:
            raise self.error(None, None, f"compiling passes the limit of {MAX_SECONDS} seconds")

    def _note(self, place: Place | None, keyword: str, how: str, kind: NoteKind) -> None:
        self.spend(1 + place.depth // 16 if place else 1)
        self._notes[Note(self.tool, place.pointer if place else "", keyword, how, kind)] = None
