"""From a pending turn's final pieces to events, and to the message that they add up to."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from toolrail.chat.conversation import INPUT_KEY, Assistant, CustomTool, ToolCall, new_call_id
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import CallOpened, FinishReason, Logprob, Pressure, TurnEvent
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event, Reasoning
from toolrail.generation.pending import PendingTurn, Piece
from toolrail.generation.plan import Plan
from toolrail.generation.stops import StopStrings
from toolrail.vocabulary import Vocabulary


class Delivery:
    def __init__(self, request: TurnRequest, plan: Plan, vocabulary: Vocabulary) -> None:
        offered = request.conversation.offered_tools()
        self._custom = {name for name, tool in offered.items() if isinstance(tool, CustomTool)}
        self._is_prose = request.answer is None
        self._plan = plan
        self._spellings = vocabulary.token_bytes
        self._stops = StopStrings(request.stop if self._is_prose else ())
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []
        self._open_call = ToolCall("", "", "")
        self._arguments: list[str] = []
        self._input: InputText | None = None
        self._call_was_forced = False
        self._logprobs: list[Logprob] = []
        self._logprobs_before_call = 0
        self.budget_forced = False
        self.budget_forced_calls: list[str] = []
        self.pressure: dict[str, Pressure] = {}
        self._taken = 0
        self.starts: dict[str | None, int] = {None: 0}
        """The piece that starts each call, by its id, and under None the text."""

    @classmethod
    def of(
        cls, request: TurnRequest, plan: Plan, vocabulary: Vocabulary, pending: PendingTurn
    ) -> Delivery:
        """With all of a turn taken."""
        delivery = cls(request, plan, vocabulary)
        deque(chain(*map(delivery.take, pending.pieces), delivery.finish(pending)), maxlen=0)
        return delivery

    @property
    def logprobs(self) -> tuple[Logprob, ...]:
        """Without a cut call's, which would spell it out."""
        return tuple(self._logprobs[: self._logprobs_before_call if self.cut_call else None])

    @property
    def cut_call(self) -> ToolCall | None:
        is_open = self._open_call.id and (
            not self._calls or self._calls[-1].id != self._open_call.id
        )
        return replace(self._open_call, arguments="".join(self._arguments)) if is_open else None

    @property
    def stop_string(self) -> str | None:
        return self._stops.found

    @property
    def message(self) -> Assistant:
        return Assistant("".join(self._text), "".join(self._reasoning), tuple(self._calls))

    def reason(self, ended: bool) -> FinishReason:
        if not (ended or self.stop_string):
            return "length"
        if self._calls:
            return "tool_calls"
        # Prose that the budget ended is cut short all the same.
        return (
            "length" if self.budget_forced and self._is_prose and not self.stop_string else "stop"
        )

    def take(self, piece: Piece) -> Iterator[TurnEvent]:
        if self.stop_string:
            return
        step = piece.step
        self.budget_forced |= step.budget_forced
        kinds = set(map(type, piece.events))
        if piece.is_reasoning or Content in kinds:
            self._call_was_forced = False
        else:  # Before a call's name is known, the budget may have chosen that too.
            self._call_was_forced |= step.budget_forced
        closed = len(self._calls)
        yield from self._deliver(piece.events)
        self._taken += 1
        if piece.pressure and len(self._calls) > closed:
            self.pressure[self._calls[closed].id] = piece.pressure
        wanted = self._plan.sampling.top_logprobs is not None
        if wanted and step.logprob is not None and step.token not in self._plan.mode.end_tokens:
            top = tuple((self._spellings[token], value) for token, value in step.top_logprobs)
            self._logprobs.append(Logprob(self._spellings[step.token], step.logprob, top))
            yield self._logprobs[-1]
        if wanted and kinds & {Reasoning, Content, CallEnd}:
            self._logprobs_before_call = len(self._logprobs)

    def finish(self, pending: PendingTurn) -> Iterator[TurnEvent]:
        yield from self._deliver([] if pending.ended else pending.reader.finish())
        yield from self._say(self._stops.flush())

    def _deliver(self, events: Iterable[Event]) -> Iterator[TurnEvent]:
        for event in events:
            if self.stop_string:
                return
            match event:
                case Reasoning(text):
                    self._reasoning.append(text)
                    yield event
                case Content(text):
                    yield from self._say(self._stops.feed(text))
                case CallStart(name):
                    yield from self._say(self._stops.flush())
                    yield self._open(name)
                case Arguments(text):
                    yield from self._argue(self._input.feed(text) if self._input else text)
                case CallEnd():
                    yield from self._argue(self._input.rest() if self._input else "")
                    self._close()
                    yield event

    def _say(self, text: str) -> Iterator[TurnEvent]:
        if text:
            self.starts[None] = self.starts[None] if self._text else self._taken
            self._text.append(text)
            yield Content(text)

    def _open(self, name: str) -> CallOpened:
        call = self._open_call = ToolCall(new_call_id(), name, "", name in self._custom)
        self._arguments, self.starts[call.id] = [], self._taken
        self._input = InputText() if call.custom else None
        return CallOpened(call.id, name, call.custom)

    def _argue(self, text: str) -> Iterator[TurnEvent]:
        if text:
            self._arguments.append(text)
            yield Arguments(text)

    def _close(self) -> None:
        self._calls.append(replace(self._open_call, arguments="".join(self._arguments)))
        if self._call_was_forced:
            self.budget_forced_calls.append(self._open_call.id)
        self._call_was_forced = False


class InputText:
    """Takes a custom tool's input out of the arguments `{"input": "..."}`, as they arrive."""

    OPENING = re.compile(rf'\s*\{{\s*"{INPUT_KEY}"\s*:\s*"')
    CHARACTERS = re.compile(
        r'(?:[^"\\]|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*', re.DOTALL
    )

    def __init__(self) -> None:
        self._pending = ""
        self._opened = False

    def feed(self, text: str) -> str:
        self._pending += text
        if not self._opened and (opening := self.OPENING.match(self._pending)):
            self._opened, self._pending = True, self._pending[opening.end() :]
        if not (self._opened and (whole := self.CHARACTERS.match(self._pending))):
            return ""
        self._pending = self._pending[whole.end() :]
        return str(json.loads(f'"{whole[0]}"', strict=False))

    def rest(self) -> str:
        """The input of arguments that were written some other way, or failing that, themselves."""
        if self._opened:
            return ""
        try:
            return str(json.loads(self._pending)[INPUT_KEY])
        except (ValueError, KeyError, TypeError):
            return self._pending
