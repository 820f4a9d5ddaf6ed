"""Finds the calls in a text, and tells them from examples, mentions and quotations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail import exact_json
from toolrail.constraint.calls import Call, read_call
from toolrail.constraint.recovery import markup
from toolrail.constraint.recovery.envelopes import Members, opened
from toolrail.constraint.recovery.tags import TagReader
from toolrail.constraint.recovery.values import ValueReader
from toolrail.constraint.untyped import ValueTypes
from toolrail.schema import Tool
from toolrail.schema.notes import Note

_MAX_STARTS = 64  # Each may read to the end of the text, so this keeps the time linear.
_MAX_MARKUP_PIECES = 32
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


@dataclass(slots=True)
class Recovered:
    text: str = ""
    """Without the calls."""
    calls: list[Call] = field(default_factory=list)
    broken_at: int | None = None
    """Where in `text` a call begins that has no one reading, or names no offered tool."""


def recovery_note(call: Call) -> Note:
    how = "the call was written as text, with broken or missing markup, and was recovered"
    return Note(call.name, "", "markup", how, "interpreted")


class Recovery:
    def __init__(self, tools: Sequence[Tool], quotable: str = "") -> None:
        """Markup that occurs in `quotable` may be a quotation, and so is left as text."""
        self._names = {tool.name for tool in tools}
        self._types = ValueTypes(tools)
        self._quotable = quotable

    def read(self, text: str, *, is_whole_answer: bool = True) -> Recovered:
        found, taken, at = Recovered(), 0, 0
        reasoning = markup.REASONING_END.search(text)
        for _ in range(_MAX_STARTS):
            if not (start := markup.START.search(text, at)):
                break
            begin, at = start.start(), start.start() + 1
            before = found.text + text[taken:begin]
            if markup.is_in_code(before):
                continue
            calls, end = self._calls(text, begin)
            if reasoning and reasoning.start() >= end:
                at = reasoning.end()
            elif self._is_quotation(text[begin : max(end, start.end())]):
                at = max(end, at)
            elif calls and _is_meant(text, begin, end, is_first=is_whole_answer and not begin):
                found.text, taken, at = before, end, end
                found.calls += calls
            elif markup.BROKEN_CALL.match(text, begin):
                found.broken_at = len(before)
                break  # Its end is unknown, and its values may quote calls.
        found.text += text[taken:]
        return found

    def ending(self, reasoning: str) -> Recovered | None:
        """The calls that end reasoning which never closed, as if the model forgot to close it."""
        found = self.read(reasoning, is_whole_answer=False)
        is_at_end = reasoning.startswith(found.text.rstrip()) and found.broken_at is None
        return found if found.calls and is_at_end else None

    def _is_quotation(self, span: str) -> bool:
        sign = markup.OPENER.search(span) or markup.CLOSER.search(span)
        return (sign[0] if sign else span.strip()) in self._quotable

    def _calls(self, text: str, begin: int) -> tuple[list[Call], int]:
        """Those that follow one another from `begin`, and where their markup ends."""
        calls, end = list[Call](), begin
        while found := self._next_calls(text, begin, end):
            members, at = found
            sources = [(name, exact_json.dumps(each, ensure_ascii=False)) for name, each in members]
            read = [read_call(*source) for source in sources]
            if None in read:
                break
            calls += filter(None, read)
            end = after.end() if (after := markup.AFTER_CALL.match(text, at)) else at
        return calls, end

    def _next_calls(
        self, text: str, begin: int, start: int
    ) -> tuple[list[tuple[str, Members]], int] | None:
        opener = markup.OPENER.search(text, begin, start + 1000)
        for at in _steps(markup.BEFORE_NAME, text, start):
            is_marked = opener is not None and opener.start() < at
            with suppress(*_UNREADABLE):
                if text.startswith("{", at):
                    reader = ValueReader(text, at)
                    return self._opened(reader.value(), is_marked=is_marked), reader.at
            if text.startswith("{", at) and not is_marked:
                break
            readings = []
            for name in [name for name in self._names if text.startswith(name, at)]:
                with suppress(*_UNREADABLE):
                    is_gemmas = text.endswith("call:", 0, at)
                    readings.append((name, *self._arguments(name, text, at + len(name), is_gemmas)))
            if len(readings) == 1:
                ((name, arguments, end),) = readings
                return [(name, arguments)], end
        return None

    def _opened(self, value: object, *, is_marked: bool) -> list[tuple[str, Members]]:
        calls = opened(value, lambda name: self._types.keys(self._own(name)), is_marked=is_marked)
        return [(self._own(name), arguments) for name, arguments in calls]

    def _own(self, name: str) -> str:
        if name not in self._names and (name := markup.bare_name(name)) not in self._names:
            raise ValueError("not an offered tool")
        return name

    def _arguments(self, name: str, text: str, start: int, is_gemmas: bool) -> tuple[Members, int]:
        tags = TagReader(self._types.keys(name))
        for at in _steps(markup.AFTER_NAME, text, start):
            if text.startswith(("{", "("), at):
                reader = ValueReader(text, at, bare_strings=is_gemmas)
                members = reader.members()
                if members.get("name") == name and "name" not in self._types.keys(name):
                    ((_, members),) = self._opened(members, is_marked=True)
                return members, reader.at
            if tags.opener.match(text[at:]):
                texts, length = tags.read(text[at:])
                return {
                    key: raw if is_string else exact_json.loads(self._types(name, key, raw))
                    for key, raw, is_string in texts
                }, at + length
            if markup.CLOSER.match(text, at):
                return {}, at
        raise ValueError("no arguments")


def _steps(piece: regex.Pattern[str], text: str, at: int) -> Iterator[int]:
    """`at`, and the position after each further piece of markup."""
    yield at
    following = islice(iter(piece.scanner(text, at).match, None), _MAX_MARKUP_PIECES)
    yield from (found.end() for found in following)


def _is_meant(text: str, begin: int, end: int, *, is_first: bool) -> bool:
    """Without markup, calls must be the whole answer. Text may follow only those that closed."""
    span, rest = text[begin:end].strip(), text[end:]
    if markup.LATE_ARGUMENT.match(rest):
        return False
    last_tag = span[span.rfind("<") :]
    is_closed = span.endswith(">") and markup.CLOSER.search(span[-100:]) is not None
    if not markup.OPENER.match(span) and not (is_closed and markup.CALL_TAG.match(last_tag)):
        return is_first and not rest.strip()
    is_apart = text[begin - 1 : begin] in ("", "\n") or rest.startswith(("\n", "<"))
    return not rest.strip() or (is_closed and is_apart and bool(markup.CALL_TAG.search(span)))
