"""A row's request and answer in neutral form, read by the code that reads them in the server."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
from toolrail.chat.conversation import Conversation, Message
from toolrail.chat.request import TurnRequest
from toolrail.files import Json
from toolrail.logs.rows import STORED, Api, Row, Skip

MAX_KNOWN_TEXT = 8 * 2**20
_BESIDE_MESSAGES = ("system", "instructions", "tools", "tool_choice")
_FILLER = {"role": "user", "content": "."}


def whole_request(row: Row) -> TurnRequest:
    """For a reader that asks a model again, so that nothing may be missing or refused."""
    if gap := gap_in(row):
        raise Skip(gap)
    return _request(_with_tools_for_functions(row.request), row.api)


class ConversationReader:
    """For a reader that only judges the calls, whatever else the request asked of its server.

    Rows repeat their tools and their history, so in Chat Completions each part is read only once.
    """

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}
        self._size = 0

    def __call__(self, row: Row) -> TurnRequest:
        given = _with_tools_for_functions(row.request)
        name = "input" if row.api == "responses" else "messages"
        said = given.get(name) or []
        said = [{"role": "user", "content": said}] if isinstance(said, str) else said
        rest = {field: given[field] for field in _BESIDE_MESSAGES if field in given}
        if row.api == "chat":
            start: TurnRequest = self._once(_chat_offer, rest)
            messages = tuple(each for one in said for each in self._once(_chat_message, one))
        else:  # An image is refused only in the user's last message, so one more is added.
            start = _request({**rest, name: [*said, _FILLER]}, row.api)
            messages = start.conversation.messages[:-1]
        tools = (*start.conversation.tools, *start.program_tools)  # Logs hold programs' calls too.
        return TurnRequest(Conversation(messages, tools), start.tool_choice)

    def _once(self, read_part: Callable[[Json], Any], part: Json) -> Any:
        if (key := repr((read_part, part))) not in self._known:
            if self._size > MAX_KNOWN_TEXT:
                self._known, self._size = {}, 0
            self._known[key] = read_part(part)
            self._size += len(key)
        return self._known[key]


def _chat_offer(fields: Json) -> TurnRequest:
    return _request({**fields, "messages": [_FILLER]}, "chat")


def _chat_message(message: Json) -> Sequence[Message]:
    return read_messages([read(ChatMessage, message, "messages")])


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
    return _chat_message({**_with_tool_calls(message), "role": "assistant"})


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
