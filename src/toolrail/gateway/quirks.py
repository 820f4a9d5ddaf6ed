"""What providers refuse in a body, known by the words of the refusal, and the body to send next."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from toolrail.apis.wire import Json
from toolrail.schema.notes import Note

REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")
ECHOED_FIELDS = (*REASONING_FIELDS, "extra_content", "provider_specific_fields")
SKIP_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
OPTIONAL_FIELDS = {
    "reasoning_effort": "reasoning.effort|support (?:thinking|reasoning)|reasoning is mandatory",
    **dict.fromkeys(("stream_options", "chat_template_kwargs", "cache_salt"), ""),
    **dict.fromkeys(("tool_choice", "parallel_tool_calls", "stop"), ""),
    **dict.fromkeys(("response_format", "structured_outputs"), ""),
    **dict.fromkeys(("temperature", "top_p", "top_k", "min_p", "seed"), ""),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "repetition_penalty"), ""),
}
"""Fields that a request can do without, and words other than its name that point to each."""

_UNWANTED = r"unsupported|not (?:supported|permitted|allowed)|unknown|unrecogni|unexpected|extra"
_NEEDED = r"passed back|missing|required|must be (?:provided|included|preserved)"
_TOO_LARGE = r"less than|at most|too (?:large|high)|range|exceed|greater than the|<=|> \d"
_STATED_LIMIT = re.compile(r"(?:equal to|at most|<=|\[1,|\d >|limit of|maximum of)\W{1,3}(\d+)")


def adapted(body: Json, refusal: str, *, is_overflow: bool) -> tuple[Json, Note | None] | None:
    """The first change that the refusal calls for and that makes a difference."""
    changes = _limit_changes(body, refusal) if is_overflow else _changes(body, refusal)
    for changed, field in changes:
        if changed != body:
            done = f"as {changed[field]}" if field in changed else "without it"
            how = f"the upstream refused it, so the request was sent again {done}"
            return changed, Note(None, "", field, how, "unenforced") if field else None
    return None


def _changes(body: Json, refusal: str) -> Iterator[tuple[Json, str]]:
    """Each with the name of the client's field that it overrules, if any."""
    if "max_tokens" in body and _says(refusal, "max_completion_tokens.? instead"):
        yield _without(body, "max_tokens") | {"max_completion_tokens": body["max_tokens"]}, ""
    yield from _limit_changes(body, refusal)
    for words, change in HISTORY_QUIRKS:
        if _says(refusal, *words):
            yield body | {"messages": change(body["messages"])}, ""
    for name, hint in OPTIONAL_FIELDS.items():
        if _says(refusal, hint or rf"\b{name}\b"):
            yield _without(body, name), name
    # Some refuse the reasoning in a history without a word.
    yield body | {"messages": _each(partial(_without, names=ECHOED_FIELDS))(body["messages"])}, ""


def _limit_changes(body: Json, refusal: str) -> Iterator[tuple[Json, str]]:
    """Agents ask for more tokens than the model can write, or than the context has left."""
    if _says(refusal, r"max\w*_?tokens", _TOO_LARGE) or _says(refusal, "in the completion"):
        stated = int(found[1]) if (found := _STATED_LIMIT.search(refusal)) else 0
        for name in body.keys() & {"max_tokens", "max_completion_tokens"}:
            yield body | {name: stated} if 0 < stated < body[name] else _without(body, name), name


def _says(refusal: str, *words: str) -> bool:
    return all(re.search(each, refusal, re.IGNORECASE) for each in words)


def _without(fields: Json, names: str | tuple[str, ...]) -> Json:
    names = (names,) if isinstance(names, str) else names
    return {name: value for name, value in fields.items() if name not in names}


def _each(change: Callable[[Json], Json]) -> Callable[[list[Json]], list[Json]]:
    """Changes the assistant's messages."""
    return lambda messages: [change(m) if m["role"] == "assistant" else m for m in messages]


def _with_reasoning(message: Json) -> Json:
    return message | {"reasoning_content": message.get("reasoning_content") or " "}


def _with_content(message: Json) -> Json:
    return message | {"content": message["content"] or ""}


def _signed(message: Json) -> Json:
    """Gemini signs a turn's first call, and takes a stand-in for a signature that was lost."""
    if not (calls := message.get("tool_calls")):
        return message
    return message | {"tool_calls": [calls[0] | {"extra_content": SKIP_SIGNATURE}, *calls[1:]]}


def _with_short_ids(messages: list[Json]) -> list[Json]:
    """Nine letters and digits suit every provider."""
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    ids = {call["id"]: f"call{number:05}" for number, call in enumerate(calls)}

    def changed(message: Json) -> Json:
        if message["role"] == "tool":
            return message | {"tool_call_id": ids[message["tool_call_id"]]}
        calls = [call | {"id": ids[call["id"]]} for call in message.get("tool_calls", ())]
        return message | {"tool_calls": calls} if calls else message

    return [changed(message) for message in messages]


def _with_named_results(messages: list[Json]) -> list[Json]:
    names = {c["id"]: c["function"]["name"] for m in messages for c in m.get("tool_calls", ())}
    return [m | {"name": names[m["tool_call_id"]]} if m["role"] == "tool" else m for m in messages]


def _alternating(messages: list[Json]) -> list[Json]:
    """The user's messages in a row are joined, and none follows a result."""
    joined: list[Json] = []
    for message in messages:
        pair = (joined[-1]["role"] if joined else None, message["role"])
        if pair == ("user", "user"):
            message = message | {"content": f"{joined.pop()['content']}\n\n{message['content']}"}
        elif pair == ("tool", "user"):
            joined.append({"role": "assistant", "content": "Done."})
        joined.append(message)
    return joined


def _without_system(messages: list[Json]) -> list[Json]:
    return _alternating([m | {"role": "user"} if m["role"] == "system" else m for m in messages])


HISTORY_QUIRKS: tuple[tuple[tuple[str, ...], Callable[[list[Json]], list[Json]]], ...] = (
    (("reasoning_content", _NEEDED), _each(_with_reasoning)),
    (("thought.?signature",), _each(_signed)),
    *(((rf"\b{f}\b", _UNWANTED), _each(partial(_without, names=f))) for f in REASONING_FIELDS),
    ((r"(?:call|tool_use|tool_calls\W+\d+)\W{0,2}_?ids?\b",), _with_short_ids),
    ((r"\bname\b", r"tool.{0,9}(?:message|result)|function.?response"), _with_named_results),
    ((r"\bcontent\b", r"null|none|string|required|missing"), _each(_with_content)),
    ((r"alternate|after role|consecutive|successive",), _alternating),
    ((r"system (?:role|message|prompt)|developer instruction", r"\bnot\b|unsupp"), _without_system),
)
