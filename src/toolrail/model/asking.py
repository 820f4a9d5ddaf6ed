"""Python arguments, read into a turn request by the rules of Chat Completions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.habits import with_marks_beside
from toolrail.apis.offer import is_direct
from toolrail.apis.wire import Json, read
from toolrail.chat.options import Options
from toolrail.chat.request import Deferral, TurnRequest
from toolrail.schema import Tool, read_tools

Messages = str | Sequence[Mapping[str, Any]]

# Each of these is another argument, another method, or more than a `Reply` can hold.
_NOT_OPTIONS = {"messages", "model", "tools", "n", "stream", "stream_options", "toolrail"}
_NOT_OPTIONS |= {"logprobs", "top_logprobs", "stream_calls"}


@dataclass(frozen=True, slots=True)
class Question:
    request: TurnRequest
    messages: list[Json]
    functions: Mapping[str, Callable[..., Any]]
    """The tools that came as functions or classes, by name."""


def ask(messages: Messages, tools: Sequence[object], options: Mapping[str, Any]) -> Question:
    own = {name: value for name, value in options.items() if name in Options.model_fields}
    common = {name: value for name, value in options.items() if name not in own}
    for name in options:
        if name in _NOT_OPTIONS or (name in common and name not in ChatRequest.model_fields):
            raise TypeError(f"there is no option named {name!r}")
    history = _history(messages)
    (request,) = read(ChatRequest, {**common, "messages": history, "toolrail": own}).turn_requests()
    offered = read_tools(tools)
    pairs = zip(offered, tools, strict=True)
    functions = {tool.name: source for tool, source in pairs if callable(source)}
    return Question(_with_tools(request, offered, tools), history, functions)


def _with_tools(
    request: TurnRequest, tools: Sequence[Tool], sources: Sequence[object]
) -> TurnRequest:
    direct, for_programs, deferred = [], [], []
    for tool, source in zip(tools, sources, strict=True):
        marks = with_marks_beside(dict(source)) if isinstance(source, Mapping) else {}
        if is_direct(marks.get("allowed_callers")):
            direct.append(tool)
            deferred += [tool.name] if marks.get("defer_loading") else []
        else:
            for_programs.append(tool)
    conversation = replace(request.conversation, tools=tuple(direct))
    deferral = Deferral.unreported(deferred, conversation)
    return replace(
        request, conversation=conversation, deferral=deferral, program_tools=tuple(for_programs)
    )


def _history(messages: object) -> list[Json]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence) or not all(isinstance(m, Mapping) for m in messages):
        raise TypeError("give text, or a list of messages like {'role': 'user', 'content': 'Hi'}")
    return [dict(message) for message in messages]
