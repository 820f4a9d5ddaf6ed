"""What a model says, with its calls bound to the functions that they name."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from toolrail.apis.chat_response import message_json
from toolrail.apis.wire import Json
from toolrail.chat.conflicts import Conflict
from toolrail.chat.turn import Finished, FinishReason, Usage
from toolrail.model.asking import Question
from toolrail.schema.notes import Note
from toolrail.schema.signatures import convert_arguments
from toolrail.schema.tools import Tool

R = TypeVar("R", default=Any)


@dataclass(frozen=True, slots=True)
class BoundCall(Generic[R]):
    name: str
    arguments: Json
    """As JSON values. `run` converts them."""
    id: str = field(repr=False)
    arguments_json: str = field(repr=False)
    function: Callable[..., R] | None = field(repr=False)

    def run(self) -> R:
        """Call the function, or build the class, with the arguments in its own types."""
        if self.function is None:
            raise TypeError(f"{self.name} was given as a definition, so there is nothing to run")
        if isinstance(self.function, Tool):  # From `open_tools`, whose tools take JSON values.
            return cast("R", self.function(**self.arguments))
        converted = convert_arguments(self.function, self.arguments_json)
        if isinstance(self.function, type):
            return cast("R", converted)
        return self.function(*converted.args, **converted.kwargs)


@dataclass(frozen=True, slots=True)
class Reply(Generic[R]):
    content: str
    calls: list[BoundCall[R]]
    conflicts: list[Conflict]
    finish_reason: FinishReason
    reasoning: str = field(repr=False)
    notes: list[Note] = field(repr=False)
    usage: Usage = field(repr=False)
    messages: list[Json] = field(repr=False)
    """The whole conversation, this reply included."""


class UnfinishedError(RuntimeError):
    """`run` reached a limit before the model answered. `reply` shows what was done until then."""

    def __init__(self, message: str, reply: Reply[Any]) -> None:
        super().__init__(message)
        self.reply = reply


def reply_to(question: Question, turn: Finished) -> Reply[Any]:
    said, functions = turn.message, question.functions
    calls = [
        BoundCall(c.name, json.loads(c.arguments), c.id, c.arguments, functions.get(c.name))
        for c in said.calls
    ]
    return Reply(
        content=said.text,
        calls=calls,
        conflicts=list(turn.report.conflicts),
        finish_reason=turn.reason,
        reasoning=said.reasoning,
        notes=list(turn.report.notes),
        usage=turn.usage,
        messages=[*question.messages, message_json(said)],
    )
