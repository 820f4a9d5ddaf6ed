"""Our own words about a conflict: what the model is told, and what the client is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from toolrail import exact_json
from toolrail.chat.conversation import Assistant, Grammar, Message, System, ToolResult, User
from toolrail.chat.history import paragraphs
from toolrail.chat.request import AnyAnswer, TurnRequest
from toolrail.constraint import ChoiceAnswer, JsonAnswer
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, shortened, shown
from toolrail.turn.review import Problem

P = TypeVar("P", bound=Problem)

MAX_PROBLEMS_STATED = 8
# Shown a bound without this, a model cuts the value down by itself, where no mask can see it.
UNCHANGED = (
    "Write the user's values exactly as given, even if they are outside the schema's limits."
)
ACCEPTED = "This call is accepted, and runs once the others are right. Don't repeat it."


def with_answer_shown(request: TurnRequest) -> TurnRequest:
    """A model that never saw the rules for its answer would be overruled at every turn."""
    if request.answer is None:
        return request
    messages = request.conversation.messages
    at = next((i for i, each in enumerate(messages) if not isinstance(each, System)), len(messages))
    shown = (*messages[:at], System(_answer_rule(request.answer)), *messages[at:])
    return replace(request, conversation=replace(request.conversation, messages=shown))


def _answer_rule(answer: AnyAnswer) -> str:
    if isinstance(answer, JsonAnswer):
        schema = exact_json.dumps(answer.schema, ensure_ascii=False)
        named = f", named {answer.name}" if answer.name else ""
        rule = f"Give your answer as JSON alone, following this JSON Schema{named}:\n{schema}"
        return paragraphs(answer.description, f"{rule}\n{UNCHANGED}")
    if isinstance(answer, ChoiceAnswer):
        return "Answer with exactly one of these, and nothing else:\n" + "\n".join(answer.options)
    if isinstance(answer, Grammar):
        return f"Answer with text in this grammar, and nothing else:\n{answer.definition}"
    return f"Answer with text that matches this pattern, and nothing else:\n{answer.pattern}"


def told(
    request: TurnRequest,
    message: Assistant,
    problems: Sequence[P],
    say: Callable[[Sequence[P]], str],
) -> TurnRequest:
    """The request, gone on by the refused attempt and its errors. The model is free to decline."""
    added: list[Message] = [message]
    for call in message.calls:
        own = [problem for problem in problems if problem.call == call]
        added.append(ToolResult(call.id, say(own) if own else ACCEPTED))
    if not message.calls:
        added.append(User(say(problems)))
    conversation = replace(request.conversation, messages=(*request.conversation.messages, *added))
    choice = request.tool_choice
    choice = replace(choice, mode="auto") if choice.mode == "required" else choice
    return replace(request, conversation=conversation, tool_choice=choice)


def error_text(problems: Sequence[Problem], is_asked_for: Callable[[Problem], bool]) -> str:
    """A slip gets a direct order. A real conflict gets the bare rule, which models relay best."""
    again = "Call again" if problems[0].call else "Answer again"
    facts = " ".join(dict.fromkeys(map(_fact, problems[:MAX_PROBLEMS_STATED])))
    if all(problem.meant_value is not None for problem in problems):
        # The word "error" would make a small model give up here.
        values = (f"{problem.name}={shown(problem.meant_value)}" for problem in problems)
        return f"{again} with {', '.join(values)}."
    if all(_has_hint(problem) or not is_asked_for(problem) for problem in problems):
        return f"Error: {facts} {again}."
    return f"Error: {facts}"


def _has_hint(problem: Problem) -> bool:
    is_hinted = bool(problem.meant_key) or problem.meant_value is not None
    return is_hinted or problem.violation.keyword == NOT_JSON


def _fact(problem: Problem) -> str:
    if problem.meant_key:
        return f"The argument is named {problem.meant_key}."
    if problem.meant_value is not None:
        return f"{problem.name} is written {shown(problem.meant_value)}."
    if problem.violation.keyword == NOT_JSON:
        return f"{problem}. Write each value itself, not an expression or a variable."
    if problem.violation.keyword == UNKNOWN_KEY and (known := problem.violation.limit):
        return f"{problem}. The arguments are {shortened(', '.join(known))}."
    return f"{problem}."


def statement(problems: Sequence[Problem]) -> str:
    """Which rule stood in the way. A model's own account often gives no reason, or a false one."""
    by_tool: dict[str | None, dict[str, None]] = {}
    for problem in problems[:MAX_PROBLEMS_STATED]:
        by_tool.setdefault(problem.call.name if problem.call else None, {})[str(problem)] = None
    return " ".join(
        f"I could not {'answer' if tool is None else f'call {shortened(tool)}'}: {'; '.join(said)}."
        for tool, said in by_tool.items()
    )
