"""The syntax of a whole output: a turn of reasoning, text and calls, or one bare document."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from toolrail._native import Op
from toolrail.constraint.marks import Mark, Mode
from toolrail.constraint.syntax.assembly import (
    Rule,
    Run,
    Several,
    Syntax,
    Text,
    assemble,
    either,
    optional,
)
from toolrail.constraint.syntax.calls import calls_rule, triggers_of
from toolrail.constraint.syntax.markup import escaped, regex, spacing
from toolrail.constraint.syntax.values import Values
from toolrail.formats import Format
from toolrail.schema.patterns import without

Choice = Literal["auto", "required", "none"]
AnswerRule = Literal["json", "raw"]


class Start(Enum):
    """Where the prompt leaves the model."""

    FRESH = auto()
    IN_REASONING = auto()
    AFTER_REASONING = auto()
    IN_CONTENT = auto()


def start_after(prompt: str, format: Format) -> Start:
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be the rendered text, not {type(prompt).__name__}")
    tail = prompt[-1024:].rstrip()
    if format.content and tail.endswith(format.content[0].strip()):
        return Start.IN_CONTENT
    if not format.reasoning:
        return Start.AFTER_REASONING
    opener, closer = (marker.strip() for marker in format.reasoning)
    if tail.endswith(opener):
        return Start.IN_REASONING
    # Harmony's closer also ends every prompt, so where content has a block it shows nothing.
    return Start.AFTER_REASONING if tail.endswith(closer) and not format.content else Start.FRESH


@dataclass(frozen=True, slots=True)
class TurnKind:
    """All that a turn's syntax depends on. Schemas are not part of it, so it is built rarely."""

    format: Format
    start: Start
    choice: Choice = "auto"
    answer: AnswerRule | None = None
    has_tools: bool = True
    lenient: bool = False
    open_values: bool = False
    """Values are read leniently, and the markup around them is not."""


@functools.cache
def document_syntax(answer: AnswerRule, leading_space: bool) -> Syntax:
    lead = optional(" ") if leading_space else ()
    return assemble((lead, Mark(Mode.ANSWER), Run(Op.ANSWER, answer)), Values(lenient=False).rules)


@functools.lru_cache(maxsize=128)
def turn_syntax(kind: TurnKind) -> Syntax:
    values = Values(lenient=kind.lenient or kind.open_values, expressions=kind.open_values)
    return assemble(_Turn(kind, values.arguments(kind.format)).rule(), values.rules)


class _Turn:
    def __init__(self, kind: TurnKind, arguments: Rule) -> None:
        self._kind = kind
        self._format = format = kind.format
        self._gap = spacing(lenient=kind.lenient)
        self._triggers = triggers_of(format)
        self._closings = [closing.strip() for closing, _ in format.endings if closing.strip()]
        may_be_empty = format.empty_section and kind.choice == "auto" and not kind.answer
        self._calls = calls_rule(format, arguments, may_be_empty=may_be_empty, lenient=kind.lenient)

    def rule(self) -> Rule:
        start, reasoning = self._kind.start, self._format.reasoning
        if reasoning and start == Start.IN_REASONING:
            turn = self._reasoning(reasoning[1].strip())
        elif reasoning and start == Start.FRESH:
            opener, closer = (marker.strip() for marker in reasoning)
            turn = either((self._gap, opener, self._reasoning(closer)), self._body(opener))
        else:
            turn = self._body()
        closings = dict.fromkeys(closing for closing, _ in self._format.endings)
        return turn, either(*closings or [""])

    def _reasoning(self, closer: str) -> Rule:
        """From inside the reasoning to the end of the turn."""
        kind = self._kind
        markers = () if self._format.content else self._triggers.markers
        thought = _text(Mode.REASONING, closer, *markers)
        ways: list[Rule] = [(closer, self._gap if kind.answer == "raw" else (), self._body())]
        if markers and kind.choice != "none":  # Some models call without closing their reasoning.
            if kind.lenient:
                ways.append((Several((self._calls, thought)), closer, self._body()))
            ways.append((self._calls, optional(self._gap, closer), self._after_calls()))
        if kind.choice != "required" and not kind.answer and not self._format.content:
            ways.append(())
        return thought, either(*ways)

    def _body(self, *not_first: str) -> Rule:
        if self._format.content:
            return self._body_in_blocks(*self._format.content)
        kind = self._kind
        opening = self._format.openings[0]
        lead = spacing(opening[: len(opening) - len(opening.lstrip("\r\n"))], lenient=kind.lenient)
        calls = self._calls, self._after_calls()
        if kind.choice == "required":
            return lead, calls
        if kind.answer:
            return (
                self._answer() if kind.choice == "none" else either((lead, calls), self._answer())
            )
        first = (*map(escaped, not_first), *(self._triggers.at_start if kind.has_tools else ()))
        text = self._content(first if kind.start != Start.IN_CONTENT else ())
        return text if kind.choice == "none" else (text, optional(calls))

    def _body_in_blocks(self, opener: str, closer: str) -> Rule:
        kind, preamble = self._kind, self._format.preamble
        if kind.start == Start.IN_CONTENT:
            opener = ""
        enders = [closer] if closer else self._closings
        text = self._answer() if kind.answer else _text(Mode.CONTENT, *enders)
        said = opener, text, closer
        if kind.choice == "none":
            return said
        if kind.choice == "required" or kind.answer:
            calls = (opener, closer, self._calls) if closer else self._calls
            return calls if kind.choice == "required" else either(calls, said)
        if closer:
            return optional(said) if kind.lenient else said, optional(self._calls)
        if not opener:
            return said
        before = (
            optional(preamble[0], _text(Mode.CONTENT, preamble[1]), preamble[1]) if preamble else ()
        )
        calls = Several(self._calls, preamble[1]) if preamble and kind.lenient else self._calls
        return before, either(calls, said)

    def _after_calls(self) -> Rule:
        kind = self._kind
        if kind.lenient:
            return Several(self._content(), self._calls)
        if self._format.text_after_calls and kind.choice == "auto" and not kind.answer:
            return self._content()
        return self._gap

    def _answer(self) -> Rule:
        if self._kind.answer == "raw":
            return Mark(Mode.ANSWER), Run(Op.ANSWER, "raw"), Mark()
        return self._gap, Mark(Mode.ANSWER), Run(Op.ANSWER, "json"), Mark(), self._gap

    def _content(self, not_first: tuple[str, ...] = ()) -> Rule:
        dfa = without(*self._triggers.markers, *self._closings)
        if not_first:
            dfa -= regex(rf"[ \t\r\n]*(?:{'|'.join(not_first)})[\s\S]*")
        return Mark(Mode.CONTENT), Text(dfa), Mark()


def _text(mode: Mode, *enders: str) -> Rule:
    return Mark(mode), Text(without(*enders)), Mark()
