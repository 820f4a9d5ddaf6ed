"""Putting a client's history in order, whatever the model."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import (
    INPUT_KEY,
    Assistant,
    Conversation,
    Message,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
)

BROKEN_ARGUMENTS_KEY = "invalid_arguments"

# Few clients flag an error, so the start of the result has to tell.
ERROR_TEXT = re.compile(
    r"""\s*(
        [\[(<]?(tool\ (call\ )?|mcp\ )?\w*(error|exception)(\s*([:>\])!]|\.?$)|\ (-|\d{3}\b))
      | error\s+(in|while|\w+ing)\b
      | (tool\ )?(call\ |execution\ )?failed(\s*([:!]|\.?$)|\ (to|with)\b)
      | traceback\ \(most\ recent | \d+\ validation\ errors?\b | an\ error\ occurred
      | (invalid|bad|malformed|unknown|missing)\ (required\ )?
        (argument|parameter|input|json|tool|function)
      | \{\s*["']status["']\s*:\s*["']error["']
      | \{([^{}\[\]]*,)?\s*["'](
            (error|is_?error)["']\s*:\s*(?!\s|["']?(null|none|false)\b|["']{2}|0\b|\[\]|\{\})
          | (success|ok)["']\s*:\s*false
        )
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_MCP_FLAG = re.compile(r'"isError":\s*true\s*\}\s*$')
"""It ends a result that a client passed on whole."""


@dataclass(slots=True)
class Round:
    """An assistant turn, with the results of its calls by the call's position."""

    turn: Assistant
    results: dict[int, ToolResult] = field(default_factory=dict)


Entry = System | User | ToolChange | Round | ToolResult
"""A `ToolResult` on its own answers no call in the conversation."""


def in_rounds(messages: Iterable[Message]) -> list[Entry]:
    """Join the parts of each turn, and move each result to its call.

    Clients reuse ids across turns and even within one, so a result answers the first unanswered
    call with its id in the latest turn that used the id.
    """
    entries: list[Entry] = []
    waiting: dict[str, deque[tuple[Round, int]]] = defaultdict(deque)
    for message in _with_turns_joined(messages):
        if isinstance(message, Assistant):
            entries.append(current := Round(message))
            waiting.update({call.id: deque() for call in message.calls})
            for position, call in enumerate(message.calls):
                waiting[call.id].append((current, position))
        elif isinstance(message, ToolResult) and waiting[message.call_id]:
            answered, position = waiting[message.call_id].popleft()
            answered.results[position] = message
        else:
            entries.append(message)
    return entries


def _with_turns_joined(messages: Iterable[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        last = joined[-1] if joined else None
        if (
            isinstance(last, Assistant)
            and isinstance(message, Assistant)
            and (last.calls or message.calls or not (last.text and message.text))
        ):
            joined[-1] = Assistant(
                paragraphs(last.text, message.text),
                paragraphs(last.reasoning, message.reasoning),
                last.calls + message.calls,
            )
        else:
            joined.append(message)
    return joined


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """An old call's arguments as an object. Broken ones are kept: the result may cite them."""
    if call.custom:
        return {INPUT_KEY: call.arguments}
    arguments = read_object(call.arguments)
    return {BROKEN_ARGUMENTS_KEY: call.arguments} if arguments is None else arguments


def read_object(text: str) -> dict[str, Any] | None:
    try:
        value = exact_json.loads_verbatim(text.strip() or "{}")
        if isinstance(value, str):  # Encoded twice.
            value = exact_json.loads_verbatim(value)
    except (ValueError, RecursionError):
        return None
    return {} if value is None else value if isinstance(value, dict) else None


def without_failed_calls(conversation: Conversation) -> Conversation:
    """Leave out each failed call and its result, if a call in a later turn succeeded."""
    entries = in_rounds(conversation.messages)
    last_success = max((i for i, entry in enumerate(entries) if _has_success(entry)), default=0)
    messages: list[Message] = []
    for i, entry in enumerate(entries):
        if isinstance(entry, Round):
            messages += _messages(entry, drop=failed_calls(entry) if i < last_success else set())
        else:
            messages.append(entry)
    return replace(conversation, messages=tuple(messages))


def failed_calls(entry: Round) -> set[int]:
    """The positions of the calls that were broken, or whose result is an error."""
    return {i for i, result in entry.results.items() if _failed(entry.turn.calls[i], result)}


def _failed(call: ToolCall, result: ToolResult) -> bool:
    broken = not call.custom and read_object(call.arguments) is None
    return broken or is_error(result)


def is_error(result: ToolResult) -> bool:
    text = result.text
    return result.is_error or bool(ERROR_TEXT.match(text, 0, 200) or _MCP_FLAG.search(text[-40:]))


def result_text(result: ToolResult) -> str:
    """No template has a place for the error flag, so the text must say it."""
    is_unsaid = result.is_error and not ERROR_TEXT.match(result.text[:200])
    return f"Error: {result.text}" if is_unsaid else result.text


def _has_success(entry: Entry) -> bool:
    return isinstance(entry, Round) and len(failed_calls(entry)) < len(entry.results)


def _messages(entry: Round, drop: set[int]) -> Iterator[Message]:
    kept = tuple(call for i, call in enumerate(entry.turn.calls) if i not in drop)
    if kept or not drop:  # The text of a turn whose calls all failed only announced them.
        yield replace(entry.turn, calls=kept)
    yield from (entry.results[i] for i in sorted(entry.results) if i not in drop)
