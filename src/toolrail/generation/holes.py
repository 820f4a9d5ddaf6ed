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
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from toolrail.chat.conversation import INPUT_KEY, CustomTool, Grammar
from toolrail.chat.errors import RequestError
from toolrail.constraint import TurnReader
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event
from toolrail.formats import Format
from toolrail.generation.grammar import start_grammar, unescaped
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher

Mask = NDArray[np.int32]

PLACEHOLDER = "\x7f"


def placeholder_tool(tool: CustomTool) -> Tool:
    properties = {INPUT_KEY: {"const": PLACEHOLDER}}
    parameters = {"type": "object", "properties": properties, "required": [INPUT_KEY]}
    return Tool(name=tool.name, description=None, parameters=parameters, strict=True)


@dataclass(frozen=True, slots=True)
class Holes:
    """A request's grammars, compiled."""

    vocabulary: Vocabulary
    starts: Mapping[tuple[str | None, bytes], LLMatcher]
    """By tool (None is the answer) and by the quote around the text, if any."""

    @classmethod
    def compile(
        cls, grammars: Mapping[str | None, Grammar], vocabulary: Vocabulary, format: Format
    ) -> Holes:
        quotes = (
            [b'"'] if format.args == "json" else [b'"', b"'"] if format.args == "python" else [b""]
        )
        starts = {}
        for tool, grammar in grammars.items():
            owner = "The grammar" if tool is None else f"The grammar of tool {tool!r}"
            for quote in [b""] if tool is None else quotes:
                starts[tool, quote] = start_grammar(grammar, vocabulary, quote, owner)
        _detours(vocabulary)  # Worked out here, off the event loop.
        return cls(vocabulary, starts)


class HoleReader:
    """A reader that is also its own matcher."""

    def __init__(self, turn: TurnReader, holes: Holes) -> None:
        self._turn = turn
        self._holes = holes
        self._spellings = holes.vocabulary._tokens
        self._placeholder, self._detours = _detours(holes.vocabulary)
        self._owners = {tool for tool, _ in holes.starts}
        self._tool: str | None = None
        self._last_byte = b""
        self._filled = False
        self._text: LLMatcher | None = None  # The grammar's matcher, while in the hole.
        self._quote = b""
        self._partial = b""

    @property
    def in_reasoning(self) -> bool:
        return self._turn.in_reasoning

    @property
    def finished(self) -> bool:
        return self._turn.matcher.finished

    def reasoning_closer(self) -> list[int] | None:
        return self._turn.reasoning_closer()

    def job_matcher(self) -> Any:
        fork = copy.copy(self)
        fork._turn = self._turn.fork()
        fork._text = self._text and self._text.deep_copy()
        return fork

    def fill_mask(self, mask: Mask) -> None:
        mask[:] = 0
        text = self._text or self._hole_here()
        if text is None or (self._text is None and self._tool is None):
            # Where an answer may start, so may reasoning or a call.
            self._turn.matcher.fill_mask(mask)
            if self._awaits_hole():
                mask[: len(self._detours)] &= ~self._detours
        if text is not None:
            mask[: len(self._detours)] |= self._text_mask(text) | self._exit_mask(text)

    def _text_mask(self, text: LLMatcher) -> Mask:
        allowed = np.frombuffer(text.compute_bitmask(), np.int32)[: len(self._detours)].copy()
        if text.is_error():
            message = f"The grammar can't be followed further: {text.get_error()[:500]}"
            raise RequestError(message, code="invalid_grammar")
        end = self._holes.vocabulary.end_tokens[0]
        allowed.view(np.uint32)[end >> 5] &= ~np.uint32(1 << (end & 31))
        return allowed

    def _exit_mask(self, text: LLMatcher) -> Mask:
        allowed = np.zeros_like(self._detours)
        if text.is_accepting():
            (after := self._turn.matcher.fork()).accept(self._placeholder)
            after.fill_mask(allowed)
        return allowed

    def accept(self, token: int) -> bool:
        self.feed(token)
        return True

    def feed(self, token: int) -> list[Event]:
        events: list[Event] = []
        if text := self._text or self._hole_here():
            if self._is_text(token, text):
                text.consume_token(token)
                self._text = text
                return self._text_events(self._spellings[token])
            if self._text or not self._turn.matcher.fork().accept(token) or self._tool:
                self._text, self._filled = None, True
                events = self._turn_events(self._placeholder)
        self._last_byte = self._spellings[token][-1:]
        return events + self._turn_events(token)

    def finish(self) -> list[Event]:
        return [event for event in self._turn.finish() if not self._is_stand_in(event)]

    def _is_text(self, token: int, text: LLMatcher) -> bool:
        return token not in self._holes.vocabulary._controls and text.validate_tokens([token]) == 1

    def _awaits_hole(self) -> bool:
        return self._tool in self._owners and not (self._filled or self._turn.in_reasoning)

    def _hole_here(self) -> LLMatcher | None:
        if not (self._awaits_hole() and self._turn.matcher.fork().accept(self._placeholder)):
            return None
        self._quote = (
            self._last_byte if (self._tool, self._last_byte) in self._holes.starts else b""
        )
        return self._holes.starts[self._tool, self._quote].deep_copy()

    def _text_events(self, spelling: bytes) -> list[Event]:
        data = self._partial + unescaped(spelling, self._quote)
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
    if byte not in vocabulary._tokens:
        raise RequestError("This model's vocabulary doesn't support grammars.")
    flags = np.zeros((len(vocabulary) + 31) // 32 * 32, np.uint8)
    flags[: len(vocabulary)] = [byte in token or b"\\" in token for token in vocabulary._tokens]
    return vocabulary._tokens.index(byte), np.packbits(flags, bitorder="little").view(np.int32)
