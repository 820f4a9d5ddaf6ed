"""The playground's routes: behind the key and the limits, and apart from the APIs."""

import json

import pytest

from tests.server.chatting import LAMP, WEATHER, Chat, body, calls_of, tool
from tests.server.harness import call_text
from toolrail.server.playground.files import PAGE_FILES
from toolrail.server.service import Settings

ROUTES = ["/playground/tools", "/playground/delivered", "/playground/unconstrained"]


def turn_of(response):
    return json.loads(response.text.split("data: ")[-1])["turn"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_needs_the_key_and_keeps_the_limits(route):
    chat = Chat("Hi.", Settings(api_keys=["secret"], max_tools=1))
    key = {"authorization": "Bearer secret"}
    assert chat.http.post(route, json=body(tools=[LAMP])).status_code == 401
    assert chat.http.post(route, json=body(tools=[LAMP]), headers=key).status_code == 200
    assert chat.http.post(route, json=body(tools=[LAMP, WEATHER]), headers=key).status_code == 413


def test_only_the_pages_own_files_need_no_key():
    http = Chat("Hi.", Settings(api_keys=["secret"])).http
    assert {"/", "/playground/main.js", "/playground/style.css"} <= PAGE_FILES.keys()
    for path in PAGE_FILES:
        policy = http.get(path).raise_for_status().headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert http.get("/playground/routes.py").status_code == 401


def test_an_unconstrained_call_never_reaches_an_api_client():
    chat, request = Chat(call_text("lamp", {"on": "dim"})), body("Make it dim.", tools=[LAMP])
    response = chat.http.post("/playground/unconstrained", json=request)
    assert turn_of(response)["wrote"] == [{"name": "lamp", "arguments": '{"on": "dim"}'}]
    assert len(turn_of(response)["faults"]) == 1
    assert "choices" not in response.text and '"tool_calls":' not in response.text
    assert calls_of(chat.whole(request)) == []


def test_tools_of_any_api_are_each_given_their_status():
    tools = [
        {"name": "anthropic", "input_schema": LAMP["function"]["parameters"]},
        tool("impossible", {"n": {"type": "integer", "minimum": 2, "maximum": 1}}),
        tool("<lamp>", {}),
    ]
    found = Chat("Hi.").http.post("/playground/tools", json={"tools": tools}).json()["tools"]
    assert [each["status"] for each in found] == ["exact", "broken", "broken"]
    assert found[0]["definition"]["function"] == {**LAMP["function"], "name": "anthropic"}


@pytest.mark.parametrize("tools", [None, "lamp", [3], [LAMP, LAMP]])
def test_what_is_not_a_list_of_tools_is_refused(tools):
    assert Chat("Hi.").http.post("/playground/tools", json={"tools": tools}).status_code == 400


def test_the_unconstrained_side_has_no_masks():
    chat, request = Chat("Hi."), body(tools=[LAMP], tool_choice="required", max_tokens=40)
    turn = turn_of(chat.http.post("/playground/unconstrained", json=request))
    assert (turn["text"], turn["wrote"]) == ("Hi.", [])
