"""One logged call under the turn's own review, in words that quote none of its values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from toolrail.chat.conversation import AnyTool, Assistant, ToolCall, as_function
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, Violation
from toolrail.turn.findings import review
from toolrail.turn.review import MALFORMED, UNKNOWN_TOOL, Problem, call_violations
from toolrail.turn.rules.fit import keys_in

Treatment = Literal["repaired", "redrawn", "told"]

NO_NAME = "(not a name)"
_KEYWORDS = {UNKNOWN_TOOL: "unknown_tool", NOT_JSON: "invalid_json", MALFORMED: "tool_choice"}
# A model that loses its way writes whole sentences, or its arguments, where a name should be.
_TOOL_NAME = re.compile(r"[\w.<>|/-]{1,64}", re.ASCII)
_KEY = re.compile(r"[A-Za-z_-]{1,40}\d?")


@dataclass(frozen=True, slots=True)
class Validity:
    call: ToolCall
    """As Toolrail would have repaired it."""
    treatment: Treatment | None = None
    """None for a valid call."""
    faults: frozenset[tuple[str, str]] = frozenset()
    """Each is a keyword and an argument."""
    problems: tuple[Problem, ...] = ()


def validity_of(call: ToolCall, request: TurnRequest) -> Validity:
    if not call_violations(call, {tool.name: tool for tool in request.callable_tools()}):
        return Validity(call)  # As the review would find, but sooner.
    attempt = Finished(Assistant(calls=(call,)), "tool_calls", unchecked={call.id: 0})
    found = review(attempt, request)
    (repaired,), problems = found.turn.message.calls, (*found.repaired, *found.problems)
    if not problems:  # The one repair that goes unreported.
        problems = (Problem(call, Violation((), NOT_JSON, "has a line break in a string")),)
    tool = request.conversation.offered_tools().get(repaired.name)
    faults = frozenset(_fault(problem.violation, tool) for problem in problems)
    if not found.problems:
        return Validity(repaired, "repaired", faults, problems)
    return Validity(repaired, "redrawn" if found.is_malformed else "told", faults, problems)


def tool_name(call: ToolCall, request: TurnRequest) -> str:
    is_name = _TOOL_NAME.fullmatch(call.name) or call.name in request.conversation.offered_tools()
    return call.name if is_name else NO_NAME


def _fault(violation: Violation, tool: AnyTool | None) -> tuple[str, str]:
    """The keys of an open object are values too, so only declared or misspelt ones are named."""
    declared = keys_in(as_function(tool).parameters, is_deep=True) if tool else set()
    keys = [step for step in violation.path if isinstance(step, str)]
    if violation.keyword == UNKNOWN_KEY and _KEY.fullmatch(keys[-1]):
        declared.add(keys[-1])
    argument = ".".join(key if key in declared else "*" for key in keys)
    return _KEYWORDS.get(violation.keyword, violation.keyword), argument
