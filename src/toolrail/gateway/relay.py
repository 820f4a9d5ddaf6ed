"""Passing text on as it arrives, though the attempt that it belongs to may yet be discarded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolrail.chat.conversation import Assistant
from toolrail.chat.errors import RequestError
from toolrail.chat.turn import Arguments, CallEnd, CallOpened, Content, Reasoning, TurnEvent
from toolrail.generation.delivery import StopStrings


class Echo:
    """Text that the client has. A later attempt adds to it only after repeating all of it."""

    def __init__(self) -> None:
        self.shown = ""
        self._repeated: int | None = 0  # None once the attempt has said something else.

    def restart(self) -> None:
        self._repeated = 0

    def feed(self, text: str) -> str:
        if self._repeated is None:
            return ""
        known = self.shown[self._repeated : self._repeated + len(text)]
        if not text.startswith(known):
            self._repeated = None
            return ""
        self._repeated += len(text)
        self.shown += text[len(known) :]
        return text[len(known) :]

    def rest_of(self, whole: str) -> str | None:
        """What `whole` adds to the text shown, or None if it doesn't start with it."""
        return whole[len(self.shown) :] if whole.startswith(self.shown) else None


class Relay:
    def __init__(self, *, reasoning: bool, text: bool, hold_at: Sequence[str]) -> None:
        """Whether reasoning and text go out at once, and the strings from which text is held."""
        self._passes_reasoning = reasoning
        self._passes_text = text
        self._hold_at = hold_at
        self._reasoning = Echo()
        self._text = Echo()
        self._guard = StopStrings(hold_at)
        self._text_is_torn = False

    def feed(self, reasoning: str, text: str) -> Iterator[TurnEvent]:
        if self._passes_reasoning and (new := self._reasoning.feed(reasoning)):
            yield Reasoning(new)
        is_open = self._passes_text and not self._guard.found
        if is_open and (new := self._text.feed(self._guard.feed(text))):
            self._text_is_torn = True
            yield Content(new)

    def discard_attempt(self, whole_text: str | None) -> None:
        """`whole_text` is the attempt's text, unless it broke off."""
        if whole_text is not None and self._text.rest_of(whole_text) is not None:
            self._text_is_torn = False
        self._reasoning.restart()
        self._text.restart()
        self._guard = StopStrings(self._hold_at)

    def settle(self, accepted: Assistant) -> tuple[list[TurnEvent], Assistant]:
        """The events still due for the accepted attempt, and the turn as the client then has it."""
        reasoning = self._reasoning.rest_of(accepted.reasoning) or ""
        if (text := self._text.rest_of(accepted.text)) is None:
            text = "" if accepted.calls else self._fresh_answer(accepted.text)
        events: list[TurnEvent] = [Reasoning(reasoning)] if reasoning else []
        events += [Content(text)] if text else []
        for call in accepted.calls:
            opening = CallOpened(call.id, call.name, call.custom)
            events += [opening, Arguments(call.arguments), CallEnd()]
        whole = Assistant(
            self._text.shown + text, self._reasoning.shown + reasoning, accepted.calls
        )
        return events, whole

    def _fresh_answer(self, text: str) -> str:
        if self._text_is_torn:
            message = "The upstream's stream broke in the middle of text that was already sent."
            raise RequestError(message, code="upstream_failed", status=502)
        return text and f"\n\n{text}"
