"""How a conflict ends for the client, whether a schema or a rule stood in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from toolrail.chat.conflicts import Conflict, ConflictError, Outcome
from toolrail.chat.conversation import Assistant
from toolrail.chat.history import paragraphs
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, FinishReason, Usage
from toolrail.turn.review import Problem
from toolrail.turn.telling import statement


def declined(
    request: TurnRequest,
    first: Finished,
    problems: Sequence[Problem],
    words: Finished | None,
    kept_tokens: int = 0,
) -> Finished:
    """The turn without its calls. `words` is the attempt in which the model gave up.

    `kept_tokens` are those of the text and reasoning that the client sees of `first`.
    """
    if request.tool_choice.mode == "required":
        raise conflict_error(problems)
    said, spoken = statement(problems), first.usage.completion_tokens
    reason: FinishReason = "refusal"
    if not request.answer:
        said = paragraphs(first.message.text, said, words.message.text if words else "")
        spoken = kept_tokens + (words.usage.completion_tokens if words else 0)
        reason = "length" if words and words.reason == "length" else "stop"
    return replace(
        first,
        message=Assistant(said, first.message.reasoning),
        reason=reason,
        usage=replace(first.usage, completion_tokens=spoken),
        logprobs=(),
        cut_call=None,
    )


def conflict_error(problems: Sequence[Problem]) -> ConflictError:
    return ConflictError(statement(problems), as_conflicts(problems, "declined"))


def as_conflicts(problems: Sequence[Problem], outcome: Outcome) -> list[Conflict]:
    return [problem.as_conflict(outcome) for problem in problems]


def tokens_of(usage: Usage) -> Counter[str]:
    return Counter(prompt_tokens=usage.prompt_tokens, completion_tokens=usage.completion_tokens)
