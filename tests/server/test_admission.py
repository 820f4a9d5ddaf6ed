"""No request takes from another more than its share."""

import asyncio
import json
import random
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.server.chatting import LAMP, ROUTE, Chat, body, tool
from tests.server.harness import scripted_generator, serving, wait_until
from toolrail.chat.controls import Encoder
from toolrail.chat.errors import RequestError
from toolrail.generation import plan
from toolrail.pacing import pace
from toolrail.server import body as bodies
from toolrail.server.app import create_app
from toolrail.server.connections import HeaderTimeoutProtocol
from toolrail.server.playground import routes as playground
from toolrail.server.service import Settings
from toolrail.server.shares import Shares
from toolrail.turn import telling

ENDLESS = "blah " * 10_000


def connected(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)


@contextmanager
def posting(url, data, length=None, key="none", route=ROUTE):
    """A client that sends this much, and reads only if asked to."""
    with connected(url) as connection:
        head = f"POST {route} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {key}\r\n"
        connection.sendall(f"{head}content-length: {length or len(data)}\r\n\r\n".encode() + data)
        yield connection


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def counted(*args, **options):
        calls.append(args)
        return original(*args, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_choices_share_one_prompt_and_one_constraint(monkeypatch):
    chat = Chat("Hi.", Settings(max_queue=8))
    encoded = counting(monkeypatch, Encoder, "encode")
    compiled = counting(monkeypatch, plan, "compile_source")
    assert len(chat.whole(body(n=16, seed=3, tools=[LAMP]))["choices"]) == 16
    assert len(encoded) == len(compiled) == 1
    assert {job.sampling.seed for job in chat.runtime.jobs} == set(range(3, 19))


def test_choices_share_the_text_that_shows_an_answers_schema(monkeypatch):
    written = counting(monkeypatch, telling, "_answer_rule")
    request = body(n=4, response_format={"type": "json_object"})
    assert len(Chat("{}").whole(request)["choices"]) == 4 and len(written) == 1


def test_a_prompt_that_cannot_fit_is_never_encoded_whole(monkeypatch):
    chat, request = Chat("Hi.", context_length=1000), body("The weather is fine. " * 15_000)
    encoded = counting(monkeypatch, Encoder, "encode")
    assert chat.post(request).json()["error"]["code"] == "context_length_exceeded"
    assert sum(len(text) for _, text in encoded) < 100_000
    counts = [
        each.http.post("/v1/messages/count_tokens", json=request).json()["input_tokens"]
        for each in (chat, Chat("Hi.", context_length=10**6))
    ]
    assert counts[0] == pytest.approx(counts[1], rel=0.001)


def test_requests_with_many_choices_leave_room():
    generator = scripted_generator(ENDLESS, delay=0.02)
    with serving(create_app(generator, Settings(max_queue=16))) as url, ExitStack() as clients:
        route = f"{url}/chat/completions"
        for _ in range(2):
            clients.enter_context(httpx.stream("POST", route, json=body(n=8, stream=True)))
        assert httpx.post(route, json=body(max_tokens=1), timeout=60).status_code == 200


def test_one_key_cannot_take_every_place():
    generator, settings = scripted_generator(ENDLESS, delay=0.02), Settings(["a", "b"], max_queue=4)
    with serving(create_app(generator, settings)) as url, ExitStack() as clients:
        http = clients.enter_context(httpx.Client(base_url=url, timeout=60))

        def status(key):
            options = {"json": body(stream=True), "headers": {"x-api-key": key}}
            stream = http.stream("POST", "/chat/completions", **options)
            return clients.enter_context(stream).status_code

        assert list(map(status, "aaaab")) == [200, 200, 200, 429, 200]


def test_a_client_that_stops_reading_loses_its_place():
    generator = scripted_generator(ENDLESS)
    app = create_app(generator, Settings(client_timeout=0.2))
    inbox = [{"type": "http.request", "body": json.dumps(body(stream=True)).encode()}]

    async def receive():
        return inbox.pop() if inbox else await asyncio.Event().wait()

    async def send(message):
        await asyncio.Event().wait()

    scope = {"type": "http", "method": "POST", "path": ROUTE, "headers": [], "query_string": b""}
    asyncio.run(asyncio.wait_for(app(scope, receive, send), 60))
    assert generator.runtime.jobs and not generator.runtime.running


def test_a_client_that_stops_sending_is_told_so():
    app = create_app(scripted_generator("Hi."), Settings(client_timeout=0.2))
    with serving(app) as url, posting(url, b"{", length=100) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("served_first", [False, True])
def test_headers_that_never_end_lose_their_connection(served_first):
    app = create_app(scripted_generator("Hi there.", delay=0.1), Settings())
    data = json.dumps(body()).encode()
    with (
        serving(app, http=HeaderTimeoutProtocol, timeout_keep_alive=0.5) as url,
        posting(url, data) if served_first else connected(url) as connection,
    ):
        received = b""
        while served_first and b'"usage"' not in received:
            part = connection.recv(9999)
            assert part, "a slow answer was cut off"
            received += part
        connection.sendall(b"GET /health HTTP/1.1\r\nhost")
        assert connection.recv(1) == b""


def test_unfinished_uploads_are_bounded_and_leave_room():
    size = 2**21
    app = create_app(scripted_generator("Hi."), Settings(max_body_bytes=size, max_queue=1))
    with serving(app) as url, ExitStack() as clients:
        for count in range(1, 13):
            clients.enter_context(posting(url, b" " * (size - 1), size))
            wait_until(lambda n=count: app.state.service.body_bytes.held == n * (size - 1))
        assert clients.enter_context(posting(url, b" " * size)).recv(12) == b"HTTP/1.1 429"
        assert httpx.post(f"{url}/chat/completions", json=body(), timeout=60).status_code == 200
        clients.close()
        wait_until(lambda: not app.state.service.body_bytes.held)


def test_a_body_of_tiny_values_is_refused_and_one_of_text_is_not():
    chat, tiny = Chat("Hi."), "[]," * 600_000
    refused = chat.http.post(ROUTE, content=json.dumps(body())[:-1] + f', "x": [{tiny}0]}}')
    assert refused.status_code == 413
    assert chat.post(body(user=tiny)).status_code == 200


def test_values_are_counted_however_strings_are_escaped_and_cut(monkeypatch):
    chance = random.Random(0)
    for _ in range(300):
        strings = ["".join(chance.choices('\\",[{a', k=chance.randrange(9))) for _ in range(5)]
        data = bytearray(json.dumps(strings).encode())
        monkeypatch.setattr(bodies, "SCAN_BYTES", chance.randint(1, 7))
        monkeypatch.setattr(bodies, "MAX_VALUES", 5)
        bodies._check_values(data)
        monkeypatch.setattr(bodies, "MAX_VALUES", 4)
        with pytest.raises(RequestError):
            bodies._check_values(data)


def test_a_disconnect_stops_compiling(monkeypatch):
    started, ended, admit_tools = threading.Event(), [], plan.admit_tools

    def watched(*args):
        started.set()
        try:
            admit_tools(*args)
        except BaseException as error:
            ended.append(type(error).__name__)
            raise

    monkeypatch.setattr(plan, "admit_tools", watched)
    slow = [tool(f"t{i}", {"s": {"pattern": f"^[ab]*a[ab]{{14}}{i}$"}}) for i in range(99)]
    with serving(create_app(scripted_generator("Hi."))) as url:
        with posting(url, json.dumps(body(tools=slow, n=8)).encode()):
            assert started.wait(30)
        wait_until(lambda: ended)
    assert ended == ["Abandoned"]


@pytest.mark.parametrize(
    ("route", "owner", "name"),
    [
        ("/v1/messages/count_tokens", plan.Planner, "count_tokens"),
        ("/playground/tools", playground, "_enforcements"),
    ],
)
def test_a_disconnect_stops_work_that_is_no_turn(monkeypatch, route, owner, name):
    started, ended = threading.Event(), []

    def slow(*args):
        started.set()
        try:
            for _ in range(1000):
                time.sleep(0.01)
                pace()
        except BaseException as error:
            ended.append(type(error).__name__)
            raise

    monkeypatch.setattr(owner, name, slow)
    with serving(create_app(scripted_generator("Hi."))) as url:
        with posting(url, json.dumps(body()).encode(), route=route):
            assert started.wait(30)
        wait_until(lambda: ended)
    assert ended == ["Abandoned"]


def test_a_keys_own_share_takes_a_large_claim_however_busy_the_others_are():
    shares = Shares(16, 1, ["one", "two"])
    with ExitStack() as claims:
        while claims.enter_context(shares.claim("one")).grow(1):
            pass
        large = claims.enter_context(shares.claim("two"))
        assert large.grow(4) and not large.grow(1)
    assert shares.held == 0
