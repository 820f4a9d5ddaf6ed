"""Asking for a value of a Python type, and reading the answer as one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from toolrail.chat.conflicts import Conflict, ConflictError
from toolrail.chat.turn import Finished
from toolrail.errors import BudgetError
from toolrail.model.asking import Messages, ask
from toolrail.schema.exact_values import validate_exactly
from toolrail.schema.parameters import for_pydantic
from toolrail.schema.python_types import AcceptedValues
from toolrail.schema.violations import Violation

T = TypeVar("T")


class Extraction(Generic[T]):
    def __init__(self, text: Messages, kind: type[T], options: Mapping[str, Any]) -> None:
        if "response_format" in options:
            raise TypeError("extract takes its format from the type, and no response_format")
        self._adapter: TypeAdapter[T] = TypeAdapter(for_pydantic(kind))
        schema = self._adapter.json_schema(schema_generator=AcceptedValues)
        answer = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        self.question = ask(text, (), {"temperature": 0, **options, "response_format": answer})

    def value_in(self, turn: Finished) -> T:
        if turn.reason == "refusal":
            raise ConflictError(turn.message.text, turn.report.conflicts)
        if turn.reason == "length":
            raise BudgetError("The answer was cut at the token limit.")
        forced = [conflict for conflict in turn.report.conflicts if conflict.outcome == "forced"]
        if forced and self.question.request.options.conflict_policy != "force":
            # A reply can say that masks chose a value, but a bare value can't.
            rules = "; ".join(f"#{conflict.pointer} {conflict.rule}" for conflict in forced)
            raise ConflictError(f"The model gave no valid answer by itself: {rules}", forced)
        try:
            return validate_exactly(self._adapter, turn.message.text)
        except ValidationError as error:  # A validator's rule, which no schema can state.
            faults = [Violation(e["loc"], e["type"], e["msg"], e["input"]) for e in error.errors()]
            conflicts = [
                Conflict(None, fault.pointer, fault.value, fault.rule, "declined")
                for fault in faults
            ]
            raise ConflictError(str(error), conflicts) from error
