"""A task, and the simulated world that its calls run in."""

from __future__ import annotations

import copy
import decimal
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolrail.files import Json

Simulators = Mapping[str, object]
"""By the name of their API. A simulator's public methods are its tools."""


class Action(NamedTuple):
    tool: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class Turn:
    messages: Sequence[Json]
    solution: Sequence[Action]


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    tools: Sequence[Json]
    turns: Sequence[Turn]
    simulators: Callable[[], Simulators]
    """Makes new ones, in the state that the task starts from."""
    same_state: Callable[[Simulators, Simulators], bool]
    has_results: Callable[[list[str], list[str]], bool]
    """Whether the first results include the second."""


class Result(NamedTuple):
    text: str
    failed: bool


class World:
    def __init__(self, task: Task) -> None:
        self.simulators = task.simulators()
        offered = {tool["function"]["name"] for tool in task.tools}
        self._methods = {
            name: getattr(simulator, name)
            for simulator in self.simulators.values()
            for name in offered
            if hasattr(simulator, name)
        }

    def run(self, action: Action) -> Result:
        """The result's text is as BFCL's harness gives it, since its checker compares texts."""
        try:
            if action.tool not in self._methods:
                raise NameError(f"name {action.tool!r} is not defined")
            with decimal.localcontext():  # A simulator may set the precision.
                value = self._methods[action.tool](**copy.deepcopy(action.arguments))
        except Exception as fault:
            return Result(f"Error during execution: {fault}", failed=True)
        return Result(_text(value), failed=isinstance(value, dict) and "error" in value)

    def with_defaults(self, action: Action) -> Action:
        """Two spellings of one call are equal in this form."""
        signature = inspect.signature(self._methods[action.tool])
        defaults = {name: each.default for name, each in signature.parameters.items()}
        return Action(action.tool, defaults | action.arguments)


def _text(value: Any) -> str:
    try:
        return json.dumps(value) if isinstance(value, dict) else str(value)
    except (TypeError, ValueError):
        return str(value)
