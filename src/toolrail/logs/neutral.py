"""A row's request and answer in neutral form, read by the code that reads them in the server."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from toolrail.apis.chat_messages import ChatMessage, read_messages
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.messages_content import ContentReader, InputMessage
from toolrail.apis.messages_request import CountRequest
from toolrail.apis.messages_tools import HOSTED_SEARCH, Toolbox
from toolrail.apis.offer import Offer
from toolrail.apis.responses_input import InputReader, kind_of
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.responses_tools import Catalog
from toolrail.apis.wire import read
from toolrail.chat.conversation import AnyTool, Conversation, Message, ToolChange
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.files import Json
from toolrail.logs.rows import STORED, Api, Row, Skip

MAX_KNOWN_TEXT = 8 * 2**20
_HISTORY = {"chat": "messages", "responses": "input", "messages": "messages"}
_ANY = {"type": "object", "additionalProperties": True}
_FILLER = {"role": "user", "content": "."}
_READ_FILLER = read(InputMessage, _FILLER)


def whole_request(row: Row) -> TurnRequest:
    """For a reader that asks a model again, so that nothing may be missing or refused."""
    if gap := gap_in(row):
        raise Skip(gap)
    return _request(_with_tools_for_functions(row.request), row.api)


class ConversationReader:
    """For a reader that only judges the calls, whatever else the request asked of its server.

    Rows repeat their tools and their history, so each part is read only once. `tools` stand in
    where a row has none.
    """

    def __init__(self, tools: Sequence[AnyTool] = ()) -> None:
        self._tools = tuple(tools)
        self._known: dict[tuple[object, Api, str], Any] = {}
        self._size = 0

    def __call__(self, row: Row) -> TurnRequest:
        given, api = _with_tools_for_functions(row.request), row.api
        said = given.get(_HISTORY[api]) or []
        said = [{"role": "user", "content": said}] if isinstance(said, str) else said
        if api != "chat" and (system := given.get("system") or given.get("instructions")):
            said = [{"role": "system", "content": system}, *said]
        offer: Json = {field: given[field] for field in ("tools", "tool_choice") if field in given}
        start: TurnRequest = self._once(_asking, api, offer)
        messages = self._one_by_one(said, api)
        if messages is None:
            messages = _asking(api, offer, said).conversation.messages[:-1]
        logged = (*start.conversation.tools, *start.program_tools)  # Logs hold programs' calls too.
        tools = logged if offer.get("tools") else self._tools
        return TurnRequest(Conversation(messages, tools), start.tool_choice)

    def _one_by_one(self, said: list[Json], api: Api) -> tuple[Message, ...] | None:
        """None if one of them needs the request's tools, as a search that loads a tool does."""
        try:
            messages = tuple(each for one in said for each in self._once(_alone, api, one))
        except RequestError:
            return None
        return None if ToolChange in map(type, messages) else messages

    def _once(self, read_part: Callable[[Api, Json], Any], api: Api, part: Json) -> Any:
        if (key := (read_part, api, repr(part))) not in self._known:
            if self._size > MAX_KNOWN_TEXT:
                self._known, self._size = {}, 0
            self._known[key] = read_part(api, part)
            self._size += len(key[2])
        return self._known[key]


def _asking(api: Api, offer: Json, said: Sequence[Json] = ()) -> TurnRequest:
    """An image is refused only in the user's last message, so one more is added."""
    if api != "responses" and isinstance(offer.get("tools"), list):
        offer = {**offer, "tools": _as_callable(offer["tools"], api)}
    return _request({**offer, _HISTORY[api]: [*said, _FILLER]}, api)


def _as_callable(tools: list[Json], api: Api) -> list[Json]:
    """Other servers take a tool twice, and have built-in ones whose schemas no log holds."""
    by_name = {}
    for tool in tools:
        name = (tool.get("function") or tool.get("custom") or tool).get("name")
        is_own = tool.keys() & {"function", "custom", "parameters", "input_schema"}
        kind = tool.get("type") or "function"
        if is_own or kind in ("function", "custom") or kind.startswith(HOSTED_SEARCH):
            by_name[name] = tool
        elif name and api == "chat":
            by_name[name] = {"type": "function", "function": {"name": name, "parameters": _ANY}}
        elif name:
            by_name[name] = {"name": name, "input_schema": _ANY}
    return list(by_name.values())


def _alone(api: Api, said: Json) -> Sequence[Message]:
    if api == "chat":
        return read_messages([read(ChatMessage, {"tool_call_id": "", **said}, "messages")])
    if api == "responses":
        return InputReader(Catalog(), Offer(())).read([said], "earlier")
    # Whether a system text has been cleared depends on later messages. The model once read it.
    messages = [read(InputMessage, {**said, "clear_at": None}, "messages"), _READ_FILLER]
    return ContentReader(Toolbox(())).read(None, messages)[:-1]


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
    return _alone("chat", {**_with_tool_calls(message), "role": "assistant"})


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
