"""Text in a grammar, inside a turn.

The turn's constraint is compiled with one placeholder byte where such text goes: as the answer, or
as a custom tool's input. Where the constraint expects that byte, the grammar's masks take over, and
the constraint is told of the placeholder once the text is complete.
"""

from __future__ import annotations

import codecs
import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from toolrail.chat.conversation import INPUT_KEY, CustomTool, Grammar
from toolrail.chat.errors import RequestError
from toolrail.constraint import TurnReader
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event
from toolrail.formats import Format
from toolrail.generation.grammar import GrammarText, Mask, mask_of
from toolrail.runtimes.sampler import allows
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

PLACEHOLDER = "\x7f"


def placeholder_tool(tool: CustomTool) -> Tool:
    properties = {INPUT_KEY: {"const": PLACEHOLDER}}
    parameters = {"type": "object", "properties": properties, "required": [INPUT_KEY]}
    return Tool(name=tool.name, description=None, parameters=parameters, strict=True)


@dataclass(frozen=True, slots=True)
class GrammarSpans:
    """A request's grammars, compiled."""

    vocabulary: Vocabulary
    starts: Mapping[tuple[str | None, bytes], GrammarText]
    """By tool (None is the answer) and by the quote around the text, if any."""

    @classmethod
    def compile(
        cls, grammars: Mapping[str | None, Grammar], vocabulary: Vocabulary, format: Format
    ) -> GrammarSpans:
        quotes = (
            [b'"'] if format.args == "json" else [b'"', b"'"] if format.args == "python" else [b""]
        )
        starts = {}
        for tool, grammar in grammars.items():
            owner = "The grammar" if tool is None else f"The grammar of tool {tool!r}"
            for quote in [b""] if tool is None else quotes:
                starts[tool, quote] = GrammarText(grammar, vocabulary, quote, owner)
        _detours(vocabulary)  # Worked out here, off the event loop.
        return cls(vocabulary, starts)


class GrammarSpanReader:
    """A reader that is also its own matcher."""

    def __init__(self, turn: TurnReader, spans: GrammarSpans) -> None:
        self._turn = turn
        self._spans = spans
        self._spellings = spans.vocabulary.token_bytes
        self._placeholder, self._detours = _detours(spans.vocabulary)
        # A format may end its turn at a token that the vocabulary takes for text.
        self._end_tokens = turn._constraint.end_tokens
        self._not_ends = ~mask_of(self._end_tokens, len(spans.vocabulary))
        self._owners = {tool for tool, _ in spans.starts}
        self._tool: str | None = None
        self._last_byte = b""
        self._filled = False
        self._text: GrammarText | None = None  # While in a span.
        self._partial = b""

    @property
    def in_reasoning(self) -> bool:
        return self._turn.in_reasoning

    @property
    def in_call(self) -> bool:
        return self._turn.in_call

    @property
    def finished(self) -> bool:
        return self._turn.matcher.finished

    def reasoning_closer(self) -> list[int] | None:
        return self._turn.reasoning_closer()

    def job_matcher(self) -> GrammarSpanReader:
        return self.fork()

    def fork(self) -> GrammarSpanReader:
        fork = copy.copy(self)
        fork._turn = self._turn.fork()
        fork._text = self._text and self._text.fork()
        return fork

    def fill_mask(self, mask: Mask) -> None:
        text = self._text or self._span_here()
        # Where an answer may start, so may reasoning or a call.
        if text is None or (self._text is None and self._tool is None):
            self._turn.matcher.fill_mask(mask)
            if self._awaits_span():
                mask &= ~self._detours
        else:
            mask[:] = 0
        if text is not None:
            mask |= text.mask() & self._not_ends
            if text.is_complete:
                (after := self._turn.matcher.fork()).accept(self._placeholder)
                after.fill_mask(exits := mask.copy())
                mask |= exits

    def allows(self, token: int) -> bool:
        self.fill_mask(mask := self._turn._constraint.new_mask())
        return allows(mask, token)

    def accept(self, token: int) -> bool:
        """Leaves it to the mask to rule out text that the grammar doesn't allow."""
        try:
            self.feed(token)
        except ValueError:
            return False
        return True

    def feed(self, token: int) -> list[Event]:
        events: list[Event] = []
        if text := self._text or self._span_here():
            if token not in self._end_tokens and (added := text.take(token)) is not None:
                self._text = text
                return self._text_events(added)
            if self._text or not self._turn.matcher.fork().accept(token) or self._tool:
                self._text, self._filled = None, True
                events = self._turn_events(self._placeholder)
        self._last_byte = self._spellings[token][-1:]
        return events + self._turn_events(token)

    def finish(self) -> list[Event]:
        return []

    def _awaits_span(self) -> bool:
        return self._tool in self._owners and not (self._filled or self._turn.in_reasoning)

    def _span_here(self) -> GrammarText | None:
        if not (self._awaits_span() and self._turn.matcher.fork().accept(self._placeholder)):
            return None
        starts = self._spans.starts
        return (starts.get((self._tool, self._last_byte)) or starts[self._tool, b""]).fork()

    def _text_events(self, added: bytes) -> list[Event]:
        data = self._partial + added
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._partial = data[used:]
        if not text:
            return []
        return [
            Arguments(json.dumps(text, ensure_ascii=False)[1:-1]) if self._tool else Content(text)
        ]

    def _turn_events(self, token: int) -> list[Event]:
        """The constraint's events, with our own framing in place of the placeholder's."""
        events: list[Event] = []
        for event in self._turn.feed(token):
            if isinstance(event, CallEnd) and self._tool in self._owners:
                events.append(Arguments('"}'))
            if not self._is_stand_in(event):
                events.append(event)
            if isinstance(event, CallStart):
                self._tool, self._filled = event.name, False
                if event.name in self._owners:
                    events.append(Arguments(f'{{"{INPUT_KEY}": "'))
            elif isinstance(event, CallEnd):
                self._tool = None
        return events

    def _is_stand_in(self, event: Event) -> bool:
        if isinstance(event, Content):
            return None in self._owners
        return isinstance(event, Arguments) and self._tool in self._owners


@lru_cache(maxsize=4)
def _detours(vocabulary: Vocabulary) -> tuple[int, Mask]:
    """The placeholder's token, and the tokens by which a model could write it itself."""
    byte = PLACEHOLDER.encode()
    if byte not in vocabulary.token_bytes:
        raise RequestError("This model's vocabulary doesn't support grammars.")
    detours = [t for t, text in enumerate(vocabulary.token_bytes) if byte in text or b"\\" in text]
    return vocabulary.token_bytes.index(byte), mask_of(detours, len(vocabulary))
