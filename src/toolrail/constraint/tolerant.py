"""Reads a turn that was written freely: the same syntax, with names and values left open.

Where the markup stops making sense, it is reported as text, and reading starts again just after.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from toolrail import _native
from toolrail._native import Matcher, ShapeGraph
from toolrail.constraint.caching import load
from toolrail.constraint.calls import Call, calls_in
from toolrail.constraint.decoding import EventDecoder
from toolrail.constraint.events import Content, Event
from toolrail.constraint.marks import Mode
from toolrail.constraint.syntax.calls import ANY_NAME, has_unmarked_calls
from toolrail.constraint.syntax.markup import regex
from toolrail.constraint.syntax.turns import Start, TurnKind, turn_syntax
from toolrail.constraint.syntax.values import spelling_of
from toolrail.constraint.untyped import ValueTypes
from toolrail.formats import Format
from toolrail.formats.arguments import PLACEHOLDER
from toolrail.schema import Tool, build_shape
from toolrail.schema.shapes import Shape, Strings

_ANY_NUMBER_OF_CALLS = 2**32 - 1
_MAX_RESTARTS = 256  # Each may read to the end of the text, so this keeps the time linear.


def read_freely(data: bytes, tools: Sequence[Tool], kind: TurnKind) -> list[Event]:
    return _Reader(tools, dataclasses.replace(kind, lenient=True)).read(data)


@functools.lru_cache(maxsize=64)
def open_graphs(format: Format) -> tuple[ShapeGraph, ShapeGraph]:
    """Any tool's name, and any arguments."""
    schema = {"type": ["object", "string"] if format.args == "json" else "object"}
    arguments = build_shape(schema, spelling=spelling_of(format)).shape
    return load(Shape(strings=(Strings(dfa=regex(ANY_NAME)),))), load(arguments)


def _closers(format: Format) -> bytes:
    """All the markup from the last argument to the end of the turn."""
    call = PLACEHOLDER.split(format.call[0])[-1]
    if format.args == "python":
        call = call.removeprefix(")")  # Without it, the last value itself may be cut.
    closing = format.endings[0][0] if format.endings else ""
    return (call + format.section[2][0] + closing).encode()


class _Reader:
    def __init__(self, tools: Sequence[Tool], kind: TurnKind) -> None:
        self._kind = kind
        self._tools = {tool.name: tool for tool in tools}
        self._decoder = EventDecoder((), typed=ValueTypes(tools))
        self._events: list[Event] = []
        self._reasoned_last = False
        self._has_content = False

    def read(self, data: bytes) -> list[Event]:
        start = self._kind.start
        for restarts_left in reversed(range(_MAX_RESTARTS)):
            rest = data[self._read_from(start, data) :].decode()
            reasons = self._still_reasons(rest)
            start = Start.IN_REASONING if reasons else Start.IN_CONTENT
            skip = len(rest) - len(rest.lstrip()) + 1 if restarts_left else len(rest)
            self._keep(
                self._decoder.restart(rest[:skip], Mode.REASONING if reasons else Mode.CONTENT)
            )
            if not (data := rest[skip:].encode()):
                break
        return self._events

    def _keep(self, events: list[Event]) -> None:
        self._events += events
        self._has_content |= any(isinstance(event, Content) for event in events)

    def _still_reasons(self, rest: str) -> bool:
        reasoning = self._kind.format.reasoning
        if not self._reasoned_last or not reasoning:
            return False
        return self._decoder.mode == Mode.REASONING or reasoning[1].strip() in rest

    def _read_from(self, start: Start, data: bytes) -> int:
        """Keeps the events up to the first thing that can't be read, and says where that is."""
        matcher = self._matcher(start)
        taken = matcher._feed(data)
        finished, supplied = self._finish(matcher) if taken == len(data) else (None, b"")
        settled, unsettled = 0, []
        for span in self._decoder.spans(finished or matcher, data[:taken] + supplied):
            unsettled += span
            mode, position = self._decoder.mode, self._decoder.position
            if mode == Mode.CALL_END:
                if not self._believes(next(calls_in(unsettled)), was_cut=position > len(data)):
                    return settled
            elif mode in (Mode.REASONING, Mode.CONTENT):
                self._reasoned_last = mode == Mode.REASONING
            else:
                continue
            self._keep(unsettled)
            settled, unsettled = position, []
        return len(data) if finished else settled

    def _matcher(self, start: Start) -> Matcher:
        syntax = turn_syntax(dataclasses.replace(self._kind, start=start))
        self._decoder.marks = syntax.marks
        others = open_graphs(self._kind.format)
        offered = dict.fromkeys(self._tools, others[1])
        program = _native.link(
            syntax.native, None, [], [], offered, others, _ANY_NUMBER_OF_CALLS, None
        )
        return program.matcher(None, True)

    def _finish(self, matcher: Matcher) -> tuple[Matcher | None, bytes]:
        """Ends the turn, supplying as little of its closing markup as that takes."""
        closers = _closers(self._kind.format)
        for start in reversed(range(len(closers) + 1)):
            fork, missing = matcher.fork(), closers[start:]
            if fork._feed(missing) == len(missing) and fork._finish():
                return fork, missing
        return None, b""

    def _believes(self, call: Call | None, *, was_cut: bool) -> bool:
        """An unmarked call amid text must name a tool, and a cut one must look whole."""
        if call is None:
            return False
        tool = self._tools.get(call.name)
        if was_cut:
            required = tool.parameters.get("required") if tool else None
            keys = required if isinstance(required, list) else ()
            return bool(tool or call.arguments) and all(str(key) in call.arguments for key in keys)
        return tool is not None or not (has_unmarked_calls(self._kind.format) and self._has_content)
