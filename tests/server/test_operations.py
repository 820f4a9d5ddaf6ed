"""Keys, limits, disconnects, logs, metrics and recordings."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.chatting import LAMP, ROUTE, WEATHER, Chat, body, calls_of, message_of, tool
from tests.server.harness import call_text, scripted_generator, serving, wait_until
from toolrail.generation import plan
from toolrail.server.app import create_app
from toolrail.server.service import Settings

ENDLESS = "blah " * 10_000
LAMP_ON = call_text("lamp", {"on": True})


def test_api_keys(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "toolrail")
    chat = Chat("Hi.", Settings(api_keys=["key-one", "key-two"], record=tmp_path / "log"))

    def status(headers):
        return chat.http.post(ROUTE, json=body(), headers=headers).status_code

    assert status({"authorization": "Bearer key-one"}) == status({"x-api-key": "key-two"}) == 200
    assert (
        status({}) == status({"authorization": "Bearer key-on"}) == status({"x-api-key": ""}) == 401
    )
    assert [chat.http.get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
    assert "key-" not in caplog.text + (tmp_path / "log").read_text()


def test_size_limits():
    chat = Chat("Hi.", Settings(max_body_bytes=1000, max_tools=1))
    assert chat.post(body("x" * 1000)).status_code == 413
    assert chat.http.post(ROUTE, content=iter([b" " * 600] * 2)).status_code == 413
    assert chat.post(body(tools=[LAMP, WEATHER])).json()["error"]["code"] == "too_many_tools"


def test_a_full_queue_refuses_until_a_client_leaves():
    generator = scripted_generator(ENDLESS, delay=0.01)
    with serving(create_app(generator, Settings(max_queue=1))) as url:
        route = f"{url}/chat/completions"
        with httpx.stream("POST", route, json=body(stream=True)):
            refused = httpx.post(route, json=body())
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        wait_until(lambda: httpx.post(route, json=body(max_tokens=1)).status_code == 200)
    assert generator.runtime.closed


def test_a_client_that_stops_waiting_stops_the_work():
    generator = scripted_generator(ENDLESS, delay=0.01)
    with serving(create_app(generator)) as url:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(f"{url}/chat/completions", json=body(n=2), timeout=httpx.Timeout(30, read=1))
        wait_until(lambda: generator.runtime.running == 0)
    assert generator.runtime.steps < 5000


def test_a_slow_compile_holds_up_no_other_request(monkeypatch):
    entered, leave, tool_graphs = threading.Event(), threading.Event(), plan.tool_graphs

    def compile_slowly(*args, **options):
        entered.set()
        leave.wait(30)
        return tool_graphs(*args, **options)

    monkeypatch.setattr(plan, "tool_graphs", compile_slowly)
    with serving(create_app(scripted_generator("Hi."))) as url, ThreadPoolExecutor() as threads:
        route = f"{url}/chat/completions"
        slow = threads.submit(httpx.post, route, json=body(tools=[LAMP]), timeout=60)
        entered.wait(30)
        assert httpx.post(route, json=body()).status_code == 200 and not slow.done()
        leave.set()
        assert slow.result().status_code == 200


def test_a_failure_is_logged_under_the_request_id_and_not_shown(caplog):
    def broken(prompt):
        raise RuntimeError("private detail")

    response = Chat(broken).http.post(ROUTE, json=body(), headers={"x-request-id": "trace-7"})
    assert (response.status_code, response.headers["x-request-id"]) == (500, "trace-7")
    assert "private detail" not in response.text
    assert "trace-7" in caplog.text and "private detail" in caplog.text


def test_metrics():
    chat = Chat(call_text("weather", {"city": "x" * 200}))
    chat.whole(body(tools=[WEATHER], max_tokens=60, toolrail={"on_budget": "close"}))
    chat.post({})
    families = text_string_to_metric_families(chat.http.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["toolrail_calls_total",] == values["toolrail_budget_closes_total",] == 1
    assert values["toolrail_requests_total", ROUTE, "200"] == 1
    assert values["toolrail_requests_total", ROUTE, "400"] == 1
    assert values["toolrail_compile_seconds_sum",] > 0 == values["toolrail_turns_in_progress",]


def test_recordings_keep_their_format_and_survive_a_torn_line(tmp_path):
    sample = json.loads(Path(__file__).with_name("recording-v1.jsonl").read_text())
    path = tmp_path / "recording.jsonl"
    path.write_text('{"version": 1, "id": "req_to')
    chat = Chat(LAMP_ON, Settings(record=path))
    chat.post(sample["request"])
    chat.post({})
    served, refused = map(json.loads, path.read_text().splitlines()[1:])
    assert served.keys() == sample.keys() and served["response"].keys() == sample["response"].keys()
    assert all(served[key] == sample[key] for key in ("version", "route", "request", "status"))
    assert calls_of(served["response"]) == calls_of(sample["response"])
    assert refused["status"] == 400 and "messages" in refused["response"]["error"]["message"]


def test_concurrent_clients_get_their_own_turns():
    echo = tool("echo", {"n": {"type": "integer"}})
    generator = scripted_generator(
        lambda prompt: call_text("echo", {"n": int(prompt.split("#")[1])})
    )
    with (
        serving(create_app(generator)) as url,
        httpx.Client() as http,
        ThreadPoolExecutor(16) as threads,
    ):

        def ask(n):
            return http.post(
                f"{url}/chat/completions", json=body(f"#{n}#", tools=[echo]), timeout=60
            ).json()

        responses = list(threads.map(ask, range(48)))
    assert [calls_of(response) for response in responses] == [
        [("echo", {"n": n})] for n in range(48)
    ]
    assert len({message_of(response)["tool_calls"][0]["id"] for response in responses}) == 48
