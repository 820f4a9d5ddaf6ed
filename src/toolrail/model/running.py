"""The bookkeeping of `run`, which its blocking and its async form share."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from pydantic_core import to_json

from toolrail.chat.turn import Finished, Usage
from toolrail.model.asking import Messages, Question, ask
from toolrail.model.reply import BoundCall, Reply, UnfinishedError, reply_to

log = logging.getLogger("toolrail")


class Run:
    def __init__(
        self,
        messages: Messages,
        tools: Sequence[object],
        max_turns: int,
        options: Mapping[str, Any],
    ) -> None:
        self._question = ask(messages, tools, options)
        if max_turns < 1:
            raise ValueError("max_turns must be at least 1")
        offered = self._question.request.conversation.offered_tools()
        if idle := offered.keys() - self._question.functions.keys():
            raise TypeError(f"run needs a function for {min(idle)}, which is only a definition")
        self._tools, self._options, self._max_turns = tools, dict(options), max_turns
        self._replies: list[Reply[Any]] = []

    def next_question(self) -> Question:
        if self._replies:
            if self._question.request.tool_choice.mode == "required":
                del self._options["tool_choice"]  # It would never let the model answer.
            self._question = ask(self._replies[-1].messages, self._tools, self._options)
        return self._question

    def calls_in(self, turn: Finished) -> list[BoundCall[Any]]:
        """The calls to run next, which are none once the model has answered."""
        self._replies.append(last := reply_to(self._question, turn))
        if last.finish_reason == "length":
            raise UnfinishedError("The model's turn was cut at the token limit.", self.reply)
        if last.calls and len(self._replies) == self._max_turns:
            message = f"The model was still calling tools after {self._max_turns} turns."
            raise UnfinishedError(message, self.reply)
        return last.calls

    def add_result(self, call: BoundCall[Any], result: object) -> None:
        if not isinstance(result, str):
            result = to_json(result, fallback=str, bytes_mode="base64").decode()
        self._add(call, content=result)

    def add_failure(self, call: BoundCall[Any], error: Exception) -> None:
        log.warning("%s raised, and the model is told so: %r", call.name, error)
        self._add(call, content=f"{type(error).__name__}: {error}", is_error=True)

    def _add(self, call: BoundCall[Any], **fields: object) -> None:
        self._replies[-1].messages.append({"role": "tool", "tool_call_id": call.id, **fields})

    @property
    def reply(self) -> Reply[Any]:
        """The last reply, with the conflicts and the usage of all."""
        conflicts = [conflict for reply in self._replies for conflict in reply.conflicts]
        usage = Usage(*map(sum, zip(*(astuple(r.usage) for r in self._replies), strict=True)))
        return replace(self._replies[-1], conflicts=conflicts, usage=usage)
