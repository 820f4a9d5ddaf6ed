"""A request in a borrowed spelling means what the API's own spelling does."""

import pytest

from tests.apis.clients import SWITCH, user
from tests.constraint.walking import cases
from tests.server.chatting import Chat
from tests.server.harness import call_text
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.messages_request import MessagesRequest
from toolrail.apis.responses_request import ResponsesRequest
from toolrail.apis.wire import read
from toolrail.chat.conversation import Assistant, ToolCall, ToolResult
from toolrail.chat.errors import RequestError
from toolrail.chat.request import ToolChoice

REPORTED = cases("client-requests.jsonl")
APIS = ["chat", "messages", "responses"]
FLAT = {"name": "lamp", "parameters": SWITCH}
SAID = {"role": "assistant", "content": "Hi."}
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:,"}},
    "messages": {"type": "image", "source": {"type": "url", "url": "data:,"}},
    "responses": {"type": "input_image", "image_url": "data:,"},
}


def reading(api, messages=None, limit=9, **fields):
    """The turn request and its notes."""
    messages = messages or [user("Hello.")]
    if api == "chat":
        request = read(ChatRequest, {"messages": messages, "max_tokens": limit, **fields})
        return request.turn_requests()[0], request.notes()
    if api == "messages":
        request = read(MessagesRequest, {"messages": messages, "max_tokens": limit, **fields})
    else:
        request = read(ResponsesRequest, {"input": messages, "max_output_tokens": limit, **fields})
    return request.reading().turn, request.reading().notes


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["id"])
def test_reported_requests(case):
    http = Chat(call_text("lamp", {"on": True}) if "body_has" in case["expect"] else "ok").http
    method, url = case.get("method", "POST"), f"http://localhost/v1{case['route']}"
    response = http.request(method, url, json=case["request"], headers=case.get("headers"))
    assert all(name in response.headers for name in case["expect"].get("headers_has", ()))
    assert response.is_success, response.text
    assert all(part in response.text for part in case["expect"].get("body_has", ()))


@pytest.mark.parametrize("api", APIS)
def test_every_api_takes_every_spelling_of_a_tool_and_a_choice(api):
    for tool in (
        FLAT,
        {"type": "function", **FLAT},
        {"function": FLAT},
        {"type": "function", "function": FLAT},
        {"name": "lamp", "inputSchema": SWITCH},
        {"type": "custom", "name": "lamp", "input_schema": SWITCH},
    ):
        (read_tool,) = reading(api, tools=[tool])[0].conversation.tools
        assert (read_tool.name, read_tool.parameters) == ("lamp", SWITCH)
    named = ToolChoice("required", ("lamp",))
    for choice, meant in (
        ("any", ToolChoice("required")),
        ({"type": "required"}, ToolChoice("required")),
        ({"type": "none"}, ToolChoice("none")),
        ("auto", ToolChoice()),
        ({"type": "tool", "name": "lamp"}, named),
        ({"type": "function", "name": "lamp"}, named),
        ({"type": "function", "function": {"name": "lamp"}}, named),
    ):
        assert reading(api, tools=[FLAT], tool_choice=choice)[0].tool_choice == meant
    assert reading(api, limit=-1)[0].max_tokens is None
    for twice in ({**FLAT, "input_schema": SWITCH}, {"function": FLAT, "parameters": SWITCH}):
        with pytest.raises(RequestError):
            reading(api, tools=[twice])


@pytest.mark.parametrize(
    "thought",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "reasoning", "text": "Hm."},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "reasoning_content", "reasoning_content": {"text": "Hm."}},
    ],
)
def test_parts_of_other_apis_are_read(thought):
    said = {"role": "assistant", "content": [thought, "Hi."]}
    for api in APIS:
        turn, _ = reading(api, [said, user("Go on.")])
        assert turn.conversation.messages[0] == Assistant("Hi.", "Hm.")
    use = {"type": "tool_use", "id": "a", "name": "lamp", "input": {"on": True}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": ["Lit."]}
    messages = [{"role": "assistant", "content": [thought, "Hi.", use]}, user([result])]
    assert reading("chat", messages)[0].conversation.messages == (
        Assistant("Hi.", "Hm.", (ToolCall("a", "lamp", '{"on": true}'),)),
        ToolResult("a", "Lit."),
    )


@pytest.mark.parametrize("api", APIS)
def test_an_image_is_refused_only_in_the_users_last_message(api):
    content = [IMAGES[api]]
    result = {
        "chat": {"role": "tool", "tool_call_id": "a", "content": content},
        "messages": user([{"type": "tool_result", "tool_use_id": "a", "content": content}]),
        "responses": {"type": "function_call_output", "call_id": "a", "output": content},
    }
    for messages in (
        [user(content), SAID, user("Go on.")],
        [user(content), user("Never mind.")],
        [user("Look."), SAID, result[api]],
    ):
        turn, (note,) = reading(api, messages)
        assert note.keyword == IMAGES[api]["type"]
        assert sum("Image left out" in each.text for each in turn.conversation.messages) == 1
    with pytest.raises(RequestError, match="only text"):
        reading(api, [SAID, user(content), {"role": "system", "content": "Hurry."}])
