"""The mode without masks: the model writes what it likes, and `parse` reads it."""

from __future__ import annotations

from collections.abc import Sequence

from toolrail.chat.conversation import as_function
from toolrail.constraint import TurnReader, compile_turn, parse
from toolrail.constraint.events import Arguments, CallEnd, CallStart, Content, Event, Reasoning
from toolrail.formats import Format
from toolrail.generation.modes.mode import Mode, TurnSetting
from toolrail.schema import Tool
from toolrail.schema.notes import Note
from toolrail.vocabulary import Vocabulary


def free_mode(setting: TurnSetting) -> Mode:
    request, source, vocabulary = setting.request, setting.source, setting.vocabulary
    plain = compile_turn([], vocabulary, source.format, choice="none", prompt=source.prompt)
    end_tokens, tools = frozenset(plain.end_tokens), [as_function(t) for t in setting.tools]
    notes, choice = setting.cut_notes(), request.tool_choice
    if choice.mode == "required" or choice.names or not request.parallel:
        how = "this server's tool strict level leaves the turn unconstrained"
        notes += (Note(None, "", "tool_choice", how, "unenforced"),)

    def new_reader() -> FreeReader:
        format, prompt = source.format, source.prompt
        return FreeReader(TurnReader(plain), tools, format, vocabulary, prompt, end_tokens)

    return Mode(new_reader, setting.max_tokens, end_tokens, notes)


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

    def allows(self, token: int) -> bool:
        return True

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
        turn = parse(
            self._text.decode(errors="replace"),
            self._tools,
            self._format,
            self._prompt,
            recover=False,
        )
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
