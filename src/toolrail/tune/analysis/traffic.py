"""Logs of any kind, as the exchanges that the analysis sorts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolrail import exact_json
from toolrail.chat.conversation import Assistant, Message, ToolChange
from toolrail.chat.history import arguments_of, paragraphs
from toolrail.chat.options import Options
from toolrail.chat.request import TurnRequest
from toolrail.evals.replies import Call, Reply
from toolrail.files import Json, describe
from toolrail.gateway.body import chat_body
from toolrail.logs.neutral import whole_request
from toolrail.logs.reader import log_files, read_rows
from toolrail.logs.rows import MISSHAPEN, Row, Skip, Skipped
from toolrail.logs.skips import Skips
from toolrail.logs.turns import Turn, read_turns
from toolrail.schema.strings import is_unicode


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


def read_traffic(paths: Sequence[Path]) -> Traffic:
    traffic, skips = Traffic(), Skips()
    for turn in read_turns(read_rows(log_files(paths)), _request):
        found = _exchange(turn) if isinstance(turn, Turn) else turn
        if isinstance(found, Exchange):
            traffic.exchanges.append(found)
        else:
            skips.add(found)
            traffic.skipped.setdefault(found.reason, []).append(str(found.place))
    if paths and not traffic.exchanges:
        raise skips.nothing_in(paths, "an answer")
    return traffic


def _request(row: Row) -> TurnRequest:
    if not is_unicode(exact_json.dumps([row.request, row.response], ensure_ascii=False)):
        raise Skip("text that is not Unicode")
    request = whole_request(row)
    # An item offers every tool, and a search would only split the turn that made it.
    messages = request.conversation.messages
    kept = tuple(each for each in messages if not (isinstance(each, ToolChange) and each.search))
    return replace(request, conversation=replace(request.conversation, messages=kept))


def _exchange(turn: Turn) -> Exchange | Skipped:
    place, stored = turn.row.place, turn.row.reply
    if not turn.request.conversation.messages:
        return Skipped(place, "a turn with no message before it")
    try:
        reply = Reply.model_validate(stored or reply_of([turn.message], turn.finish_reason))
    except ValueError as fault:
        return Skipped(place, MISSHAPEN, describe(fault))
    reply = reply.model_copy(update={"conflicts": turn.conflicts})
    return Exchange(str(place), turn.request, reply, turn.budget_forced)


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
    as_trainers_read_it: Json = json.loads(exact_json.dumps(body))  # With floats in its schemas.
    return as_trainers_read_it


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
