import json

import pytest

from tests.apis.clients import CITY, SWITCH, Messages, user
from tests.server.chatting import FORCE
from tests.server.harness import call_text

WEATHER = {"name": "weather", "input_schema": CITY}
LAMP = {"name": "lamp", "input_schema": SWITCH}
DEFERRED_LAMP = {**LAMP, "defer_loading": True}
PARIS = call_text("weather", {"city": "Paris"})
LIGHT = call_text("lamp", {"on": True})
HISTORY = [user("Hello."), {"role": "assistant", "content": "Hi."}, user("Go on.")]


def names(response):
    return [block["name"] for block in response["content"] if block["type"] == "tool_use"]


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def change(kind, name):
    block = {"type": kind, "tool": {"type": "tool_reference", "name": name}}
    return {"role": "system", "content": [block]}


def round_trip(result):
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Paris"}}
    answer = {"type": "tool_result", "tool_use_id": "toolu_1", "content": result}
    return [user("Hello."), {"role": "assistant", "content": [use]}, user([answer])]


def test_thinking_text_and_calls_become_blocks_in_order():
    client = Messages(f"<think>\nHm.\n</think>\n\nOne moment.\n{PARIS}\n{LIGHT}")
    response = client.both(tools=[WEATHER, LAMP], thinking={"type": "adaptive"})
    thought, words, first, second = response["content"]
    assert thought["thinking"] == "Hm." and thought["signature"]
    assert words == text("One moment.")
    assert (first["input"], second["input"]) == ({"city": "Paris"}, {"on": True})
    assert response["stop_reason"] == "tool_use"


def test_thinking_is_off_unless_asked_for():
    assert Messages("<think>\nHm.\n</think>\n\nHi.").both()["content"] == [text("Hi.")]


def test_a_stop_sequence_is_named():
    response = Messages("One. Two.").both(stop_sequences=[" Two"])
    assert response["content"] == [text("One.")]
    assert (response["stop_reason"], response["stop_sequence"]) == ("stop_sequence", " Two")


def test_a_cut_call_never_stops_its_block():
    client = Messages(call_text("weather", {"city": "x" * 200}))
    response = client.both(tools=[WEATHER], max_tokens=40)
    assert (response["content"], response["stop_reason"]) == ([], "max_tokens")


def test_a_changing_billing_line_leaves_the_prefix_cached():
    client = Messages("Hi.")
    usages = [
        client.whole(system=system)["usage"]
        for system in (
            [text("x-anthropic-billing-header: cch=aaaaa;"), text("Be brief.", cache_control={})],
            "x-anthropic-billing-header: cch=bbbbb;\nBe brief.",
        )
    ]
    assert "billing" not in client.runtime.prompt
    assert usages[1]["cache_read_input_tokens"] + usages[1]["input_tokens"] == len(
        client.runtime.jobs[-1].prompt
    )
    assert usages[1]["cache_read_input_tokens"] == usages[0]["input_tokens"]


def test_counting_agrees_with_usage():
    client = Messages("Hi.")
    request = {"messages": round_trip("Sunny."), "tools": [WEATHER], "system": "Be brief."}
    counted = client.http.post("/v1/messages/count_tokens?beta=true", json=request).json()
    assert counted == {"input_tokens": client.whole(**request)["usage"]["input_tokens"]}


def test_every_textual_block_reaches_the_model():
    document = {"type": "document", "title": "Almanac", "source": {"type": "text", "data": "Dry."}}
    found = {"type": "search_result", "source": "met", "title": "Wind", "content": [text("Calm.")]}
    messages = round_trip([text("Sunny."), document, found])
    messages[-1]["content"].append(text("And Rome?"))
    client = Messages("Hi.")
    example = {**WEATHER, "input_examples": [{"city": "Oslo"}]}
    client.whole(tools=[example], messages=[*messages, {"role": "system", "content": "Be brief."}])
    wanted = ["Oslo", PARIS, "Sunny.", "Almanac", "Dry.", "Calm.", "And Rome?", "Be brief."]
    places = [client.runtime.prompt.index(words) for words in wanted]
    assert places == sorted(places)


def test_a_system_message_can_be_cleared_by_the_next_user_message():
    client = Messages("Hi.")
    passing = {"role": "system", "content": "Just now.", "clear_at": "next_user_message"}
    client.whole(messages=[HISTORY[0], passing])
    assert "Just now." in client.runtime.prompt
    client.whole(messages=[HISTORY[0], passing, *HISTORY[1:]])
    assert "Just now." not in client.runtime.prompt


INLINE = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": LAMP}}
HOSTED_SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}


@pytest.mark.parametrize(
    ("tools", "messages", "called"),
    [
        ([DEFERRED_LAMP], HISTORY, "weather"),
        ([DEFERRED_LAMP], [*HISTORY, change("tool_addition", "lamp")], "lamp"),
        ([DEFERRED_LAMP], round_trip([{"type": "tool_reference", "tool_name": "lamp"}]), "lamp"),
        ([DEFERRED_LAMP, HOSTED_SEARCH], HISTORY, "lamp"),
        ([], [*HISTORY, {"role": "system", "content": [INLINE]}], "lamp"),
        ([LAMP], [*HISTORY, change("tool_addition", "lamp")], "lamp"),
        ([LAMP], [*HISTORY, change("tool_removal", "lamp")], "weather"),
        (
            [LAMP],
            [*HISTORY, change("tool_removal", "lamp"), change("tool_addition", "lamp")],
            "lamp",
        ),
    ],
)
def test_a_tool_is_callable_just_while_it_is_on_offer(tools, messages, called):
    response = Messages(LIGHT).whole(tools=[WEATHER, *tools], messages=messages, toolrail=FORCE)
    assert names(response) == [called]


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        ({"type": "none"}, []),
        ({"type": "auto"}, ["weather", "weather"]),
        ({"type": "any", "disable_parallel_tool_use": True}, ["weather"]),
        ({"type": "tool", "name": "lamp"}, ["lamp"]),
    ],
)
def test_tool_choice(choice, called):
    client = Messages(f"{PARIS}\n{PARIS}")
    assert names(client.whole(tools=[WEATHER, LAMP], tool_choice=choice)) == called


def test_output_config_constrains_the_answer():
    output = {"format": {"type": "json_schema", "schema": SWITCH}}
    (block,) = Messages('{"on": 1}').both(output_config=output)["content"]
    assert isinstance(json.loads(block["text"])["on"], bool)


def test_what_has_no_effect_is_reported():
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    report = Messages("Hi.").whole(tools=tools, metadata={"user_id": "a"})["toolrail"]
    assert report["ignored_fields"] == ["metadata"]
    assert [(n["tool"], n["kind"]) for n in report["notes"]] == [("web_search", "uncallable")]


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": [user([IMAGE])]}, "messages.0.content.0: This 'image' block"),
        ({"messages": [user([{**IMAGE, "type": "document"}])]}, "'document' block"),
        ({"messages": [user([{"type": "tool_result"}])]}, "tool_use_id"),
        ({"messages": [{"role": "user"}]}, "messages.0.content"),
        ({"messages": HISTORY[:2]}, "can't be continued"),
        ({"messages": [*HISTORY, change("tool_addition", "lamp")]}, "No tool named 'lamp'"),
        ({"tools": [{"name": "lamp"}]}, "tools.0.input_schema"),
        ({"tools": [LAMP, DEFERRED_LAMP]}, "declared twice"),
        ({"tools": [LAMP], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
    ],
)
def test_refusals_have_anthropics_shape(fields, words):
    body = Messages("Hi.").refusal(**fields)
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert words in body["error"]["message"]
