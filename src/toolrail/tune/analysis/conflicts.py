"""What a prompt teaches when its user asks for something that the schema forbids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import Assistant, Message, System, ToolCall, ToolResult, User
from toolrail.chat.errors import RequestError
from toolrail.chat.history import is_error
from toolrail.errors import SchemaError
from toolrail.evals.judging import Fault
from toolrail.evals.replies import Reply
from toolrail.schema.violations import Violation
from toolrail.tune.analysis.cases import Case
from toolrail.turn.provenance import Provenance
from toolrail.turn.review import Problem, call_violations
from toolrail.turn.telling import statement

MEANINGS = {
    "conflict_repaired": "Toolrail respelled a value or a name",
    "conflict_corrected": "The call is valid only thanks to a second attempt",
    "conflict_declined": "The model's call broke a rule, and none was delivered",
    "conflict_forced": "Masks overruled the model",
    "bent_call": "The call is valid, but what the user asked for is not",
}
MENDED = ("conflict_repaired", "conflict_corrected")
"""The model erred, and yet what was delivered is the call that it meant."""

# No respelling brings a value within these.
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("maxLength", "maxItems"),
)


def conflict_faults(reply: Reply) -> list[Fault]:
    return [
        Fault(f"conflict_{c.outcome}", f"{c.tool}{c.pointer}: {c.rule}") for c in reply.conflicts
    ]


def forbidden_wishes(case: Case) -> list[Conflict]:
    """The values in the prompt's own messages that a call tried, and the schema forbids."""
    replies = [each.reply for each in (*case.references, *case.exchanges)]
    reported = (
        c for reply in replies for c in reply.conflicts if c.outcome in ("declined", "forced")
    )
    tried = [
        *(c for c in reported if c.tool and _keyword(c) in (*_BOUNDS, "enum")),
        *(c for c in _invalid_calls(case, replies) if _keyword(c) in _BOUNDS),
    ]
    sources = Provenance(list(_given(case.turn.conversation.messages)))
    wished = {(c.tool, c.pointer): c for c in tried if sources.has(c.wanted, exactly=True)}
    return list(wished.values())


def bounds_among(wishes: Sequence[Conflict]) -> list[Conflict]:
    """A better model may know which option a word stands for, but it can't get round a bound."""
    return [wish for wish in wishes if _keyword(wish) in _BOUNDS]


def bent_faults(reply: Reply, wishes: Sequence[Conflict]) -> list[Fault]:
    called = {call.name for call in reply.calls}
    return [Fault("bent_call", statement([_problem(c)])) for c in wishes if c.tool in called]


def refusal(case: Case, wishes: Sequence[Conflict]) -> Reply | None:
    """What Toolrail says of a conflict that it reported. Another server may have run the call."""
    reported = any(each.reply.conflicts for each in case.exchanges)
    if not (wishes and reported) or case.turn.tool_choice.mode == "required":
        return None
    said = statement(list(map(_problem, wishes)))
    return Reply(finish_reason="stop", content=said, conflicts=tuple(wishes))


def _given(messages: Sequence[Message]) -> Iterator[str]:
    """A value is no wish for standing in the model's own try, or in the error that quotes it."""
    for each in messages:
        if isinstance(each, System | User) or (isinstance(each, ToolResult) and not is_error(each)):
            yield each.text


def _invalid_calls(case: Case, replies: Sequence[Reply]) -> Iterator[Conflict]:
    """In the answers, and in the tries that the history shows since the user last spoke."""
    conversation = case.turn.conversation
    recent = takewhile(lambda each: not isinstance(each, User), reversed(conversation.messages))
    calls = [call for each in recent if isinstance(each, Assistant) for call in each.calls]
    for reply in (*replies, *(failed for failed, _ in case.retries)):
        calls += [ToolCall("", call.name, call.arguments) for call in reply.calls]
    tools = conversation.offered_tools()
    for call in calls:
        try:
            violations = call_violations(call, tools, closed=False)
        except (SchemaError, RequestError):
            continue  # The schema is at fault.
        yield from (Problem(call, each).as_conflict("declined") for each in violations)


def _keyword(conflict: Conflict) -> str:
    return conflict.rule.partition(": ")[0]


def _problem(conflict: Conflict) -> Problem:
    keyword, _, rule = conflict.rule.partition(": ")
    path = [step.replace("~1", "/").replace("~0", "~") for step in conflict.pointer.split("/")]
    violation = Violation(tuple(path[1:]), keyword, rule, conflict.wanted)
    return Problem(ToolCall("", conflict.tool or "", ""), violation)
