"""An attempt once it has been reviewed and repaired."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pydantic_core import from_json

from toolrail import exact_json
from toolrail.chat.conversation import AnyTool, ToolCall
from toolrail.chat.history import read_object
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished
from toolrail.constraint import JsonAnswer
from toolrail.schema.violations import NOT_JSON, Violation
from toolrail.turn.expressions import starts_json
from toolrail.turn.hints import with_hints
from toolrail.turn.repairs import repair_answer, repair_call, spelled_as_json
from toolrail.turn.review import MALFORMED, Problem, answer_violations, call_violations


@dataclass(frozen=True, slots=True)
class Findings:
    turn: Finished
    """With the repairs made."""
    repaired: tuple[Problem, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def is_malformed(self) -> bool:
        """Whether all that is wrong is its form, so that what the model meant is unknown."""
        return {each.violation.keyword for each in self.problems} in ({MALFORMED}, {NOT_JSON})


def review(turn: Finished, request: TurnRequest) -> Findings:
    """Repair the parts of a turn that masks don't vouch for, and say what is still wrong."""
    if fault := turn.fault or _disobedience(turn, request):
        return Findings(
            turn, problems=(Problem(None, Violation((), MALFORMED, fault, turn.unread)),)
        )
    tools, message = usable_tools(turn, request), turn.message
    calls, repaired, problems = [], [], []
    for written in [*message.calls, *_start_of_cut_call(turn)]:
        call = written
        if call.id in turn.unchecked or call not in message.calls:
            call, (mended, left) = repair_call(written, tools)
            repaired += [Problem(written, violation) for violation in mended]
            problems += _call_problems(call, left, tools)
        calls.append(call)
    is_answered = turn.reason == "stop" or (turn.is_unfinished and not calls)
    is_answered |= (
        turn.reason == "length" and bool(message.text) and read_object(message.text) is not None
    )
    if request.answer and None in turn.unchecked and is_answered:
        is_json = isinstance(request.answer, JsonAnswer)
        text = _closed(message.text) if is_json and turn.is_unfinished else message.text
        text, (mended, left) = repair_answer(text, request.answer)
        message = replace(message, text=text)
        repaired += [Problem(None, violation) for violation in mended]
        check = partial(answer_violations, answer=request.answer)
        found = [Problem(None, violation) for violation in left]
        problems += with_hints(found, text, check) if is_json else found
    if turn.is_unfinished:  # What it lacks might yet have come.
        problems = [p for p in problems if not p.violation.keyword.startswith(("required", "min"))]
    turn = replace(turn, message=replace(message, calls=tuple(calls)))
    return Findings(turn, tuple(repaired), tuple(problems))


def _disobedience(turn: Finished, request: TurnRequest) -> str | None:
    """A client's own choice of tool, or of calling at all, is obeyed and is no conflict."""
    choice, names = request.tool_choice, {call.name for call in turn.message.calls}
    if choice.mode == "required" and turn.reason == "stop":
        return "it made no call, though tool_choice requires one"
    offered = request.conversation.offered_tools().keys()
    ruled_out = names
    if offered and choice.mode != "none":
        ruled_out = names & (offered - set(choice.names or offered))
    return "it made a call that the request rules out" if ruled_out else None


def usable_tools(turn: Finished, request: TurnRequest) -> dict[str, AnyTool]:
    left_out = {note.tool for note in turn.report.notes if note.kind == "uncallable"}
    return {tool.name: tool for tool in request.callable_tools() if tool.name not in left_out}


def _start_of_cut_call(turn: Finished) -> Iterator[ToolCall]:
    """Where masks would go on with a call, they must not bend what it already says."""
    if turn.is_unfinished and (call := turn.cut_call):
        yield call if call.custom else replace(call, arguments=_closed(call.arguments))


def _closed(start: str) -> str:
    """What is not the start of any JSON stays as it is, and so is a problem."""
    start = spelled_as_json(start)
    if start.lstrip().startswith(("{", "[")) and not starts_json(start):
        return start
    with suppress(ValueError):
        return exact_json.dumps(from_json(start, allow_partial="trailing-strings"))
    return "{}"


def _call_problems(
    call: ToolCall, violations: list[Violation], tools: Mapping[str, AnyTool]
) -> list[Problem]:
    def check(arguments: str) -> list[Violation]:
        return call_violations(replace(call, arguments=arguments), tools)

    return with_hints([Problem(call, each) for each in violations], call.arguments, check)
