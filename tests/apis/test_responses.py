import json

import pytest

from tests.apis.clients import CITY, SWITCH, Responses, user
from tests.server.chatting import FORCE
from tests.server.harness import call_text

WEATHER = {"type": "function", "name": "weather", "parameters": CITY, "strict": False}
LAMP = {"type": "function", "name": "lamp", "parameters": SWITCH, "strict": False}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": CITY}
PARIS = call_text("weather", {"city": "Paris"})
LIGHT = call_text("lamp", {"on": True})
HISTORY = [user("Hello."), {"role": "assistant", "content": "Hi."}, user("Go on.")]


def names(response):
    return [item["name"] for item in response["output"] if "name" in item]


def test_reasoning_text_and_calls_become_items_in_order():
    client = Responses(f"<think>\nHm.\n</think>\n\nOne moment.\n{PARIS}\n{LIGHT}")
    response = client.both(tools=[WEATHER, LAMP], instructions="Be brief.")
    thought, message, first, second = response["output"]
    assert thought["content"] == [{"type": "reasoning_text", "text": "Hm."}]
    assert message["content"][0]["text"] == "One moment."
    assert json.loads(first["arguments"]) == {"city": "Paris"}
    assert first["call_id"] != second["call_id"]
    assert response["status"] == "completed"
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] > 0
    assert "system\nBe brief." in client.runtime.prompt


def test_masks_force_a_valid_call():
    response = Responses(call_text("lamp", {"on": "yes"})).both(tools=[LAMP], toolrail=FORCE)
    assert isinstance(json.loads(response["output"][0]["arguments"])["on"], bool)


def test_a_cut_call_is_never_done():
    client = Responses(call_text("weather", {"city": "x" * 200}))
    response = client.both(tools=[WEATHER], max_output_tokens=40)
    assert response["output"] == []
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    request = {"tools": [WEATHER], "max_output_tokens": 40}
    assert not any("item" in event or "delta" in event for event in client.events(**request))
    kinds = [e["type"] for e in client.events(**request, toolrail={"stream_calls": "eager"})]
    assert "response.output_item.added" in kinds
    assert not any(kind.endswith(".done") for kind in kinds)


def test_cut_text_is_incomplete():
    response = Responses("x" * 50).both(max_output_tokens=5)
    assert response["status"] == response["output"][0]["status"] == "incomplete"


def test_output_replayed_without_ids_or_status_keeps_the_whole_prefix():
    client = Responses([f"One moment.\n{PARIS}", "Sunny."])
    first = client.whole(tools=[WEATHER])
    replayed = [{k: v for k, v in i.items() if k not in ("id", "status")} for i in first["output"]]
    output = [{"type": "input_text", "text": "21 degrees"}]
    result = {"type": "function_call_output", "call_id": replayed[1]["call_id"], "output": output}
    second = client.whole(tools=[WEATHER], input=[user("Hello."), *replayed, result])
    assert f"One moment.\n{PARIS}<|im_end|>\n<|im_start|>tool\n21 degrees" in client.runtime.prompt
    cached = second["usage"]["input_tokens_details"]["cached_tokens"]
    assert cached >= first["usage"]["total_tokens"]


def test_what_has_no_effect_is_reported():
    response = Responses("Hi.").both(
        input=[{"type": "web_search_call", "status": "completed"}, user("Hello.")],
        tools=[WEATHER, {"type": "web_search"}],
        reasoning={"summary": "auto"},
        text={"verbosity": "low"},
        include=["reasoning.encrypted_content"],
        prompt_cache_key="abc",
        store=False,
    )
    ignored = {"prompt_cache_key", "include", "text.verbosity", "reasoning.summary", "input.0"}
    assert set(response["toolrail"]["ignored_fields"]) == ignored
    assert [(n["tool"], n["kind"]) for n in response["toolrail"]["notes"]] == [
        ("web_search", "uncallable")
    ]


