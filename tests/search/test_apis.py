"""Searching in Anthropic's and OpenAI's own shapes."""

import anthropic
import openai
import pytest

from tests.apis.clients import CITY, SWITCH, Messages, Responses, user
from tests.server.chatting import Chat, body, calls_of
from tests.server.harness import call_text, scripted_generator, serving
from toolrail.server.app import create_app

BM25 = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
REGEX = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
HOSTED = {"type": "tool_search", "execution": "server"}
SCHEMAS = {"lamp": SWITCH, "weather": CITY}
TOOLS = [{"name": n, "input_schema": s, "defer_loading": True} for n, s in SCHEMAS.items()]
FUNCTIONS = [
    {"type": "function", "name": n, "parameters": s, "defer_loading": True}
    for n, s in SCHEMAS.items()
]
LIGHT = call_text("lamp", {"on": True})
ASK = user("Is it dark in Paris? Then do something.")
THINKING = {"toolrail": {"thinking": True}}  # Off, this template ends prompts as no history does.


def script(prompt):
    search = BM25["name"] if BM25["name"] in prompt else "tool_search"
    if "Result of lamp" in prompt:
        return "It is lit."
    if "Result of weather" not in prompt:
        found = "Tools loaded: weather" in prompt
        looks = f"Let me look.\n{call_text(search, {'query': 'weather'})}"
        return call_text("weather", {"city": "Paris"}) if found else looks
    return LIGHT if '"boolean"' in prompt else call_text(search, {"query": "lamp"})


@pytest.fixture(scope="module")
def server():
    generator = scripted_generator(script)
    with serving(create_app(generator)) as url:
        yield url, generator.runtime


def types(parts):
    return [part["type"] if isinstance(part, dict) else part.type for part in parts]


def assert_each_prompt_extends_the_last(runtime):
    prompts = [runtime.text(job.prompt) for job in runtime.jobs]
    assert len(prompts) == 5 and all(map(str.startswith, prompts[1:], prompts))


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_client_finishes_three_turns(server, stream):
    url, runtime = server
    runtime.jobs.clear()
    api, messages, seen = anthropic.Anthropic(base_url=url[:-3], api_key="-").messages, [ASK], []
    for _ in range(3):
        request = {"model": "any", "max_tokens": 200, "tools": [BM25, *TOOLS], "messages": messages}
        if stream:
            with api.stream(**request, extra_body=THINKING) as events:
                reply = events.get_final_message()
        else:
            reply = api.create(**request, extra_body=THINKING)
        assert "ignored_fields" not in reply.model_extra.get("toolrail", {})
        seen.append(types(reply.content))
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": f"Result of {block.name}"}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, user(results)]
    found = ["server_tool_use", "tool_search_tool_result", "tool_use"]
    assert seen == [["text", *found], found, ["text"]] and reply.content[0].text == "It is lit."
    use, result, _ = messages[3]["content"]
    assert (use.name, use.input, use.id) == (BM25["name"], {"query": "lamp"}, result.tool_use_id)
    assert [each.tool_name for each in result.content.tool_references] == ["lamp"]
    assert_each_prompt_extends_the_last(runtime)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_openais_client_finishes_three_turns(server, stream, stored):
    url, runtime = server
    runtime.jobs.clear()
    api, seen = openai.OpenAI(base_url=url, api_key="-").responses, []
    request = {"model": "any", "tools": [HOSTED, *FUNCTIONS], "input": [ASK]}
    for _ in range(3):
        if stream:
            with api.stream(**request) as events:
                reply = events.get_final_response()
        else:
            reply = api.create(**request)
        seen.append(reply.output)
        results = [
            {"type": "function_call_output", "call_id": i.call_id, "output": f"Result of {i.name}"}
            for i in reply.output
            if i.type == "function_call"
        ]
        request["input"] = results if stored else [*request["input"], *reply.output, *results]
        request |= {"previous_response_id": reply.id} if stored else {}
    found = ["tool_search_call", "tool_search_output", "function_call"]
    assert list(map(types, seen)) == [["message", *found], found, ["message"]]
    call, output, _ = seen[1]
    assert (call.execution, call.arguments) == ("server", {"query": "lamp"})
    assert [each.to_dict() for each in output.tools] == FUNCTIONS[:1]
    assert_each_prompt_extends_the_last(runtime)


@pytest.mark.parametrize("text", ["The lamp, please.", "It is dark."])
def test_a_result_names_each_deferred_tool_before_its_first_call(text):
    client, request = (
        Messages(LIGHT),
        {"tools": [BM25, *TOOLS], "messages": [user(text)], **THINKING},
    )
    _, result, call = content = client.both(**request)["content"]
    assert result["content"]["tool_references"] == [{"type": "tool_reference", "tool_name": "lamp"}]
    counted = client.http.post("/v1/messages/count_tokens", json=request).json()["input_tokens"]
    assert counted == len(client.runtime.jobs[0].prompt)
    done = {"type": "tool_result", "tool_use_id": call["id"], "content": "Done."}
    request["messages"] += [{"role": "assistant", "content": content}, user([done])]
    assert types(client.whole(**request)["content"]) == ["tool_use"]
    assert client.runtime.prompt.count('"boolean"') == 1 and '"exact"' not in client.runtime.prompt


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"pattern": "^LA.p$"}, "lamp"),
        ({"query": "l.mp"}, "lamp"),
        ({"pattern": "("}, "invalid_tool_input"),
        ({}, "invalid_tool_input"),
    ],
)
def test_a_search_by_pattern(given, expected):
    client = Messages(
        lambda prompt: "Hm." if "|>tool" in prompt else call_text(REGEX["name"], given)
    )
    _, result, _ = client.both(tools=[REGEX, *TOOLS])["content"]
    found = result["content"]
    assert (found.get("error_code") or found["tool_references"][0]["tool_name"]) == expected


