"""A bad request gets an OpenAI-shaped error that names the cause."""

import json

import pytest

from tests.server.chatting import LAMP, ROUTE, Chat, body, tool


def with_message(**message):
    return {"messages": [message]}


def added(name):
    return with_message(role="system", tools=[tool(name, {})])


BAD_REQUESTS = [
    ({}, "messages"),
    ({"messages": []}, "messages"),
    (with_message(role="robot", content="x"), "messages.0.role"),
    (with_message(role="user", content=5), "messages.0.content"),
    (with_message(role="user", content=[{"type": "image_url", "image_url": {}}]), "image_url"),
    (with_message(role="assistant", tool_calls=[{"id": "a"}]), "tool_calls.0.function"),
    (with_message(role="system", content="x", tools=[LAMP]), "content"),
    (with_message(role="system", tools=[{"type": "custom", "custom": {"name": "a"}}]), "function"),
    *[(added(name), "name") for name in ("", "1st", "a b", "a" * 257)],
    (body(tools=[LAMP, LAMP]), "lamp"),
    (body(tools=[{"type": "function"}]), "tools.0.function"),
    (body(tools=[{"type": "web_search"}]), "tools.0.type"),
    (body(tools=[tool("a", {"b": {"$ref": "#/gone"}}, strict=True)]), "$ref"),
    (body(tools=[LAMP], tool_choice="sometimes"), "tool_choice"),
    (body(tools=[LAMP], tool_choice={"type": "function", "function": {"name": "fan"}}), "fan"),
    (body(tools=[LAMP], tool_choice={"type": "allowed_tools"}), "allowed_tools"),
    (body(response_format={"type": "json_schema"}), "json_schema"),
    (body(response_format={"type": "json_schema", "json_schema": {"schema": {}}}), "name"),
    (body(response_format={"type": "json_schema", "json_schema": {"name": "a"}}), "schema"),
    (body(response_format={"type": "json_object"}, structured_outputs={"regex": "a"}), "only one"),
    (body(structured_outputs={"regex": "("}), "format"),
    (body(structured_outputs={"structural_tag": "x"}), "structured_outputs"),
    (body(guided_regex="a"), "structured_outputs.regex"),
    (body(modalities=["audio"]), "modalities"),
    (body(temperature=-1), "temperature"),
    (body(max_tokens=0), "max_tokens"),
    (body(logit_bias={"99999999": 1}), "logit_bias"),
    (body(top_logprobs=2), "logprobs"),
    (body(toolrail={"on_budjet": "close"}), "toolrail.on_budjet"),
    (body(chat_template_kwargs={"chat_template": "{{ 1 }}"}), "chat_template"),
    (body("long " * 2000), "context length"),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("request_body", "cause"), BAD_REQUESTS, ids=[c for _, c in BAD_REQUESTS])
def test_bad_requests(request_body, cause, stream):
    chat = Chat("Hi.", context_length=1000)
    response = chat.post({**request_body, "stream": stream})
    assert response.status_code == 400
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}
    assert cause in response.json()["error"]["message"]
    assert not chat.runtime.jobs


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b"\xff", b'{"seed": NaN}', b"[" * 100_000, b"[" * 600 + b"]" * 600],
    ids=lambda content: repr(content[:12]),
)
def test_bodies_that_are_not_requests(content):
    response = Chat("Hi.").http.post(ROUTE, content=content)
    assert response.status_code == 400 and "body" in response.json()["error"]["message"]


def test_a_byte_order_mark_and_half_an_emoji_are_tolerated():
    chat = Chat("Hi.")
    content = b"\xef\xbb\xbf" + json.dumps(body("cut \ud83c whole 🌦")).encode()
    assert chat.http.post(ROUTE, content=content).status_code == 200
    assert "cut \ufffd whole 🌦" in chat.runtime.prompt


def test_unknown_routes_and_methods():
    http = Chat("Hi.").http
    assert "/v1/nothing" in http.get("/v1/nothing").json()["error"]["message"]
    assert http.get(ROUTE).status_code == 405
    assert http.get("/v1/models/other").status_code == 404
    assert http.get("/v1/models/scripted").json() == http.get("/v1/models").json()["data"][0]