def test_namespaces_keep_tools_of_one_name_apart():
    tools = [
        {"type": "namespace", "name": name, "description": f"All of {name}.", "tools": [LAMP]}
        for name in ("hall", "mcp__shed__")
    ]
    client = Responses(call_text("mcp__shed__lamp", {"on": True}))
    (call,) = client.both(tools=tools)["output"]
    assert (call["namespace"], call["name"]) == ("mcp__shed__", "lamp")
    assert "All of hall." in client.runtime.prompt
    client.whole(tools=tools, input=[user("Hello."), call])
    assert call_text("mcp__shed__lamp", {"on": True}) in client.runtime.prompt


@pytest.mark.parametrize(
    "format",
    [
        {"type": "text"},
        {"type": "grammar", "syntax": "regex", "definition": 'say "[a-z]+"\\n!'},
        {"type": "grammar", "syntax": "lark", "definition": 'start: "say " /"[a-z]+"/ "\\n!"'},
    ],
)
def test_a_custom_tool_gets_raw_text(format):
    tools = [{"type": "custom", "name": "script", "format": format}]
    client = Responses(call_text("script", {"input": 'say "hi"\n!'}))
    (call,) = client.both(tools=tools)["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", 'say "hi"\n!')
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Said."}
    client.whole(tools=tools, input=[user("Hello."), call, result])
    assert "tool\nSaid." in client.runtime.prompt


def test_a_deferred_tool_is_callable_once_a_search_loads_it():
    tools = [SEARCH, {**LAMP, "defer_loading": True}]
    client = Responses(call_text("tool_search", {"city": "lamp"}))
    (search,) = client.both(tools=tools)["output"]
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"city": "lamp"})
    assert '"lamp"' not in client.runtime.prompt
    found = {"type": "tool_search_output", "call_id": search["call_id"], "tools": tools[1:]}
    client = Responses(LIGHT)
    assert names(client.both(tools=tools, input=[user("Hi."), *[search, found] * 2])) == ["lamp"]
    assert client.runtime.prompt.count('"boolean"') == 1


def test_a_tool_added_again_takes_its_new_schema():
    again = {**LAMP, "parameters": CITY}
    added = {"type": "additional_tools", "role": "developer", "tools": [again]}
    response = Responses(LIGHT).whole(tools=[LAMP], input=[*HISTORY, added], toolrail=FORCE)
    assert [*json.loads(response["output"][0]["arguments"])] == ["city"]


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        ("none", []),
        ("required", ["weather"]),
        ({"type": "function", "name": "lamp"}, ["lamp"]),
        ({"type": "allowed_tools", "mode": "auto", "tools": [LAMP]}, ["lamp"]),
    ],
)
def test_tool_choice(choice, called):
    client = Responses(f"{PARIS}\n{PARIS}")
    response = client.whole(
        tools=[WEATHER, LAMP], tool_choice=choice, parallel_tool_calls=False, toolrail=FORCE
    )
    assert names(response) == called


def test_text_format_constrains_the_answer():
    text = {"format": {"type": "json_schema", "name": "switch", "schema": SWITCH}}
    (message,) = Responses('{"on": 1}').both(text=text)["output"]
    assert isinstance(json.loads(message["content"][0]["text"])["on"], bool)


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"input": []}, "input"),
        ({"input": [user([IMAGE])]}, "input.0.content.0"),
        ({"input": [{"id": "msg_1"}]}, "input"),
        ({"input": [{"type": ["message"]}]}, "input.0.type"),
        ({"input": [{"type": "function_call_output", "output": ""}]}, "input.0.call_id"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools.0.name"),
        ({"tools": [{"type": "functoin", "name": "a"}]}, "tools.0.type"),
        ({"tools": [{**LAMP, "parameters": 3, "strict": True}]}, "tools"),
        ({"tools": [LAMP, LAMP]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [LAMP], "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        (
            {
                "tools": [
                    {**LAMP, "name": "hall__lamp"},
                    {"type": "namespace", "name": "hall", "tools": [LAMP]},
                ]
            },
            "tools.1.tools.0",
        ),
    ],
)
def test_refusals_name_the_field(fields, param):
    error = Responses("Hi.").refusal(**fields)["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
