"""Recordings of any API and the verifier's results, read into one form."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolrail.apis import recordings
from toolrail.apis.chat_messages import ChatMessage, read_messages
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.messages_content import ContentReader, InputMessage
from toolrail.apis.messages_request import MessagesRequest
from toolrail.apis.messages_tools import Toolbox
from toolrail.apis.offer import Offer
from toolrail.apis.responses_input import InputReader
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.responses_tools import Catalog
from toolrail.apis.wire import read
from toolrail.chat.conversation import Assistant, Message
from toolrail.chat.errors import RequestError
from toolrail.chat.history import arguments_of, paragraphs
from toolrail.chat.options import Options
from toolrail.chat.request import TurnRequest
from toolrail.errors import RunError
from toolrail.evals.replies import Call, Reply
from toolrail.evals.report import results_file
from toolrail.evals.runner import VERSION
from toolrail.evals.verify.requests import read_body
from toolrail.files import Json, is_replay, read_records
from toolrail.gateway.body import chat_body


@dataclass(frozen=True, slots=True)
class Exchange:
    id: str
    turn: TurnRequest
    reply: Reply
    forced: bool = False
    """The token budget closed a call, so its arguments may not be what the model meant."""


@dataclass(slots=True)
class Traffic:
    exchanges: list[Exchange] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """By reason, the places of the lines that say nothing about the model."""


class _Skip(Exception):
    """A line that is in order, but holds no answer to analyse."""


def read_traffic(paths: Sequence[Path]) -> Traffic:
    traffic = Traffic()
    for path in dict.fromkeys(map(results_file, paths)):
        torn: list[int] = []
        for line, found in read_records(path, _read_line, torn=torn):
            if isinstance(found, str):
                traffic.skipped.setdefault(found, []).append(f"{path}:{line}")
            else:
                traffic.exchanges += [replace(each, id=f"{path}:{line}") for each in found]
        for line in torn:
            traffic.skipped.setdefault("not whole JSON", []).append(f"{path}:{line}")
    if paths and not traffic.exchanges:
        causes = "; ".join(f"{why}: {len(places)}" for why, places in traffic.skipped.items())
        raise RunError(f"no line of {', '.join(map(str, paths))} holds an answer ({causes})")
    return traffic


def prompt_body(turn: TurnRequest) -> Json:
    """What shapes the prompt and the answer, as Chat Completions says it."""
    plain = replace(turn, sampling={}, max_tokens=None, stop=(), streamed=False)
    plain = replace(plain, options=Options(clean_history=turn.options.clean_history))
    body = chat_body(plain, list(turn.conversation.offered_tools().values()), model="")
    del body["model"]
    mode, names = turn.tool_choice.mode, turn.tool_choice.names
    tools = [{"type": "function", "function": {"name": name}} for name in names or ()]
    if mode == "required" and len(tools) == 1:
        body["tool_choice"] = tools[0]
    elif names is not None:
        allowed = {"mode": mode, "tools": tools}
        body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    elif mode == "none" and "tools" in body:
        body["tool_choice"] = mode
    if turn.thinking.enabled:
        body["thinking"] = {"type": "enabled"}
    return body


def reply_of(parts: Iterable[Message], finish_reason: str | None = None) -> Reply:
    turns = [part for part in parts if isinstance(part, Assistant)]
    calls = tuple(
        Call(name=c.name, arguments=json.dumps(arguments_of(c)) if c.custom else c.arguments)
        for turn in turns
        for c in turn.calls
    )
    content = paragraphs(*(turn.text for turn in turns))
    usual = "tool_calls" if calls else "stop"
    return Reply(finish_reason=finish_reason or usual, content=content, calls=calls)


def _read_line(record: Json) -> list[Exchange] | str:
    """The line's exchanges, or why it has none."""
    if "request" not in record or not record.keys() & {"reply", "response"}:
        raise ValueError("expected a line of `serve --record`, or of `verify`'s results.jsonl")
    known = recordings.VERSION if "route" in record else VERSION
    if record.get("version", known) != known:
        raise ValueError(f"lines of version {record['version']!r} can't be read")
    if is_replay(record):
        return "a replay"
    try:
        json.dumps(record, ensure_ascii=False).encode()
        return list(_exchanges(record))
    except _Skip as reason:
        return str(reason)
    except UnicodeEncodeError:
        return "text that is not Unicode"
    except RequestError as error:
        return f"a form that Toolrail doesn't serve ({str(error.param).rpartition('.')[2]})"
    except (LookupError, TypeError, AttributeError):
        raise ValueError("the response is not one of its API's") from None


def _exchanges(record: Json) -> Iterator[Exchange]:
    route, response = record.get("route", "/chat/completions"), record.get("response")
    reader = next((each for end, each in _READERS.items() if route.endswith(end)), None)
    if reader is None:
        raise _Skip("a route that generates nothing")
    if isinstance(status := record.get("status"), int) and status != 200:
        raise _Skip(f"HTTP {status}")
    if "reply" in record:
        reply = Reply.model_validate(record["reply"])
        if reply.error:
            raise _Skip("no answer")
        turn, replies = _chat_turn(record["request"]), [reply]
    elif not response or response.get("error"):
        raise _Skip("no answer")
    else:
        turn, replies = reader(record["request"], response)
    turn.callable_tools()  # Refuses a tool_choice that can't be met.
    report = (response or {}).get("toolrail") or {}
    outcomes = {each["outcome"] for each in report.get("conflicts", ())}
    outcomes |= {each.outcome for reply in replies for each in reply.conflicts}
    if outcomes & {"forced", "declined"}:
        raise _Skip("a conflict, so that the answer is not the model's own")
    forced = bool(report.get("budget_forced"))
    return (Exchange("", turn, reply, forced) for reply in replies)


def _chat_turn(request: Json) -> TurnRequest:
    return read(ChatRequest, read_body(request)).turn_requests()[0]


# A response is read as the history that it would be in the next request.
def _chat(request: Json, response: Json) -> tuple[TurnRequest, list[Reply]]:
    replies = []
    for choice in response["choices"]:
        message = read(ChatMessage, {**choice["message"], "role": "assistant"})
        replies.append(reply_of(read_messages([message]), choice.get("finish_reason")))
    if not replies:
        raise _Skip("no answer")
    return _chat_turn(request), replies


def _responses(request: Json, response: Json) -> tuple[TurnRequest, list[Reply]]:
    parts = InputReader(Catalog(), Offer(())).read(response["output"])
    cut = "length" if response.get("status") == "incomplete" else None
    reading = read(ResponsesRequest, request).reading()
    if any(note.keyword == "item_reference" for note in reading.notes):
        raise _Skip("refers to stored items")
    return reading.turn, [reply_of(parts, cut)]


def _messages(request: Json, response: Json) -> tuple[TurnRequest, list[Reply]]:
    message = read(InputMessage, {"role": "assistant", "content": response["content"]})
    parts = ContentReader(Toolbox(())).read(None, [message])
    cut = "length" if response.get("stop_reason") == "max_tokens" else None
    return read(MessagesRequest, request).reading().turn, [reply_of(parts, cut)]


_READERS: dict[str, Callable[[Json, Json], tuple[TurnRequest, list[Reply]]]] = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _messages,
}
