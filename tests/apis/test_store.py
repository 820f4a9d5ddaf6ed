"""`previous_response_id` and `item_reference`."""

import pytest
from fastapi.testclient import TestClient

from tests.apis.clients import CITY, Responses, user
from tests.server.harness import call_text, scripted_generator
from toolrail.server import store
from toolrail.server.app import create_app
from toolrail.server.service import Settings

TOOLS = [{"type": "function", "name": "weather", "parameters": CITY, "strict": False}]
TURN = f"<think>\nHm.\n</think>\n\nOne moment.\n{call_text('weather', {'city': 'Paris'})}"


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def server(**settings):
    return TestClient(create_app(scripted_generator("Hi."), Settings(**settings)))


def post(http, key="a", **request):
    return http.post("/v1/responses", json={"input": "Go.", **request}, headers={"x-api-key": key})


@pytest.mark.parametrize("stream", [False, True])
def test_stored_turns_give_the_prompt_that_replaying_them_does(stream):
    client = Responses(lambda prompt: "Sunny." if "21 degrees" in prompt else TURN)
    request = {"tools": TOOLS, "instructions": "Only this once."}
    first = client.events(**request)[-1]["response"] if stream else client.whole(**request)
    output = first["output"]
    result = {"type": "function_call_output", "call_id": output[-1]["call_id"]}
    result["output"] = "21 degrees"
    prompts = []
    for fields in (
        {"input": [user("Hello."), *output, result]},
        {"input": [user("Hello."), *map(reference, output), result]},
        {"input": [result], "previous_response_id": first["id"]},
    ):
        second = client.whole(tools=TOOLS, **fields)
        prompts.append(client.runtime.prompt)
    assert len(set(prompts)) == 1 and second["previous_response_id"] == first["id"]
    client.whole(previous_response_id=second["id"], input="Thanks.")
    assert all(said in client.runtime.prompt for said in ("Hello.", "21 degrees", "Sunny."))


def test_only_the_same_key_finds_what_was_stored():
    http = server(api_keys=["a", "b"])
    kept, unkept = post(http).json(), post(http, store=False).json()
    for key, response, is_found in (("a", kept, True), ("b", kept, False), ("a", unkept, False)):
        status = post(http, key, previous_response_id=response["id"]).status_code
        assert status == (200 if is_found else 404)
        later = post(http, key, input=[user("Go."), reference(response["output"][0]), user("On.")])
        notes = later.json().get("toolrail", {}).get("notes", [])
        assert [note["pointer"] for note in notes] == ([] if is_found else ["/input/1"])


def test_old_responses_go_and_no_key_crowds_out_another(monkeypatch):
    monkeypatch.setattr(store, "BYTES_PER_TENANT", 3000)
    http = server(api_keys=["a", "b"])
    other, *own = [post(http, key).json()["id"] for key in "baaaaaa"]
    asked = (("b", other), ("a", own[0]), ("a", own[-1]))
    statuses = [post(http, key, previous_response_id=id).status_code for key, id in asked]
    assert statuses == [200, 404, 200]


def test_references_cannot_outgrow_the_body_limit():
    http = server(max_body_bytes=2000)
    item = {"id": post(http).json()["output"][0]["id"]}
    response = post(http, input=[item] * 20)
    assert (response.status_code, response.json()["error"]["param"]) == (413, "input")


def test_an_items_id_names_no_response():
    http = server()
    (item,) = post(http, "a").json()["output"]
    assert post(http, "a", previous_response_id=item["id"]).status_code == 404
