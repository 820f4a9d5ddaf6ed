"""Searching on Chat Completions and in Python, where the client is shown none of it."""

from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

import toolrail
from tests.apis.clients import Messages, Responses
from tests.server.chatting import LAMP, WEATHER, Chat, body, calls_of, message_of, reason_of, tool
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.constraint import caching
from toolrail.gateway import Endpoint, Gateway
from toolrail.server.app import create_app
from toolrail.server.service import Settings

REFUND = tool("refund", {"amount": {"type": "integer", "maximum": 100}})
BROKEN = tool("broken", {"a": {"$ref": "#/nowhere"}})
DEFERRED = [{**each, "defer_loading": True} for each in (LAMP, WEATHER, REFUND, BROKEN)]
SEARCH, LIGHT = call_text("tool_search", {"query": "lamp"}), call_text("lamp", {"on": True})
LIT = [("lamp", {"on": True})]


def searches_first(prompt):
    return LIGHT if '"boolean"' in prompt else SEARCH


@pytest.fixture(scope="module")
def upstream():
    generator = scripted_generator(lambda prompt: generator.script(prompt), strict_level="off")
    with serving(create_app(generator)) as url:
        yield url, generator


@pytest.fixture(params=["local", "gateway"])
def chatting(request, upstream):
    def before(script):
        chat = Chat(script)
        if request.param == "gateway":
            url, generator = upstream
            generator.script = script if callable(script) else lambda prompt: script
            chat.runtime = generator.runtime
            chat.http = clients.enter_context(TestClient(create_app(Gateway(Endpoint(url)))))
        return chat

    with ExitStack() as clients:
        yield before


def test_the_model_searches_and_the_client_sees_only_the_call(chatting):
    chat = chatting(searches_first)
    response = chat.both(body("It is dark.", tools=DEFERRED))
    assert calls_of(response) == LIT and not message_of(response)["content"]
    assert "Tools loaded: lamp" in chat.runtime.prompt and "weather" not in chat.runtime.prompt
    (search,) = response["toolrail"]["searches"]
    assert (search["arguments"], search["found"]) == ({"query": "lamp"}, ["lamp"])
    assert response["toolrail"].keys() <= {"searches", "discarded", "pressure"}


def test_usage_leaves_out_a_search_that_the_client_does_not_see():
    chat = Chat(searches_first)
    response = chat.whole(body("It is dark.", tools=DEFERRED))
    first, last = (len(job.prompt) for job in chat.runtime.jobs)
    alone = Chat(LIGHT).whole(body(tools=[LAMP]))["usage"]["completion_tokens"]
    assert (response["usage"]["prompt_tokens"], response["usage"]["completion_tokens"]) == (
        last,
        alone,
    )
    rest = {"prompt_tokens": first, "completion_tokens": chat.runtime.steps - alone}
    assert response["toolrail"]["discarded"] == rest


def test_what_the_user_says_loads_tools_and_later_turns_keep_the_prefix():
    chat = Chat(searches_first)
    request = body("Turn on the lamps.", tools=DEFERRED)
    said = message_of(chat.whole(request))
    (first,) = chat.runtime.jobs
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Done."}
    request["messages"] += [said, result, {"role": "user", "content": "And the weather?"}]
    chat.whole(request)
    assert chat.runtime.prompt.startswith(chat.runtime.text(first.prompt))
    assert [chat.runtime.prompt.count(word) for word in ('"boolean"', '"city": {', "refund")] == [
        1,
        1,
        0,
    ]


def test_a_tool_that_was_called_is_loaded_again_from_standard_fields(chatting):
    chat = chatting(searches_first)
    call = {"id": "1", "type": "function", "function": {"name": "lamp", "arguments": "{}"}}
    request = body("It is dark.", tools=DEFERRED)
    request["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
    ]
    response = chat.whole(request)
    assert calls_of(response) == LIT and "searches" not in response.get("toolrail", {})


def test_a_call_by_exact_name_loads_the_tool_and_is_checked(chatting):
    response = chatting(LIGHT).both(body(tools=DEFERRED))
    assert calls_of(response) == LIT and "conflicts" not in response.get("toolrail", {})
    for name, arguments in (("refund", {"amount": 250}), ("broken", {"a": 1}), ("lump", {})):
        response = chatting(call_text(name, arguments)).whole(body("Pay 250.", tools=DEFERRED))
        (conflict,) = response["toolrail"]["conflicts"]
        assert not calls_of(response) and (conflict["tool"], conflict["outcome"]) == (
            name,
            "declined",
        )


