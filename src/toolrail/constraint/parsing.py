"""Reads a whole turn from its text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from toolrail import _native
from toolrail.constraint.calls import Call, calls_in
from toolrail.constraint.compiling import tool_graphs
from toolrail.constraint.constraint import MAX_CALLS
from toolrail.constraint.decoding import EventDecoder
from toolrail.constraint.events import Content, Event, Reasoning
from toolrail.constraint.syntax.calls import has_unmarked_calls
from toolrail.constraint.syntax.turns import Start, TurnKind, start_after, turn_syntax
from toolrail.constraint.tolerant import read_freely
from toolrail.formats import Format, Tagged, get_format
from toolrail.schema import Tool, read_tools
from toolrail.schema.notes import Note


@dataclass(frozen=True, slots=True)
class Turn:
    reasoning: str | None
    content: str | None
    calls: list[Call]
    notes: tuple[Note, ...] = field(default=(), repr=False, compare=False)
    """One for each call that was recovered from broken markup."""


def parse(
    text: str,
    tools: Iterable[object] | None,
    format: str | Format = "hermes",
    prompt: str = "",
    *,
    recover: bool = True,
) -> Turn:
    """Split a model's output into reasoning, content and calls. Calls are read, not validated.

    It never fails on a text: markup that can't be read stays in `content`. With `recover`, a
    broken call counts if it has one reading and names an offered tool.
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}")
    format, offered = get_format(format), read_tools(tools or ())
    kind = TurnKind(format, _start_of(text, prompt, format))
    data = _without_end_token(text, format).encode(errors="replace")
    events = _read(data, offered, kind)
    reasoning = "".join(event.text for event in events if isinstance(event, Reasoning))
    content = "".join(event.text for event in events if isinstance(event, Content))
    turn = Turn(reasoning or None, content or None, list(filter(None, calls_in(events))))
    if not (recover and offered):
        return turn
    from toolrail.constraint.recovery import Recovery, recovery_note

    if content:
        return _with_calls_in_content(turn, events, offered)
    closer = format.reasoning[1].strip() if format.reasoning else "\0"
    # A closer is still part of the reasoning if nothing after it could be read.
    thought, is_closed, last = reasoning.rpartition(closer)
    is_outside = is_closed or closer not in text
    if is_outside and not turn.calls and (found := Recovery(offered).ending(last)):
        notes = tuple(map(recovery_note, found.calls))
        return Turn((thought + found.text).strip() or None, None, found.calls, notes)
    return turn


def _with_calls_in_content(turn: Turn, events: list[Event], tools: Sequence[Tool]) -> Turn:
    from toolrail.constraint.recovery import Recovery, is_stray_markup, recovery_note

    recovery = Recovery(tools)
    content, calls, notes = "", list[Call](), list[Note]()
    for is_content, group in groupby(events, lambda event: isinstance(event, Content)):
        run = list(group)
        calls += filter(None, calls_in(run))
        if is_content:
            text = "".join(event.text for event in run if isinstance(event, Content))
            found = recovery.read(text, is_whole_answer=text == turn.content)
            content += "" if turn.calls and is_stray_markup(text) else found.text
            calls += found.calls
            notes += map(recovery_note, found.calls)
    return Turn(turn.reasoning, content.strip() or None, calls, tuple(notes))


def _without_end_token(text: str, format: Format) -> str:
    for _, token in format.endings:
        if text.rstrip().endswith(token):
            return text.rstrip().removesuffix(token)
    return text


def _start_of(text: str, prompt: str, format: Format) -> Start:
    """Some templates write an empty reasoning block as its closer alone."""
    if format.reasoning and not format.content and text.lstrip().startswith(format.reasoning[1]):
        return Start.IN_REASONING
    return start_after(prompt, format)


def _read(data: bytes, tools: Sequence[Tool], kind: TurnKind) -> list[Event]:
    """Schemas decide where only they tell 5 from "5", a call from text, or a value from markup."""
    encoding = kind.format.args
    is_untyped = isinstance(encoding, Tagged) and encoding.types == "schema"
    if tools and (is_untyped or has_unmarked_calls(kind.format)):
        exact = _read_by_schema(data, tools, kind)
        return read_freely(data, tools, kind)[0] if exact is None else exact
    events, has_doubts = read_freely(data, tools, kind)
    exact = _read_by_schema(data, tools, kind) if has_doubts else None
    # Where text may follow calls, masks take a rehearsed call for real, and the closer for text.
    said = "".join(event.text for event in exact or () if isinstance(event, Content))
    is_rehearsed = kind.format.reasoning and kind.format.reasoning[1].strip() in said
    return events if exact is None or is_rehearsed else exact


def _read_by_schema(data: bytes, tools: Sequence[Tool], kind: TurnKind) -> list[Event] | None:
    """A turn as its constraint would read it. None if that would not allow it."""
    used = [dataclasses.replace(tool, strict=False) for tool in tools if tool.name.encode() in data]
    graphs, _ = tool_graphs(used, kind.format, "any", relax=True, needs_one=False)
    syntax = turn_syntax(kind if graphs else dataclasses.replace(kind, choice="none"))
    program = _native.link(syntax.native, None, [], [], graphs, None, MAX_CALLS, None)
    matcher = program.matcher(None, True)
    if matcher._feed(data) < len(data) or not matcher._finish():
        return None
    return EventDecoder(syntax.marks).read(matcher, data)
