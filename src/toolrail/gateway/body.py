"""A turn request as a Chat Completions body, in the plainest form that servers share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolrail import exact_json
from toolrail.apis.chat_response import message_json
from toolrail.apis.wire import Json
from toolrail.chat.conversation import (
    AnyTool,
    System,
    ToolCall,
    ToolResult,
    User,
    as_function,
)
from toolrail.chat.declarations import quote_result
from toolrail.chat.errors import RequestError
from toolrail.chat.history import (
    Round,
    arguments_of,
    in_rounds,
    paragraphs,
    result_text,
    without_failed_calls,
)
from toolrail.chat.limits import with_limits_shown
from toolrail.chat.request import AnyAnswer, Attempt, TurnRequest
from toolrail.chat.shortening import without_clutter
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer
from toolrail.gateway.memory import CallMemory
from toolrail.schema.notes import Note
from toolrail.schema.quirks import with_plain_root

NO_RESULT = "(no result)"
OLLAMA_KEYWORDS = ("type", "description", "enum", "required")


def chat_body(
    request: TurnRequest, tools: Sequence[AnyTool], model: str, memory: CallMemory | None = None
) -> Json:
    """`tools` are the callable ones: many servers ignore `tool_choice`, so they see no others."""
    if request.options.sampler != "mask":
        message = "sampler needs the model's logits, which a gateway doesn't have."
        raise RequestError(message, param="toolrail.sampler")
    sampling = {name: value for name, value in request.sampling.items() if value is not None}
    body: Json = {
        "model": model,
        "messages": _messages(request, memory or CallMemory()),
        **_redrawn(sampling, request.attempt),
    }
    if "top_logprobs" in body:
        body["logprobs"] = True
    if request.streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if tools:
        body |= _tool_fields(request, tools)
    if request.answer:
        body |= _answer_fields(request.answer)
    elif request.stop and not tools:  # The upstream would also stop inside a call.
        body["stop"] = list(request.stop)
    optional = {
        "max_tokens": request.max_tokens,
        "reasoning_effort": "none"
        if request.thinking.enabled is False
        else request.thinking.effort,
        "cache_salt": request.cache_salt,
        "chat_template_kwargs": dict(request.template_options),
    }
    return body | {name: value for name, value in optional.items() if value}


def for_ollama(body: Json) -> Json:
    """Ollama hides other keywords from the model, so they are repeated in descriptions."""
    tools = [
        tool | {"function": with_limits_shown(tool["function"], lambda _, k: k in OLLAMA_KEYWORDS)}
        for tool in body.get("tools", ())
    ]
    return body | {"tools": tools} if tools else body


def _redrawn(sampling: Json, attempt: Attempt) -> Json:
    """Sampling that lets the same context come out otherwise. It adds no field."""
    if not attempt.redraws:
        return sampling
    kept = {name: v for name, v in sampling.items() if name not in ("top_k", "top_p", "min_p")}
    if "temperature" in kept:
        kept["temperature"] = max(kept["temperature"], attempt.least_temperature)
    if "seed" in kept:
        kept["seed"] = (kept["seed"] + attempt.redraws) % 2**63
    return kept


def request_notes(request: TurnRequest) -> Iterator[Note]:
    """Where the request's own fields have less effect than they say."""
    needs_masks = {
        "on_budget": request.options.on_budget == "close",
        "key_order": request.options.key_order == "declared",
        "stream_calls": request.options.stream_calls == "eager",
        "thinking_budget": request.thinking.budget is not None,
    }
    for name in filter(needs_masks.get, needs_masks):
        yield Note(None, "", name, "a gateway can't steer the upstream's tokens", "unenforced")
    if request.thinking.enabled and not request.thinking.effort:
        how = "with no effort given, it is up to the upstream whether its model reasons"
        yield Note(None, "", "thinking", how, "unenforced")
    if request.stop and request.answer:
        yield Note(None, "", "stop", "stop strings don't cut a constrained answer", "interpreted")


def _tool_fields(request: TurnRequest, tools: Sequence[AnyTool]) -> Json:
    fields: Json = {"tools": [_tool_json(tool) for tool in tools]}
    if request.tool_choice.mode == "required":
        fields["tool_choice"] = "required"  # Some servers ignore or refuse a named one.
    if not request.parallel:
        fields["parallel_tool_calls"] = False
    return fields


def _tool_json(tool: AnyTool) -> Json:
    shown = as_function(tool)
    optional = {"description": shown.description, "strict": shown.strict}
    given = {name: value for name, value in optional.items() if value}
    parameters = without_clutter(with_plain_root(shown.parameters), shown.name)
    return {"type": "function", "function": {"name": shown.name, **given, "parameters": parameters}}


def _answer_fields(answer: AnyAnswer) -> Json:
    if isinstance(answer, JsonAnswer):
        if answer.schema == {"type": "object"}:
            return {"response_format": {"type": "json_object"}}
        schema = {"name": answer.name or "answer", "schema": answer.schema}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}
    if isinstance(answer, ChoiceAnswer):
        return {"structured_outputs": {"choice": list(answer.options)}}
    if isinstance(answer, RegexAnswer):
        return {"structured_outputs": {"regex": answer.pattern}}
    return {"structured_outputs": {"grammar": answer.definition}}


def _messages(request: TurnRequest, memory: CallMemory) -> list[Json]:
    conversation = request.conversation
    if request.options.clean_history:
        conversation = without_failed_calls(conversation)
    opening: list[str] = []
    messages: list[Json] = []
    used_ids: set[str] = set()
    for entry in in_rounds(conversation.messages):
        match entry:
            case System(text) if not messages:
                opening.append(text)
            case System(text) | User(text):  # Many templates refuse a late system message.
                messages.append({"role": "user", "content": text})
            case ToolResult(text=text):
                messages.append({"role": "user", "content": quote_result(None, text)})
            case Round() if entry.turn.text or entry.turn.calls:
                messages += _round(entry, used_ids, memory)
    system = paragraphs(*opening)
    return [{"role": "system", "content": system}, *messages] if system else messages


def _round(entry: Round, used_ids: set[str], memory: CallMemory) -> Iterator[Json]:
    """Strict servers want each call to have an id of its own, valid JSON and a result."""
    calls, origins = [], [memory.origin(call.id) for call in entry.turn.calls]
    for call, origin in zip(entry.turn.calls, origins, strict=True):
        id, number = origin.id or call.id, len(used_ids)
        is_kimis = id.startswith("functions.")  # Its template has no other place for the name.
        while not id or id in used_ids:
            id = f"functions.{call.name}:{number}" if is_kimis else f"call{number:05}"
            number += 1
        used_ids.add(id)
        calls.append(
            ToolCall(id, call.name, exact_json.dumps(arguments_of(call), ensure_ascii=False))
        )
    message = message_json(replace(entry.turn, calls=tuple(calls)))
    for fields, call, origin in zip(
        message.get("tool_calls", ()), entry.turn.calls, origins, strict=True
    ):
        fields |= {"extra_content": call.extra_content} if call.extra_content else {}
        fields |= origin.on_call
    yield (origins[0].on_message if origins else {}) | message
    for position, call in enumerate(calls):
        result = entry.results.get(position)
        text = result_text(result) if result else NO_RESULT
        yield {"role": "tool", "tool_call_id": call.id, "content": text}
