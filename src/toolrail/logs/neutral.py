"""A row's request and answer in neutral form, read by the code that reads them in the server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolrail.apis.chat_messages import ChatMessage, read_messages
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.messages_content import ContentReader, InputMessage
from toolrail.apis.messages_request import CountRequest
from toolrail.apis.messages_tools import Toolbox
from toolrail.apis.offer import Offer
from toolrail.apis.responses_input import InputReader, kind_of
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.responses_tools import Catalog
from toolrail.apis.wire import read
from toolrail.chat.conversation import Message
from toolrail.chat.request import TurnRequest
from toolrail.files import Json
from toolrail.logs.rows import STORED, Api, Row, Skip

_CONVERSATION = ("messages", "input", "system", "instructions", "tools", "tool_choice")


def whole_request(row: Row) -> TurnRequest:
    """For a reader that asks a model again, so that nothing may be missing or refused."""
    if gap := gap_in(row):
        raise Skip(gap)
    return _request(_with_tools_for_functions(row.request), row.api)


def conversation_only(row: Row) -> TurnRequest:
    """For a reader that only judges the calls, whatever else the request asked of its server."""
    given = _with_tools_for_functions(row.request)
    body = {name: given[name] for name in _CONVERSATION if name in given}
    name = "input" if row.api == "responses" else "messages"
    said = body.get(name) or []
    said = [{"role": "user", "content": said}] if isinstance(said, str) else said
    # An image is refused only in the user's last message, so one more is added and taken off.
    turn = _request({**body, name: [*said, {"role": "user", "content": "."}]}, row.api)
    conversation = replace(turn.conversation, messages=turn.conversation.messages[:-1])
    return replace(turn, conversation=conversation)


def gap_in(row: Row) -> str | None:
    """Why the row lacks some of what the model read."""
    if row.gap or row.api != "responses":
        return row.gap
    items = row.request["input"] if isinstance(row.request.get("input"), list) else ()
    refers = any(map(row.request.get, ("previous_response_id", "conversation", "prompt")))
    return STORED if refers or "item_reference" in map(kind_of, items) else None


def answers_in(response: Json) -> list[tuple[Sequence[Message], str | None]]:
    """Each with its finish reason, and read as the history that it is in the next request."""
    if "choices" in response:
        return [(_chat(each["message"]), each.get("finish_reason")) for each in response["choices"]]
    if "output" in response:
        parts = InputReader(Catalog(), Offer(())).read(response["output"])
        return [(parts, "length" if response.get("status") == "incomplete" else None)]
    message = read(InputMessage, {"role": "assistant", "content": response["content"]})
    parts = ContentReader(Toolbox(())).read(None, [message])
    return [(parts, "length" if response.get("stop_reason") == "max_tokens" else None)]


def _chat(message: Json) -> Sequence[Message]:
    return read_messages([read(ChatMessage, {**_with_tool_calls(message), "role": "assistant"})])


def _request(body: Json, api: Api) -> TurnRequest:
    if api == "chat":
        return read(ChatRequest, body).turn_requests()[0]
    if api == "responses":
        return read(ResponsesRequest, body).reading().turn
    return read(CountRequest, body).reading().turn


def _with_tools_for_functions(body: Json) -> Json:
    """The server refuses OpenAI's old `functions`, but logs and fine-tuning files have them."""
    if not body.get("functions"):
        return body
    kept = {name: body[name] for name in body if name not in ("functions", "function_call")}
    tools = [{"type": "function", "function": each} for each in body["functions"]]
    return {**kept, "tools": tools, "messages": list(map(_with_tool_calls, body["messages"]))}


def _with_tool_calls(message: Json) -> Any:
    if message.get("role") == "function":
        return {**message, "role": "tool", "tool_call_id": message["name"]}
    if (function := message.get("function_call")) and not message.get("tool_calls"):
        return {**message, "tool_calls": [{"id": function["name"], "function": function}]}
    return message
