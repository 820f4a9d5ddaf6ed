"""Passing events on as they arrive, though the attempt that they belong to may yet be discarded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolrail.chat.conversation import Assistant
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import (
    Arguments,
    CallEnd,
    CallOpened,
    Content,
    Finished,
    Logprob,
    Reasoning,
    Refusal,
    Restarted,
    Started,
    TurnEvent,
)


class Echo:
    """Text that the client has. A later attempt adds to it only after repeating all of it."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._earlier = ""
        self._repeated: int | None = 0  # None once the attempt has said something else.

    @property
    def shown(self) -> str:
        return "".join(self._pieces)

    def restart(self) -> None:
        self._earlier, self._repeated = self.shown, 0

    def feed(self, text: str) -> str:
        if self._repeated is None:
            return ""
        known = self._earlier[self._repeated : self._repeated + len(text)]
        if not text.startswith(known):
            self._repeated = None
            return ""
        self._repeated += len(text)
        self._pieces.append(text[len(known) :])
        return self._pieces[-1]

    def rest_of(self, whole: str) -> str | None:
        """What `whole` adds to the text shown, or None if it doesn't start with it."""
        shown = self.shown
        return whole[len(shown) :] if whole.startswith(shown) else None


class _SentCall:
    def __init__(self, id: str) -> None:
        self.id, self.arguments, self.ended = id, Echo(), False


class Relay:
    """The one place that joins attempts, since what a client was sent can't be recalled."""

    def __init__(self, request: TurnRequest) -> None:
        """What doesn't go out at once waits for `settle`."""
        options, self._passes_reasoning = request.options, request.streamed
        is_final = request.answer is None or options.conflict_policy == "force"
        self._passes_text = request.streamed and is_final
        self._streams_eagerly = request.streams_eagerly
        self._passes_calls = True  # Until one is held, for those after it keep their order.
        self._started = self._text_is_torn = self._token_was_shown = False
        self._reasoning, self._text = Echo(), Echo()
        self._calls: list[_SentCall] = []
        self._calls_seen = 0
        self._logprobs: list[Logprob] = []
        self._logprobs_seen: list[Logprob] = []

    def feed(self, event: TurnEvent) -> Sequence[TurnEvent]:
        """What the client gets for an attempt's event, which is not its last."""
        if isinstance(event, Logprob):  # It follows its token's events, and would give them away.
            self._logprobs_seen.append(event)
            was_shown, self._token_was_shown = self._token_was_shown, False
            return self._new_logprobs(self._logprobs_seen) if was_shown else []
        passed = self._passed(event)
        self._token_was_shown = passed is not None and not isinstance(passed, Started)
        return [passed] if passed else []

    def _passed(self, event: TurnEvent) -> TurnEvent | None:
        match event:
            case Started() if not self._started:
                self._started = True
                return event
            case Restarted():
                self.discard()
            case Reasoning(text) if self._passes_reasoning:
                return Reasoning(new) if (new := self._reasoning.feed(text)) else None
            case Content(text) if self._passes_text and (new := self._text.feed(text)):
                self._text_is_torn = True
                return Content(new)
            case CallOpened(name=name) if not self._streams_eagerly(name):
                self._passes_calls = False
            case CallOpened() | Arguments() | CallEnd() if self._passes_calls:
                return self._call_event(event)
        return None

    def _call_event(self, event: CallOpened | Arguments | CallEnd) -> TurnEvent | None:
        """Calls that go out at once are under masks, so a later attempt starts with the same."""
        if isinstance(event, CallOpened):
            self._calls_seen += 1
            if self._calls_seen <= len(self._calls):
                return None
            self._calls.append(_SentCall(event.id))
            return event
        call = self._calls[self._calls_seen - 1]
        if isinstance(event, Arguments):
            return Arguments(new) if (new := call.arguments.feed(event.text)) else None
        was_open, call.ended = not call.ended, True
        return event if was_open else None

    def _new_logprobs(self, logprobs: Sequence[Logprob]) -> Sequence[Logprob]:
        new = logprobs[len(self._logprobs) :]
        self._logprobs += new
        return new

    def discard(self, whole_text: str | None = None) -> None:
        """Expect another attempt. `whole_text` is the last one's text, unless it broke off."""
        if whole_text is not None and self._text.rest_of(whole_text) is not None:
            self._text_is_torn = False
        self._calls_seen, self._logprobs_seen, self._passes_calls = 0, [], True
        for echo in (self._reasoning, self._text, *(call.arguments for call in self._calls)):
            echo.restart()

    def settle(self, accepted: Finished) -> Iterator[TurnEvent]:
        """The events still due for the accepted turn, and last the turn as the client has it."""
        message = accepted.message
        self.discard()
        if reasoning := self._reasoning.rest_of(message.reasoning) or "":
            yield Reasoning(reasoning)
        if (text := self._text.rest_of(message.text)) is None:
            text = "" if message.calls else self._fresh_text(message.text)
        if text:
            yield Refusal(text) if accepted.reason == "refusal" else Content(text)
        for call in message.calls:
            opening = CallOpened(call.id, call.name, call.custom)
            events = (opening, Arguments(call.arguments), CallEnd())
            yield from filter(None, (self._call_event(event) for event in events))
        yield from self._new_logprobs(accepted.logprobs)
        ids = {call.id: sent.id for call, sent in zip(message.calls, self._calls, strict=False)}
        calls = tuple(replace(call, id=ids[call.id]) for call in message.calls)
        whole = Assistant(self._text.shown + text, self._reasoning.shown + reasoning, calls)
        report = accepted.report.with_call_ids(ids)
        yield replace(accepted, message=whole, report=report, logprobs=tuple(self._logprobs))

    def _fresh_text(self, text: str) -> str:
        if self._text_is_torn:
            message = "The upstream's stream broke in the middle of text that was already sent."
            raise RequestError(message, code="upstream_failed", status=502)
        return text and f"\n\n{text}"
