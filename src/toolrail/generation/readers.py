"""Readers turn tokens into events. `TurnReader` is the usual one; this has the one for no masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from toolrail.constraint import TurnReader, parse
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event, Reasoning
from toolrail.formats import Format
from toolrail.runtimes.interface import TokenMatcher
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary


class Reader(Protocol):
    @property
    def in_reasoning(self) -> bool: ...

    @property
    def in_call(self) -> bool: ...

    def feed(self, token: int) -> list[Event]: ...

    def finish(self) -> list[Event]:
        """What was held back, when the turn is cut."""
        ...

    def reasoning_closer(self) -> list[int] | None: ...

    def job_matcher(self) -> TokenMatcher | None:
        """A matcher for a runtime to go on from here, or None to go on freely."""
        ...


class MaskedReader(TurnReader):
    def finish(self) -> list[Event]:
        return []  # What a matcher holds back is half a character, or half a marker.

    def job_matcher(self) -> TokenMatcher:
        return self.matcher.fork()


class FreeReader:
    """Reads unconstrained text: as it comes while it is plain, then by `parse` at the end."""

    def __init__(
        self,
        plain: TurnReader,
        tools: Sequence[Tool],
        format: Format,
        vocabulary: Vocabulary,
        prompt: str,
        end_tokens: frozenset[int],
    ) -> None:
        self._plain = plain
        self._is_plain = True
        self._tools = tools
        self._format = format
        self._spellings = vocabulary.token_bytes
        self._prompt = prompt
        self._end_tokens = end_tokens
        self._text = bytearray()
        self._said = {Reasoning: "", Content: ""}

    @property
    def in_reasoning(self) -> bool:
        return self._is_plain and self._plain.in_reasoning

    @property
    def in_call(self) -> bool:
        return False  # Calls show only at the end.

    def feed(self, token: int) -> list[Event]:
        if token in self._end_tokens:
            return self.finish()
        self._text += self._spellings[token]
        self._is_plain = self._is_plain and self._plain.matcher.fork().accept(token)
        events = self._plain.feed(token) if self._is_plain else []
        for event in events:
            if isinstance(event, Reasoning | Content):
                self._said[type(event)] += event.text
        return events

    def finish(self) -> list[Event]:
        turn = parse(self._text.decode(errors="replace"), self._tools, self._format, self._prompt)
        events: list[Event] = []
        for kind, text in ((Reasoning, turn.reasoning), (Content, turn.content)):
            if rest := (text or "")[len(self._said[kind]) :]:
                events.append(kind(rest))
        for call in turn.calls:
            events += [CallStart(call.name), Arguments(call.arguments_json), CallEnd()]
        return events

    def reasoning_closer(self) -> list[int] | None:
        return self._plain.reasoning_closer() if self._is_plain else None

    def job_matcher(self) -> None:
        return None
