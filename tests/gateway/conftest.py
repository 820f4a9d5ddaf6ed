import json
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest

from tests.gateway.faulty import FaultyUpstream
from tests.server.chatting import LAMP, WEATHER, body, read_stream, reassemble
from tests.server.harness import serving
from toolrail.client import transport
from toolrail.gateway import Endpoint, Gateway
from toolrail.server.app import create_app
from toolrail.server.service import Settings


@dataclass
class Outcome:
    """What a client of Chat Completions is left with, streamed or not."""

    text: str
    calls: list
    reason: str | None
    error: dict | None
    usage: dict | None
    report: dict
    refusal: str = ""
    reasoning: str = ""


class Front:
    def __init__(self, http):
        self.http = http

    def ask(self, stream, **fields):
        request = body(**{"tools": [LAMP, WEATHER], **fields}, stream=stream)
        if stream:
            request["stream_options"] = {"include_usage": True}
        response = self.http.post("/chat/completions", json=request)
        self.status = response.status_code
        if response.status_code != 200:
            return Outcome(
                "", [], None, response.json()["error"], None, response.json().get("toolrail", {})
            )
        chunks = read_stream(response.text) if stream else [as_chunk(response.json())]
        turn, top = reassemble(chunks), {k: v for chunk in chunks for k, v in chunk.items()}
        calls = [(c["name"], c.get("input") or json.loads(c["arguments"])) for c in turn["calls"]]
        extras = (top.get("error"), top.get("usage"), top.get("toolrail", {}))
        return Outcome(
            turn["content"],
            calls,
            turn["finish_reason"],
            *extras,
            turn["refusal"],
            turn["reasoning"],
        )


def as_chunk(response):
    (choice,) = response["choices"]
    calls = [{"index": i, **call} for i, call in enumerate(choice["message"].get("tool_calls", []))]
    delta = {"content": choice["message"]["content"] or "", "tool_calls": calls}
    delta["refusal"] = choice["message"].get("refusal", "")
    delta["reasoning"] = choice["message"].get("reasoning", "")
    return {**response, "choices": [{**choice, "delta": delta}]}


@contextmanager
def _gateway(url, model=None, on_conflict="tell", **options):
    app = create_app(Gateway(Endpoint(url, **options), model), Settings(on_conflict=on_conflict))
    with serving(app) as address, httpx.Client(base_url=address, timeout=60) as http:
        yield Front(http)


@pytest.fixture(scope="session")
def gateway_before():
    return _gateway


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0)


@pytest.fixture(scope="module")
def upstream():
    faulty = FaultyUpstream()
    with serving(faulty.app) as faulty.url:
        yield faulty


@pytest.fixture(scope="module")
def front(upstream):
    with _gateway(upstream.url, api_key="upstream-secret") as gateway:
        yield gateway


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