def test_a_custom_tool_is_called_by_name():
    tools = [{"type": "custom", "custom": {"name": "say"}, "defer_loading": True}]
    response = Chat(call_text("say", {"input": "Hi"})).both(body(tools=tools))
    assert message_of(response)["tool_calls"][0]["custom"] == {"name": "say", "input": "Hi"}


@pytest.mark.parametrize("choice", ["required", {"function": {"name": "lamp"}}])
def test_tool_choice_reaches_deferred_tools(chatting, choice):
    assert calls_of(chatting(searches_first).whole(body(tools=DEFERRED, tool_choice=choice))) == LIT


def test_searches_are_bounded(chatting):
    chat = chatting(SEARCH)
    response = chat.both(body(tools=DEFERRED))
    errors = [search["error"] for search in response["toolrail"]["searches"]]
    assert errors == [None] * 4 + ["too_many_requests"]
    assert reason_of(response) == "stop" and "found no tool" in message_of(response)["content"]
    refusal = chat.post(body(tools=DEFERRED, tool_choice="required"))
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (422, "searches_exhausted")


@pytest.mark.parametrize("options", [{}, {"stream_calls": "eager"}])
def test_text_joins_across_a_search_and_calls_beside_one_are_not_sent(options):
    def script(prompt):
        beside = call_text("weather", {"city": "Paris"})
        return "None fits." if "Tools loaded" in prompt else f"Let me look.\n{beside}\n{SEARCH}"

    response = Chat(script).both(body(tools=[WEATHER, DEFERRED[0]], toolrail=options))
    assert message_of(response) == {"role": "assistant", "content": "Let me look.\n\nNone fits."}


def test_only_the_tools_that_are_found_are_compiled(monkeypatch):
    built, build = [], caching.build_shape
    monkeypatch.setattr(caching, "build_shape", lambda s, **k: built.append(s) or build(s, **k))
    tools = [tool(f"chore_{n}", {f"unseen_{n}": {"type": "null"}}) for n in range(1500)]
    chat = Chat(call_text("chore_77", {"unseen_77": None}), Settings(defer_tools=10))
    assert calls_of(chat.whole(body("Do 77.", tools=tools))) == [("chore_77", {"unseen_77": None})]
    keys = {key for schema in built for key in schema.get("properties", ())}
    assert keys - {"query"} == {"unseen_77"}


def test_deferred_tools_have_a_limit_of_their_own():
    chat = Chat("Hi.", Settings(max_tools=1, max_deferred_tools=3))
    assert chat.post(body(tools=[LAMP, *DEFERRED[1:]])).status_code == 200
    assert "4 deferred tools; the limit is 3" in chat.post(body(tools=DEFERRED)).text
    assert "2 tools; the limit is 1" in chat.post(body(tools=[LAMP, WEATHER])).text
    assert "declared twice" in chat.post(body(tools=[LAMP, DEFERRED[0]])).text


def test_defer_tools_applies_only_above_its_number_and_takes_no_tools_name():
    chat, own = Chat(SEARCH, Settings(defer_tools=2)), tool("tool_search", {"query": {}})
    for tools, is_shown in (([own, WEATHER], True), ([own, WEATHER, LAMP], False)):
        assert calls_of(chat.whole(body(tools=tools))) == [("tool_search", {"query": "lamp"})]
        assert ("weather" in chat.runtime.prompt) == is_shown


def test_defer_tools_shows_other_apis_clients_no_search():
    tools = [{"type": "function", **each["function"]} for each in (LAMP, WEATHER)]
    options = {"tools": tools, "toolrail": {"defer_tools": 1}}
    assert [b["type"] for b in Messages(searches_first).both(**options)["content"]] == ["tool_use"]
    output = Responses(searches_first).both(**options)["output"]
    assert [item["type"] for item in output] == ["function_call"]


def test_python_functions_are_deferred_and_run(upstream):
    def lamp(on: bool):
        return "It is lit."

    url, generator = upstream
    generator.script = lambda prompt: "Done." if "It is lit." in prompt else searches_first(prompt)
    with toolrail.load(url) as model:
        assert model.run("It is dark.", tools=[lamp], defer_tools=0).content == "Done."
        assert [call.name for call in model.chat("It is dark.", tools=DEFERRED).calls] == ["lamp"]
        assert "Tools loaded: lamp" in generator.runtime.prompt
        generator.script = lambda prompt: LIGHT
        assert not model.chat("Lamp.", tools=[WEATHER, {**LAMP, "allowed_callers": []}]).calls
