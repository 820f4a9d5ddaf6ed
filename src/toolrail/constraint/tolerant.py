"""Reads a turn that was written freely: the same syntax, with names and values left open.

Where the markup stops making sense, it is reported as text, and reading starts again just after.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from toolrail import _native
from toolrail._native import Matcher, ShapeGraph
from toolrail.constraint.caching import load
from toolrail.constraint.calls import Call, calls_in
from toolrail.constraint.decoding import EventDecoder
from toolrail.constraint.events import Content, Event
from toolrail.constraint.marks import Mode
from toolrail.constraint.syntax.calls import ANY_NAME, has_unmarked_calls
from toolrail.constraint.syntax.markup import regex
from toolrail.constraint.syntax.spelling import arguments_closer, opened_keys, spelling_of
from toolrail.constraint.syntax.turns import Start, TurnKind, turn_syntax
from toolrail.constraint.untyped import ValueTypes
from toolrail.formats import Format, Quoted, Tagged
from toolrail.formats.arguments import PLACEHOLDER
from toolrail.schema import Tool, build_shape
from toolrail.schema.patterns import UnsupportedPattern
from toolrail.schema.shapes import Shape, Strings

_ANY_NUMBER_OF_CALLS = 2**32 - 1
_MAX_RESTARTS = 256  # Each may read to the end of the text, so this keeps the time linear.
_MARKUP_IN_KEY = re.compile(r"""\A(["']).*\1\Z|<\w+>""")


def read_freely(data: bytes, tools: Sequence[Tool], kind: TurnKind) -> tuple[list[Event], bool]:
    """Also whether a call that could be read was left as text, for fear of misreading it."""
    reader = _Reader(tools, dataclasses.replace(kind, lenient=True), data)
    return reader.read(data), reader.has_doubts


@functools.lru_cache(maxsize=64)
def open_graphs(
    format: Format, keys: frozenset[str] | None = None
) -> tuple[ShapeGraph, ShapeGraph]:
    """Any tool's name, and any arguments. `spelling_of` explains `keys`."""
    schema = {"type": ["object", "string"] if format.args == "json" else "object"}
    arguments = build_shape(schema, spelling=spelling_of(format, keys)).shape
    return load(Shape(strings=(Strings(dfa=regex(ANY_NAME)),))), load(arguments)


def _closers(format: Format) -> bytes:
    """The markup that may be missing, from the end of the arguments to the end of the turn."""
    call = PLACEHOLDER.split(format.call[0])[-1]
    if format.args == "python":
        call = call.removeprefix(")")  # Without it, the last value itself may be cut.
    elif isinstance(format.args, Tagged):  # Without it, further arguments may be lost.
        call = call.lstrip().removeprefix(arguments_closer(format.call[0]))
    closing = format.endings[0][0] if format.endings else ""
    return (call + format.section[2][0] + closing).encode()


def _keys(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield from part
        if isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part


class _Reader:
    def __init__(self, tools: Sequence[Tool], kind: TurnKind, data: bytes) -> None:
        self._kind = kind
        self._tools = {tool.name: tool for tool in tools}
        types = ValueTypes(tools)
        self._decoder = EventDecoder((), typed=types)
        self._graphs = self._graphs_for(data.decode(), types)
        self._events: list[Event] = []
        self._reasoned_last = False
        self._has_content = self.has_doubts = False
        self._ends_in_tags = False  # Then a call that the cut one's values spell is text too.

    def read(self, data: bytes) -> list[Event]:
        start = self._kind.start
        for restarts_left in reversed(range(_MAX_RESTARTS)):
            rest = data[self._read_from(start, data) :].decode()
            reasons = self._still_reasons(rest)
            start = Start.IN_REASONING if reasons else Start.IN_CONTENT
            goes_on = restarts_left and (reasons or not self._ends_in_tags)
            skip = len(rest) - len(rest.lstrip()) + 1 if goes_on else len(rest)
            self._keep(
                self._decoder.restart(rest[:skip], Mode.REASONING if reasons else Mode.CONTENT)
            )
            if not (data := rest[skip:].encode()):
                break
        return self._events

    def _graphs_for(self, text: str, types: ValueTypes) -> tuple[ShapeGraph, ShapeGraph]:
        """In a raw value, the opening tag of a key that no tool declares is text."""
        format = self._kind.format
        if isinstance(format.args, Tagged) and (opened := opened_keys(text, format.args)):
            declared = {key for name in self._tools if name in text for key in types.keys(name)}
            if not opened <= declared:
                with suppress(UnsupportedPattern):  # Too many keys for an automaton.
                    return open_graphs(format, frozenset(opened & declared))
        return open_graphs(format)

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
                call, was_cut = next(calls_in(unsettled)), position > len(data)
                if call is None or not self._believes(call, was_cut=was_cut):
                    return settled
                is_shown = self._is_only_shown(data[:position], data[position:])
                if is_shown or self._is_misread(call, data[settled:position]):
                    self.has_doubts = True
                    return settled
            elif mode in (Mode.REASONING, Mode.CONTENT):
                self._reasoned_last = mode == Mode.REASONING
            else:
                continue
            self._keep(unsettled)
            settled, unsettled = position, []
        in_tags = self._decoder.in_call and isinstance(self._kind.format.args, Tagged)
        self._ends_in_tags = in_tags and taken == len(data)
        return len(data) if finished else settled

    def _matcher(self, start: Start) -> Matcher:
        syntax = turn_syntax(dataclasses.replace(self._kind, start=start))
        self._decoder.marks = syntax.marks
        offered = dict.fromkeys(self._tools, self._graphs[1])
        program = _native.link(
            syntax.native, None, [], [], offered, self._graphs, _ANY_NUMBER_OF_CALLS, None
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

    def _is_only_shown(self, read: bytes, rest: bytes) -> bool:
        """Whether a call stands in reasoning that goes on to close, or in code that does."""
        if self._reasoned_last and (reasoning := self._kind.format.reasoning):
            closer = reasoning[1].strip().encode()
            if closer in rest and closer not in read:
                return True
        from toolrail.constraint.recovery import is_in_code  # It loads `regex`, which is slow.

        said = "".join(event.text for event in self._events if isinstance(event, Content))
        return (b"`" in rest or b"~~~" in rest) and is_in_code(said)

    def _is_misread(self, call: Call, source: bytes) -> bool:
        """Whether markup ended up in a name, key or value, so that it is left to be recovered."""
        from toolrail.constraint.recovery import bare_name

        encoding = self._kind.format.args
        if call.name not in self._tools:
            return bare_name(call.name) in self._tools
        if isinstance(encoding, Tagged):
            closer = PLACEHOLDER.split(encoding.arg)[-1].strip().encode()
            if source.count(closer) < len(call.arguments):
                return True
        has_raw_keys = isinstance(encoding, Tagged | Quoted)
        return has_raw_keys and any(map(_MARKUP_IN_KEY.search, _keys(call.arguments)))

    def _believes(self, call: Call, *, was_cut: bool) -> bool:
        """An unmarked call amid text must name a tool, and a cut one must look whole."""
        tool = self._tools.get(call.name)
        if was_cut:
            required = tool.parameters.get("required") if tool else None
            keys = required if isinstance(required, list) else ()
            return bool(tool or call.arguments) and all(str(key) in call.arguments for key in keys)
        return tool is not None or not (has_unmarked_calls(self._kind.format) and self._has_content)
