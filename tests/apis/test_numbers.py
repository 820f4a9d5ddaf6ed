"""No digit of a number changes, on its way to the client or back to the model."""

import json
import random
import re

import pytest
from fastapi.testclient import TestClient

from tests.gateway.faulty import FaultyUpstream, raw_stream
from tests.server.chatting import Chat
from tests.server.harness import serving
from toolrail.gateway import Endpoint, Gateway
from toolrail.server.app import create_app

APIS = ("chat/completions", "responses", "messages")
SCHEMA = {"type": "object", "properties": {"x": {"type": "array", "items": {"type": "number"}}}}
AWKWARD = ["0.1000000000000000055511151231257827", "19.90", "0.0000001", "1e5", "1E-7", "-0", "2.0"]


def numbers(seed, longest):
    chance = random.Random(seed)

    def digits():
        return "".join(chance.choices("0123456789", k=chance.randint(1, longest)))

    return [
        chance.choice(["", "-"])
        + chance.choice(["0", "7" + digits()[:200]])
        + chance.choice(["", f".{digits()}"])
        + chance.choice(["", "", f"e{chance.randint(-40, 40)}", f"E+{chance.randint(0, 9)}"])
        for _ in range(12)
    ]


def arguments(spellings):
    return f'{{"x": [{", ".join(spellings)}]}}'


def call(text):
    return f'<tool_call>\n{{"name": "put", "arguments": {text}}}\n</tool_call>'


def request(api, schema=SCHEMA, old=None, **fields):
    """With `old`, the history has a call with these arguments. "<…>" stands for raw JSON."""
    said = [{"role": "user", "content": "Go."}]
    if api == "messages":
        use = {"type": "tool_use", "id": "a", "name": "put", "input": f"<{old}>"}
        result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
        history = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        fields |= {"tools": [{"name": "put", "input_schema": schema}], "max_tokens": 9000}
    elif api == "responses":
        history = [
            {"type": "function_call", "call_id": "a", "name": "put", "arguments": old},
            {"type": "function_call_output", "call_id": "a", "output": "Done."},
        ]
        fields["tools"] = [{"type": "function", "name": "put", "parameters": schema}]
    else:
        made = {"id": "a", "type": "function", "function": {"name": "put", "arguments": old}}
        history = [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "a", "content": "Done."},
        ]
        fields["tools"] = [{"type": "function", "function": {"name": "put", "parameters": schema}}]
    fields["input" if api == "responses" else "messages"] = said + (history if old else [])
    return re.sub('"<(.*?)>"', lambda raw: raw[1].replace('\\"', '"'), json.dumps(fields))


def listed(text):
    """The last list of numbers in a response, an event stream or a prompt, as it is spelled."""
    return re.findall(r"[^,\s]+", re.findall(r'"x\\?": ?\[([^\]]*)\]', text)[-1])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_client_and_the_next_prompt_get_the_models_digits(api, stream):
    for spellings in (AWKWARD, *(numbers(seed, longest=12) for seed in range(4))):
        chat = Chat(call(arguments(spellings)))
        response = chat.http.post(f"/v1/{api}", content=request(api, stream=stream))
        assert listed(response.text) == spellings


@pytest.mark.parametrize("api", APIS)
def test_history_keeps_numbers_of_any_length(api):
    chat = Chat("Done.")
    for spellings in (AWKWARD, ["9" * 5000], numbers(0, 20), numbers(1, 400)):
        response = chat.http.post(f"/v1/{api}", content=request(api, old=arguments(spellings)))
        assert response.status_code == 200, response.text
        assert listed(chat.runtime.prompt) == spellings


@pytest.mark.parametrize("api", APIS)
def test_a_schemas_numbers_are_shown_and_enforced_as_written(api):
    bound, over = "0.30000000000000000001", "0.30000000000000000002"
    schema = {"properties": {"x": {"items": {"maximum": f"<{bound}>"}, "maxItems": "<2.00>"}}}
    fields = {"toolrail": {"on_conflict": "error"}, "temperature": "<0.70>"}
    for value, status in ((bound, 200), (over, 422)):
        chat = Chat(call(arguments([value])))
        response = chat.http.post(f"/v1/{api}", content=request(api, schema, **fields))
        assert response.status_code == status and value in response.text
        assert f'"maximum": {bound}' in chat.runtime.prompt
        assert chat.runtime.jobs[0].sampling.temperature == 0.7


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_gateway_keeps_numbers_of_any_length(api, stream):
    spellings, upstream = [*AWKWARD, *numbers(2, 200)], FaultyUpstream()
    function = f'{{"name": "put", "arguments": {arguments(spellings)}}}'
    choice = f'{{"message": {{"tool_calls": [{{"function": {function}}}]}}}}'
    upstream.follow(raw_stream(f'{{"choices": [{choice}]}}'))
    with serving(upstream.app) as url, TestClient(create_app(Gateway(Endpoint(url), "m"))) as http:
        sent = request(api, old=arguments(spellings[::-1]), stream=stream)
        assert listed(http.post(f"/v1/{api}", content=sent).text) == spellings
    assert listed(json.dumps(upstream.bodies[0]["messages"])) == spellings[::-1]


def test_a_tool_search_keeps_its_digits():
    search = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
    chat = Chat(call(arguments(AWKWARD)).replace("put", "tool_search"))
    response = chat.http.post("/v1/responses", json={"input": "Go.", "tools": [search]})
    assert listed(response.text.partition('"tool_search_call"')[2]) == AWKWARD
