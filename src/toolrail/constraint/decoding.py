"""Turns the bytes that a matcher accepted, and the marks it passed, into events."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from toolrail._native import Matcher
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event, Reasoning
from toolrail.constraint.marks import Mark, Mode

_PYTHON_PIECE = re.compile(r"\\(?:x..|u....|U........|[^xuU])|[^\\]+", re.DOTALL)
_WHOLE_ONLY = (Mode.NAME, Mode.KEY, Mode.UNTYPED)


class _Edges(NamedTuple):
    """Strips a stream at both ends, by holding whitespace back until more text follows it."""

    begun: bool = False
    held: str = ""

    def add(self, text: str) -> tuple[str, _Edges]:
        text = self.held + text if self.begun else text.lstrip()
        shown = text.rstrip()
        if self.begun and not self.held and len(shown) == len(text):
            return shown, self
        return shown, _Edges(self.begun or bool(shown), text[len(shown) :])


_UNBEGUN = _Edges()


@dataclass(slots=True)
class EventDecoder:
    """Every field is immutable, so a shallow copy is a fork."""

    marks: tuple[Mark, ...]
    mode: Mode = Mode.MARKUP
    typed: Callable[[str, str, str], str] | None = None
    """Gives the JSON for a tool's name, a key and that key's untyped text."""
    in_call: bool = False
    position: int = 0
    """How many bytes have been decoded."""
    _waiting: bytes = b""
    _name: str = ""
    _key: str = ""
    _reasoning: _Edges = _UNBEGUN
    _content: _Edges = _UNBEGUN

    def read(self, matcher: Matcher, accepted: bytes) -> list[Event]:
        """The events that every reading of the output now agrees on."""
        self._waiting += accepted
        passed, agreed = matcher._take_marks()
        if not passed:  # As for most tokens.
            return self._decode_to(agreed, is_whole=False)
        return [event for span in self._spans(passed, agreed) for event in span]

    def spans(self, matcher: Matcher, accepted: bytes) -> Iterator[list[Event]]:
        """The same, a mark at a time; meanwhile `mode` and `position` describe that span."""
        self._waiting += accepted
        return self._spans(*matcher._take_marks())

    def _spans(self, passed: Iterable[tuple[int, int]], agreed: int) -> Iterator[list[Event]]:
        events: list[Event] = []
        for position, index in passed:
            yield events + self._decode_to(position, is_whole=True)
            events = self._enter(self.marks[index])
        yield events + self._decode_to(agreed, is_whole=False)

    def restart(self, text: str, mode: Mode) -> list[Event]:
        """Report `text` as written in `mode`, and expect a new matcher."""
        self.mode, self.in_call, self.position, self._waiting = mode, False, 0, b""
        return self._events_for(text)

    def _enter(self, mark: Mark) -> list[Event]:
        self.mode = mark.mode
        if mark.mode in (Mode.SECTION, Mode.CALL):
            self.in_call = mark.mode == Mode.CALL
        elif mark.mode == Mode.CALL_END:
            self.in_call = False
            return [CallEnd()]
        return [Arguments(mark.json)] if mark.json else []

    def _decode_to(self, end: int, *, is_whole: bool) -> list[Event]:
        if not is_whole and (end == self.position or self.mode in _WHOLE_ONLY):
            return []
        text, length = codecs.utf_8_decode(self._waiting[: end - self.position], "strict", is_whole)
        if self.mode == Mode.PYTHON_STRING:
            text, length = _python_to_json(text)
        self._waiting = self._waiting[length:]
        self.position += length
        return self._events_for(text)

    def _events_for(self, text: str) -> list[Event]:
        match self.mode:
            case Mode.REASONING:
                text, self._reasoning = self._reasoning.add(text)
                return [Reasoning(text)] if text else []
            case Mode.CONTENT:
                text, self._content = self._content.add(text)
                return [Content(text)] if text else []
            case Mode.ANSWER:
                return [Content(text)] if text else []
            case Mode.NAME:
                self._name = text
                return [CallStart(text)]
            case Mode.KEY:
                self._key = text
                text = _inside_json_string(text)
            case Mode.RAW_STRING:
                text = _inside_json_string(text)
            case Mode.UNTYPED if self.typed:
                text = self.typed(self._name, self._key, text)
            case Mode.JSON | Mode.PYTHON_STRING:
                pass
            case _:
                return []
        return [Arguments(text)] if text else []


def _inside_json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _python_to_json(text: str) -> tuple[str, int]:
    """The inside of a string, up to any unfinished escape, and the bytes that it took."""
    pieces, end = [], 0
    while found := _PYTHON_PIECE.match(text, end):
        piece, end = found[0], found.end()
        if piece == "\\'":
            piece = "'"
        elif piece.startswith(("\\x", "\\U")):
            piece = _inside_json_string(chr(int(piece[2:], 16)))
        elif not piece.startswith("\\"):
            piece = _inside_json_string(piece)
        pieces.append(piece)
    return "".join(pieces), len(text[:end].encode())
