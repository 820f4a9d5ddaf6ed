"""What a server gives away: to web pages, to other keys, to its recording, and as it stops."""

import itertools
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.server.chatting import ROUTE, Chat, body, tool
from tests.server.harness import scripted_generator, serving
from toolrail.apis.recordings import Recorder
from toolrail.server.app import create_app
from toolrail.server.service import Settings


@pytest.fixture(scope="module")
def local():
    settings = Settings(origins=["https://app.example"], hosts=["box.example"])
    app = create_app(scripted_generator("Hi."), settings)
    with serving(app) as url, httpx.Client(base_url=url, timeout=60) as http:
        yield http


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "http://localhost.evil.example"}, 403),
        ({"origin": "http://127.0.0.1.evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "evil.example:8000"}, 403),
        ({"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "Box.example:1"}, 200),
        ({"host": "box.example:1", "origin": "http://box.example:1"}, 200),
    ],
)
def test_a_keyless_server_refuses_foreign_pages(local, headers, status):
    response = local.post("/chat/completions", json=body(), headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("origin", ["http://localhost:5173", "http://[::1]", "https://app.example"])
def test_local_and_named_origins_get_cors(local, origin):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-api-key",
    }
    for response in (
        local.options("/chat/completions", headers={"origin": origin, **asking}),
        local.post("/chat/completions", json=body(), headers={"origin": origin}),
    ):
        assert response.is_success and response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize("route", [ROUTE, "/v1/responses", "/v1/messages"])
def test_each_key_and_salt_has_its_own_cache(route):
    chat = Chat("Hi.", Settings(api_keys=["one", "two"]))
    request = {"input": "Hello."} if "responses" in route else body(max_tokens=9)

    def is_cached(key, salt=None):
        sent = request | {"cache_salt": salt}
        usage = chat.http.post(route, json=sent, headers={"x-api-key": key}).json()["usage"]
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        return (details["cached_tokens"] if details else usage["cache_read_input_tokens"]) > 0

    assert not any([is_cached("one"), is_cached("two"), is_cached("one", "s")])
    assert not is_cached("two", "s") and is_cached("one") and is_cached("one", "s")


def test_a_recording_has_no_secrets_and_the_whole_conversation(tmp_path):
    chat = Chat("Hi.", Settings(record=tmp_path / "log"))
    url = "https://me:SECRET@mcp.example/SECRET/sse?key=SECRET"
    mcp = {"type": "mcp", "server_url": url, "authorization": "SECRET", "headers": {"x": "SECRET"}}
    added = [{"type": "additional_tools", "tools": [mcp]}, {"role": "user", "content": "Hi."}]
    chat.http.post("/v1/responses", json={"input": "Hi.", "tools": [mcp]})
    chat.http.post("/v1/responses", json={"input": added})
    servers = [{"type": "url", "url": url, "authorization_token": "SECRET"}]
    chat.http.post("/v1/messages", json=body(mcp_servers=servers, api_key="SECRET"))
    plain = body(
        tools=[tool("fetch", {"headers": {}, "password": {"type": "string"}})], max_tokens=9
    )
    chat.post(plain)
    lines = (tmp_path / "log").read_text().splitlines()
    assert len(lines) == 4 and "SECRET" not in "".join(lines)
    assert json.loads(lines[-1])["request"] == plain


@pytest.mark.parametrize("field", ["input_schema", "inputSchema", "parametersJsonSchema"])
def test_a_recording_keeps_a_schema_under_any_name(tmp_path, field):
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    request = body(tools=[{"name": "log_in", field: schema}])
    Chat("Hi.", Settings(record=tmp_path / "log")).post(request)
    assert json.loads((tmp_path / "log").read_text())["request"] == request


def test_a_short_write_is_finished(tmp_path):
    recorder = Recorder(tmp_path / "log")
    write = recorder._file.write
    recorder._file.write = lambda data: write(data[:7])
    recorder.append(id="a", route=ROUTE, request=body(), status=200, response=None)
    recorder.close()
    assert json.loads((tmp_path / "log").read_text())["request"] == body()


SERVER = """
import asyncio, sys
from pathlib import Path
from toolrail.chat.turn import Started
from toolrail.server import launch
from toolrail.server.service import Settings

class Endless:
    model, max_retries = "endless", 0

    async def generate(self, request):
        yield Started()
        print("started", flush=True)
        await asyncio.Event().wait()

    async def close(self):
        pass

launch.GRACE_SECONDS = 0.1
listener = launch.claim_port("127.0.0.1", 0)
listener.listen()
print(listener.getsockname()[1], flush=True)
launch.serve(Endless(), listener, Settings(record=Path(sys.argv[1])))
"""


def test_a_request_that_outlives_the_grace_gets_its_apis_error(tmp_path):
    requests = {
        ROUTE: body(),
        "/v1/messages": body(max_tokens=9),
        "/v1/responses": {"input": "Hello."},
    }
    command = [sys.executable, "-c", SERVER, tmp_path / "log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, ExitStack() as stack:
        stack.callback(server.kill)
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        http = stack.enter_context(httpx.Client(base_url=url, timeout=60))
        threads, sent = stack.enter_context(ThreadPoolExecutor(6)), []
        for route, stream in itertools.product(requests, (False, True)):
            sent.append(threads.submit(http.post, route, json=requests[route] | {"stream": stream}))
            server.stdout.readline()
        server.send_signal(signal.SIGTERM)
        responses = [each.result() for each in sent]
        server.wait(60)
    assert [response.status_code for response in responses] == [503, 200] * 3
    assert all("shut down" in response.text for response in responses)
    assert responses[2].json()["type"] == "error" and "event: error" in responses[3].text
    recorded = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [line["status"] for line in recorded] == [503] * 6