def test_a_search_that_the_client_sees_counts_as_usage_and_spends_max_tokens():
    client, request = Messages(script), {"tools": [BM25, *TOOLS], "messages": [ASK]}
    spent = client.whole(**request)["usage"]["output_tokens"]
    assert spent == client.runtime.steps
    cut = client.both(**request, max_tokens=spent - 5)
    assert (cut["stop_reason"], cut["usage"]["output_tokens"]) == ("max_tokens", spent - 5)
    assert "tool_use" not in types(cut["content"])


def test_a_required_search_is_made_once():
    client = Messages(
        lambda prompt: LIGHT if "|>tool" in prompt else call_text(BM25["name"], {"query": "lamp"})
    )
    reply = client.whole(tools=[BM25, *TOOLS], tool_choice={"type": "tool", "name": BM25["name"]})
    assert types(reply["content"]) == ["server_tool_use", "tool_search_tool_result", "tool_use"]


def test_a_withdrawn_tool_is_neither_found_nor_called():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "lamp"}}
    messages = [user("Hi."), {"role": "system", "content": [removal]}, user("The lamp.")]
    client = Messages(LIGHT)
    assert types(client.whole(tools=[BM25, *TOOLS], messages=messages)["content"]) == ["text"]
    assert '"boolean"' not in client.runtime.prompt


def test_a_found_tool_keeps_its_namespace():
    home = {
        "type": "namespace",
        "name": "home",
        "description": "A house.",
        "tools": FUNCTIONS[::-1],
    }
    client = Responses(call_text("home__lamp", {"on": True}))
    _, found, call = output = client.both(tools=[HOSTED, home], input="The lamp.")["output"]
    assert found["tools"] == [{**home, "tools": FUNCTIONS[:1]}] and call["namespace"] == "home"
    before = client.runtime.prompt
    client.whole(tools=[HOSTED, home], input=[user("The lamp."), *output])
    assert (
        client.runtime.prompt.startswith(before) and client.runtime.prompt.count('"boolean"') == 1
    )


@pytest.mark.parametrize(
    "change",
    [{"allowed_callers": ["programmatic"]}, {"defer_loading": False, "parameters": CITY}],
)
def test_an_old_search_does_not_undo_a_change_to_its_tool(change):
    client = Responses(LIGHT)
    found = client.whole(tools=[HOSTED, FUNCTIONS[0]], input="The lamp.")["output"][:2]
    reply = client.whole(tools=[HOSTED, FUNCTIONS[0] | change], input=[user("The lamp."), *found])
    assert types(reply["output"]) == ["message"] and '"boolean"' not in client.runtime.prompt


def test_a_hosted_programs_items_are_left_out_of_the_history():
    items = [{"type": kind, "call_id": "p"} for kind in ("program", "program_output")]
    reply = Responses("Hi.").whole(input=[ASK, *items])
    assert reply["toolrail"]["ignored_fields"] == ["input.1", "input.2"]


def test_allowed_callers_hold_inside_a_function_and_in_a_message():
    marked = {"name": "lamp", "parameters": SWITCH, "allowed_callers": ["programmatic"]}
    chat, tools = Chat(LIGHT), [{"type": "function", "function": marked}]
    for request in (body(tools=tools), {"messages": [{"role": "system", "tools": tools}, ASK]}):
        assert not calls_of(chat.whole(request)) and '"boolean"' not in chat.runtime.prompt


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("is_direct", [False, True])
def test_a_tool_for_programs_alone_is_not_called(deferred, is_direct):
    def fields(program):
        return {"defer_loading": deferred, "allowed_callers": [program, *["direct"] * is_direct]}

    messages = Messages(LIGHT).whole(tools=[BM25, TOOLS[0] | fields("code_execution_20260120")])
    response = Responses(LIGHT).whole(tools=[HOSTED, FUNCTIONS[0] | fields("programmatic")])
    chat = Chat(LIGHT).whole(body(tools=[FUNCTIONS[1], FUNCTIONS[0] | fields("programmatic")]))
    assert ("tool_use" in types(messages["content"])) == is_direct
    assert ("function_call" in types(response["output"])) == bool(calls_of(chat)) == is_direct
    for reply in (messages, response, chat):
        notes = reply.get("toolrail", {}).get("notes", ())
        assert [note["keyword"] for note in notes] == ([] if is_direct else ["allowed_callers"])
