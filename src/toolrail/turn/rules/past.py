"""What a conversation shows to have happened. Each part is worked out only if a rule asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from toolrail.chat.conversation import Assistant, Message, System, ToolCall, ToolResult, User
from toolrail.chat.history import Round, failed_calls, in_rounds, is_error
from toolrail.chat.rules import Source, matches
from toolrail.turn.rules.arguments import are_equal, value_at, values_of
from toolrail.turn.rules.mentions import Scalar, mentioning, searchable
from toolrail.turn.spelling import leaves

NEAR_MESSAGES = 16
_SPEAKERS: dict[Source, type[User | System | ToolResult]] = {
    "user": User,
    "system": System,
    "results": ToolResult,
}


def _is_same_id(one: Any, other: Any) -> bool:
    """One tool may take as a number what another takes as text."""
    if {type(one), type(other)} == {int, str}:
        return str(one) == str(other)
    return are_equal(one, other)


class Past:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._texts: dict[Source, dict[int, str]] = {}

    def count(self, tool: str) -> int:
        return len(self._calls.get(tool, ()))

    def recent(self, tool: str, values: Mapping[str, Any]) -> list[ToolCall]:
        """The calls since the last user message that may have these values."""
        return [call for at, call in self._like(tool, values) if at > self._last_user]

    def has_succeeded(self, glob: str, values: Mapping[str, Any]) -> bool:
        """Whether a call with these values has had a result that is no error."""
        for tool in filter(lambda name: matches(name, glob), self._calls):
            for at, call in self._like(tool, values):
                found = values_of(call) if values else {}
                is_same = all(_is_same_id(value_at(found, k), each) for k, each in values.items())
                if is_same and self._went_well(at, call):
                    return True
        return False

    def mentions(self, value: Scalar, source: Source) -> bool:
        """An error may offer a value, but quoting an invented one back doesn't make it real."""
        if source not in self._texts:
            placed, kind = enumerate(self._messages), _SPEAKERS[source]
            self._texts[source] = {at: searchable(m.text) for at, m in placed if type(m) is kind}
        first_error = None
        for at in mentioning(self._texts[source], value):
            if not (type(message := self._messages[at]) is ToolResult and is_error(message)):
                return True
            first_error = at if first_error is None else first_error
        return first_error is not None and all(
            at > first_error for at in mentioning(self._arguments, value)
        )

    @cached_property
    def _arguments(self) -> dict[int, str]:
        turns = ((at, m) for at, m in enumerate(self._messages) if type(m) is Assistant)
        return {at: searchable("\0".join(call.arguments for call in m.calls)) for at, m in turns}

    @cached_property
    def _last_user(self) -> int:
        places = reversed(range(len(self._messages)))
        return next((at for at in places if type(self._messages[at]) is User), -1)

    @cached_property
    def _calls(self) -> dict[str, list[tuple[int, ToolCall]]]:
        """By tool, each with the position of its message."""
        calls: dict[str, list[tuple[int, ToolCall]]] = {}
        for at, message in enumerate(self._messages):
            if type(message) is Assistant:
                for call in message.calls:
                    calls.setdefault(call.name, []).append((at, call))
        return calls

    def _like(self, tool: str, values: Mapping[str, Any]) -> list[tuple[int, ToolCall]]:
        """Looking for a string first is ten times faster than reading each call's JSON."""
        calls = self._calls.get(tool, [])
        for text in (leaf for leaf in leaves(dict(values)) if isinstance(leaf, str)):
            calls = [each for each in calls if text in (had := each[1].arguments) or "\\" in had]
        return calls[::-1]

    def _went_well(self, at: int, call: ToolCall) -> bool:
        """A result nearly always follows its call, and then the rest need not be paired up."""
        starts_turn = at == 0 or type(self._messages[at - 1]) is not Assistant
        near = _outcomes(self._messages[at : at + NEAR_MESSAGES]) if starts_turn else {}
        return near[id(call)] if id(call) in near else self._outcomes.get(id(call), False)

    @cached_property
    def _outcomes(self) -> dict[int, bool]:
        return _outcomes(self._messages)


def _outcomes(messages: Sequence[Message]) -> dict[int, bool]:
    """Whether each answered call succeeded, by its identity: clients reuse their ids."""
    outcomes: dict[int, bool] = {}
    for entry in in_rounds(messages):
        if isinstance(entry, Round):
            failed = failed_calls(entry)
            outcomes |= {id(entry.turn.calls[at]): at not in failed for at in entry.results}
    return outcomes
