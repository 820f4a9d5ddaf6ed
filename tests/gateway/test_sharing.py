"""What keeps one client of a gateway from hurting, or seeing, another."""

import asyncio
import json

from fastapi.testclient import TestClient
from starlette.responses import StreamingResponse

from tests.gateway.faulty import Say, refuse
from tests.server.chatting import ROUTE, body
from toolrail.gateway import Endpoint, Gateway, generator
from toolrail.server.app import create_app
from toolrail.server.service import Settings


def dripping(delta):
    async def chunks():
        for _ in range(30):
            yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"
            await asyncio.sleep(0.05)
        yield 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'

    return lambda body: StreamingResponse(chunks(), media_type="text/event-stream")


def test_only_a_delta_that_says_something_puts_off_the_time_out(upstream, gateway_before):
    with gateway_before(upstream.url, timeout=1, retries=0) as front:
        upstream.follow(dripping({"content": ""}), dripping({"content": "a"}))
        assert front.ask(True).error["code"] == "upstream_timeout"
        assert front.ask(True).text == "a" * 30


def test_tools_are_compiled_once_for_all_choices(upstream, front, monkeypatch):
    admitted = []
    monkeypatch.setattr(generator, "admit_tool", lambda tool: admitted.append(tool.name))
    upstream.follow(Say("Hi."))
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert front.http.post("/chat/completions", json=body(n=4, seed=1, tools=tools)).is_success
    assert admitted == ["f"] and {sent["seed"] for sent in upstream.bodies} == {1, 2, 3, 4}


def test_each_key_and_salt_has_its_own_salt_upstream(upstream):
    upstream.follow(Say("Hi."))
    app = create_app(Gateway(Endpoint(upstream.url)), Settings(api_keys=["one", "two"]))
    with TestClient(app) as http:
        for key, salt in [("one", None), ("two", None), ("one", "s"), ("two", "s"), ("one", "s")]:
            http.post(ROUTE, json=body(cache_salt=salt), headers={"x-api-key": key})
        salts = [sent["cache_salt"] for sent in upstream.bodies]
        assert len(set(salts)) == 4 and salts[2] == salts[4]
        upstream.follow(refuse(400, "Unrecognized request argument: cache_salt"), Say("Hi."))
        response = http.post(ROUTE, json=body(), headers={"x-api-key": "one"}).json()
        assert [note["keyword"] for note in response["toolrail"]["notes"]] == ["cache_salt"]


def test_a_count_has_its_keys_salt_upstream(upstream):
    upstream.follow(Say("Hi."))
    app = create_app(Gateway(Endpoint(upstream.url)), Settings(api_keys=["one", "two"]))
    with TestClient(app) as http:
        for route in (ROUTE, "/v1/messages/count_tokens"):
            http.post(route, json=body(), headers={"x-api-key": "one"})
    turn, count = upstream.bodies
    assert count["cache_salt"] == turn["cache_salt"]
