"""A conversation as the messages that one template can render, with nothing lost."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail import exact_json
from toolrail.chat import declarations
from toolrail.chat.conversation import (
    AnyTool,
    Conversation,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
    as_function,
)
from toolrail.chat.history import Entry, Round, arguments_of, in_rounds, paragraphs, result_text
from toolrail.chat.limits import with_limits_shown
from toolrail.chat.template import Abilities, Json, reasoning_fields
from toolrail.formats import Format

NINE_CHARACTER_ID = re.compile(r"[a-zA-Z0-9]{9}")


@dataclass(frozen=True, slots=True)
class _OldCall:
    id: str
    label: str | int
    """What the format writes for it, be that an id or an index."""
    name: str
    arguments: Json
    result: str | None


class Transcript:
    """`messages` and `tools` are the template's input. All the client's text passes `shield`."""

    def __init__(
        self,
        conversation: Conversation,
        abilities: Abilities,
        format: Format,
        shield: Callable[[Any], Any],
    ) -> None:
        self.messages: list[Json] = []
        self.tools: list[Json] = []
        self._can = abilities
        self._format = format
        self._shield = shield
        self._call_ids: set[str] = set()
        self._has_tools = False
        for entry in self._add_opening(conversation):
            self._add(entry)

    def _add_opening(self, conversation: Conversation) -> list[Entry]:
        """Gather what precedes the dialogue into one system message, and return the dialogue."""
        entries = in_rounds(conversation.messages)
        is_dialogue = (not isinstance(entry, System | ToolChange) for entry in entries)
        start = next((i for i, found in enumerate(is_dialogue) if found), len(entries))
        texts = [self._shield(e.text) for e in entries[:start] if isinstance(e, System)]
        changes = tuple(entry for entry in entries[:start] if isinstance(entry, ToolChange))
        tools = self._tools_json(
            list(Conversation(changes, conversation.tools).offered_tools().values())
        )
        if self._can.tools:
            self.tools = tools
        elif tools:
            texts.append(self._declaration(tools))
        self._has_tools = bool(tools)
        if texts:
            self._say("system" if self._can.system else "user", paragraphs(*texts))
        return entries[start:]

    def _add(self, entry: Entry) -> None:
        match entry:
            case User(text):
                self._say("user", self._shield(text))
            case System(text):
                self._instruct(self._shield(text))
            case ToolChange():
                self._change_tools(entry)
            case ToolResult():
                self._say("user", declarations.quote_result(None, self._shield(entry.text)))
            case Round():
                self._add_round(entry)

    def _say(self, role: str, text: str | None, **fields: Any) -> None:
        last_role = self.messages[-1]["role"] if self.messages else "system"
        if not self._can.repeated_roles:
            if role == "assistant" and last_role == "system":
                self.messages.append({"role": "user", "content": ""})
            elif role == last_role != "system" and "tool_calls" not in self.messages[-1]:
                text = paragraphs(self.messages.pop()["content"], text)
        self.messages.append({"role": role, "content": text, **fields})

    def _instruct(self, text: str) -> None:
        if text:
            self._say("system" if self._can.late_system else "user", text)

    def _change_tools(self, change: ToolChange) -> None:
        if change.removed:
            self._instruct(declarations.withdraw_tools(self._shield(change.removed)))
        if not (tools := self._tools_json(change.added)):
            return
        if self._can.added_tools:
            self._say("system", "", tools=tools)
        else:
            self._instruct(self._declaration(tools))
        self._has_tools = True

    def _declaration(self, tools: Sequence[Json]) -> str:
        label = self._label("call00000", 0, 0)
        return declarations.declare_tools(tools, self._format, label, more=self._has_tools)

    def _tools_json(self, tools: Sequence[AnyTool]) -> list[Json]:
        described = []
        for tool in map(as_function, tools):
            function = declarations.function_json(tool)
            if self._can.tools and self._can.shows_keyword:
                function = with_limits_shown(function, self._can.shows_keyword)
            described.append({"type": "function", "function": self._shield(function)})
        return described

    def _add_round(self, entry: Round) -> None:
        text, reasoning = self._shield(entry.turn.text), self._shield(entry.turn.reasoning)
        calls = [
            self._old_call(call, position, entry.results.get(position))
            for position, call in enumerate(entry.turn.calls)
        ]
        if not calls:
            if text:
                self._say("assistant", text, **(reasoning_fields(reasoning) if reasoning else {}))
            return
        together = self._can.parallel_calls if self._can.arguments else self._format_has_parallel()
        for group in [calls] if together else [[call] for call in calls]:
            if self._can.arguments:
                self._add_calls(text, reasoning, group)
            else:
                self._add_calls_as_text(text, group)
            text = reasoning = ""

    def _add_calls(self, text: str, reasoning: str, calls: Sequence[_OldCall]) -> None:
        if text and not self._can.text_with_calls:
            text = ""  # The template would drop the calls to keep it.
        elif text and reasoning and not self._can.reasoning_with_text_and_calls:
            text, reasoning = "", paragraphs(reasoning, text)
        fields = reasoning_fields(reasoning) if reasoning else {}
        made = [self._call_json(call) for call in calls]
        self._say("assistant", text or self._can.no_text, tool_calls=made, **fields)
        self.messages += [
            {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": call.result}
            for call in calls
            if call.result is not None
        ]

    def _call_json(self, call: _OldCall) -> Json:
        as_text = self._can.arguments == "text"
        arguments = (
            exact_json.dumps(call.arguments, ensure_ascii=False) if as_text else call.arguments
        )
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _add_calls_as_text(self, text: str, calls: Sequence[_OldCall]) -> None:
        markup = self._format.render_calls([(c.name, c.arguments, c.label) for c in calls])
        self._say("assistant", f"{text}\n{markup}" if text else markup)
        results = [
            declarations.quote_result(c.name, c.result) for c in calls if c.result is not None
        ]
        if results:
            self._say("user", paragraphs(*results))

    def _format_has_parallel(self) -> bool:
        return self._format.section[1] is not None

    def _old_call(self, call: ToolCall, position: int, result: ToolResult | None) -> _OldCall:
        index = len(self._call_ids)
        id = self._unused_id(call, index)
        self._call_ids.add(id)
        return _OldCall(
            id=self._shield(id),
            label=self._label(self._shield(id), index, position),
            name=self._shield(call.name),
            arguments=self._shield(arguments_of(call)),
            result=None if result is None else self._shield(result_text(result)),
        )

    def _unused_id(self, call: ToolCall, index: int) -> str:
        """Models imitate the ids that they see, so each family must see its own kind."""
        if self._counts_calls():
            return f"functions.{call.name}:{index}"
        is_strict = "mistral" in self._format.name or "$id" in self._format.call[0]
        fits = NINE_CHARACTER_ID.fullmatch(call.id) if is_strict else call.id
        id = call.id if fits else f"call{index:05}"
        while id in self._call_ids:
            id, index = f"call{index:05}", index + 1
        return id

    def _label(self, id: str, index: int, position: int) -> str | int:
        if self._counts_calls():
            return index
        return position + 1 if "$index" in self._format.call[0] else id

    def _counts_calls(self) -> bool:
        """Whether ids are Kimi K2's, which number the calls of the whole conversation."""
        return "functions.$name:$index" in self._format.call[0]
