"""Odd requests are served or refused, and no part of one is dropped in silence."""

import json

import pytest

from tests.server.chatting import FORCE, LAMP, Chat, body, calls_of, message_of, tool
from tests.server.harness import call_text, make_tokenizer
from tests.server.test_structured import custom
from toolrail.chat.prompt import Prompter
from toolrail.formats import Format
from toolrail.generation import tool_admission
from toolrail.vocabulary import Vocabulary

LAMP_ON = call_text("lamp", {"on": True})
SCHEMA = LAMP["function"]["parameters"]


def function(**fields):
    return {"type": "function", "function": {"name": "odd", **fields}}


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 1)}} if depth else {}


AWKWARD = [
    function(parameters=False),
    function(parameters="x"),
    function(parameters=nested(240)),
    custom("odd", "(?=a)b", "regex"),
]


@pytest.mark.parametrize("odd", AWKWARD, ids=["false", "text", "deep", "grammar"])
def test_an_awkward_tool_fails_only_when_it_is_forced(odd):
    chat = Chat(LAMP_ON)
    response = chat.whole(body(tools=[odd, LAMP]))
    assert calls_of(response) == [("lamp", {"on": True})]
    assert [(n["tool"], n["kind"]) for n in response["toolrail"]["notes"]] == [
        ("odd", "uncallable")
    ]
    forced = chat.post(body(tools=[odd], tool_choice="required"))
    assert forced.status_code == 400 and "odd" in forced.json()["error"]["message"]


def test_a_schema_a_hundred_objects_deep_is_served():
    assert "toolrail" not in Chat(LAMP_ON).whole(
        body(tools=[function(parameters=nested(100)), LAMP])
    )


def test_compile_time_is_limited_for_the_whole_request(monkeypatch):
    monkeypatch.setattr(tool_admission, "MAX_COMPILE_SECONDS", -1)
    assert "to compile" in Chat("").post(body(tools=[LAMP])).json()["error"]["message"]


def test_a_schema_in_another_servers_place_is_enforced_or_refused():
    chat = Chat(call_text("odd", {}))
    assert (
        "on"
        in calls_of(chat.whole(body(tools=[function(input_schema=SCHEMA)], toolrail=FORCE)))[0][1]
    )
    for stray in ({**function(), "parameters": SCHEMA}, function(schema=SCHEMA)):
        assert chat.post(body(tools=[stray])).status_code == 400
    flat = {"type": "function", "name": "odd", "schema": SCHEMA}
    text = {"format": {"type": "json_object", "schema": SCHEMA}}
    message = {"role": "system", "content": "", "tools": [LAMP]}
    for fields in ({"tools": [flat]}, {"text": text}, {"input": [message]}):
        assert chat.http.post("/v1/responses", json={"input": "Hi.", **fields}).status_code == 400
    answer = Chat('{"z": 1}').whole(body(response_format=text["format"], max_tokens=200))
    assert not message_of(answer)["content"].startswith('{"z": 1}')


def test_nested_fields_without_effect_are_listed():
    tools = [{**tool("lamp", {}, colour="red"), "weight": 1}]
    response = Chat("Hi.").whole(body(tools=tools, thinking={"type": "enabled", "keep": "all"}))
    expected = ["tools.weight", "tools.function.colour", "thinking.keep"]
    assert response["toolrail"]["ignored_fields"] == expected


def test_harmless_sloppiness_is_served():
    call = {
        "id": "a",
        "type": "function",
        "index": 0,
        "function": {"name": None, "arguments": "{}"},
    }
    messages = [
        {"role": "user", "content": [{"type": "input_text", "text": "Go."}], "tools": []},
        {"role": "assistant", "tool_calls": [call], "annotations": []},
        {"role": "tool", "tool_call_id": "a", "name": "lamp", "content": {"ok": 1}},
    ]
    chat = Chat("Hi.")
    assert "toolrail" not in chat.whole({"messages": messages, "max_tokens": 100.0})
    assert "Go." in chat.runtime.prompt and json.dumps({"ok": 1}) in chat.runtime.prompt
    assert chat.post(body(functions=[])).status_code == 200


def test_a_choice_beside_a_tool_with_a_grammar():
    request = body(
        tools=[custom("g", "[a-z]+", "regex")], structured_outputs={"choice": ["yes", "no"]}
    )
    assert Chat("yes").whole(request)["toolrail"]["probabilities"]["yes"] > 0.5


def test_an_end_token_that_looks_like_text_cannot_end_a_grammars_call():
    tokenizer = make_tokenizer(markers=("<|im_start|>", "<tool_call>", "</s>"))
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    format = Format("mine", call="<tool_call>$name $args", stop="</s>")
    model = vocabulary, Prompter(tokenizer, vocabulary, format=format)
    chat = Chat('<tool_call>g {"input": "a</s>"}</s>', model=model)
    (call,) = message_of(chat.both(body(tools=[custom("g", "[a-z<>/]+", "regex")])))["tool_calls"]
    assert call["custom"]["input"] == "a</s>"
