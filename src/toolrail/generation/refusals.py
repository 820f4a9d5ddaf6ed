"""Telling a slip of form from what may be meaning, when a constraint refuses the model's token."""

from __future__ import annotations

from dataclasses import replace

from toolrail.chat.conversation import Assistant
from toolrail.constraint import JsonAnswer, TurnReader
from toolrail.constraint.events import Arguments, CallStart, Content
from toolrail.constraint.untyped import ValueTypes
from toolrail.generation.modes.masked import MaskedReader
from toolrail.generation.modes.mode import Mode, TurnSetting
from toolrail.generation.pending import PendingTurn
from toolrail.runtimes.interface import Recipe
from toolrail.schema import Tool

OPEN_TOKENS = 1024
"""Past a refusal no `maxItems` stops a model, so after this many it is stopped if it repeats."""
REPEAT_WINDOW, PHRASE_TOKENS = 256, 8
OPEN_TEXT_TOKENS = 128
"""The most for an answer that is not JSON, where a model that is let go may start an essay."""
SPARE_TOKENS = 128
"""Past `max_tokens`, to learn what a call that was cut would have said."""

_SCALAR_TYPES = ("string", "number", "integer", "boolean", "null")


def runs_away(pending: PendingTurn, refused_at: int) -> bool:
    written = len(pending.pieces) - refused_at
    if written < OPEN_TOKENS or written % PHRASE_TOKENS**2:
        return False
    tokens = [piece.step.token for piece in pending.pieces[-REPEAT_WINDOW:]]
    phrases = {tuple(tokens[at : at + PHRASE_TOKENS]) for at in range(len(tokens))}
    return 4 * len(phrases) < len(tokens)


def _quotes_its_arguments(opened: PendingTurn, reader: TurnReader, wanted: int) -> bool:
    """Arguments inside a string are a slip of form, and a model often botches their escapes."""
    if not (reader.in_call and reader.allows(wanted)):
        return False
    events = [event for piece in opened.pieces for event in piece.events]
    if events and type(events[-1]) is not CallStart:
        return False
    texts = [event.text for event in reader.fork().feed(wanted) if type(event) is Arguments]
    return "".join(texts).lstrip().startswith('"')


class Refusals:
    def __init__(self, setting: TurnSetting) -> None:
        self._setting = setting
        self._open: PendingTurn | None = None
        # A client's own choice of tool is obeyed, and is no conflict.
        self._any_name = setting.request.tool_choice.names is None

    def opened(self, pending: PendingTurn, wanted: int) -> PendingTurn | None:
        """The turn so far under the open constraint, or None for a slip outside any value."""
        opened = self._open = self._open or PendingTurn(self._open_mode())
        for step in pending.steps[len(opened.pieces) :]:
            opened.add(step)
        answer, reader = self._setting.request.answer, opened.reader
        assert isinstance(reader, TurnReader)
        said = (event for piece in pending.pieces for event in piece.events)
        is_inside = reader.in_call or (answer and any(type(event) is Content for event in said))
        if not is_inside and (not reader.allows(wanted) or self._is_preamble(reader, wanted)):
            if self._any_name and self._is_made_to_call(pending):
                self._any_name, self._open = False, None
            return None
        if _quotes_its_arguments(opened, reader, wanted):
            return None
        is_text = answer and not isinstance(answer, JsonAnswer) and not reader.in_call
        room = OPEN_TEXT_TOKENS if is_text else pending.room + SPARE_TOKENS
        opened.mode = replace(opened.mode, max_tokens=len(opened.pieces) + room)
        return opened

    def _is_made_to_call(self, pending: PendingTurn) -> bool:
        """A model that would rather talk means no tool, unless it recalls a withdrawn one."""
        request = self._setting.request
        said = (event for piece in pending.pieces for event in piece.events)
        if request.tool_choice.mode != "required" or any(type(e) is CallStart for e in said):
            return False
        turns = (each for each in request.conversation.messages if isinstance(each, Assistant))
        called = {call.name for turn in turns for call in turn.calls}
        return not pending.reader.in_reasoning and called <= {t.name for t in self._setting.tools}

    def _is_preamble(self, reader: TurnReader, wanted: int) -> bool:
        """Prose where an object or a list is due, or one of those around a scalar that is."""
        answer = self._setting.request.answer
        if not isinstance(answer, JsonAnswer) or not isinstance(schema := answer.schema, dict):
            return False
        is_scalar = "enum" in schema or "const" in schema or schema.get("type") in _SCALAR_TYPES
        texts = [event.text for event in reader.fork().feed(wanted) if type(event) is Content]
        return bool(texts) and texts[0].startswith(("{", "[")) == is_scalar

    def _open_mode(self) -> Mode:
        tools = self._setting.tools
        source = self._setting.source.opened(tools, any_name=self._any_name)
        constraint = source.compile(self._setting.vocabulary)
        types = ValueTypes([tool for tool in tools if isinstance(tool, Tool)])
        return Mode(
            lambda: MaskedReader(constraint, typed=types),
            self._setting.max_tokens,
            frozenset(constraint.end_tokens),
            recipe=Recipe(source),
        )
