"""A real `vllm serve` with the endpoint plugin, on a tiny random model."""

import json
import re
import socket

import numpy as np
import pytest

from tests.runtimes import tiny
from tests.runtimes.engines import VLLM_DRAFTS, WIDE_HEADS
from tests.runtimes.vllm_server import KEYS, vllm_serve
from tests.server.harness import make_tokenizer

pytest.importorskip("vllm", reason="run scripts/conformance.sh vllm")

MESSAGES = [{"role": "user", "content": 'Like {"on": 1, "on": 2}, turn the lamp on.'}]
PARAMETERS = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
OPTIONS = {"on_budget": "close", "on_conflict": "force", "client_timeout": 1}
HITS, BLOCK = "prefix_cache_hits_total", 32


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm") / "log"


@pytest.fixture(scope="module")
def client(log):
    tiny.make_model(log.parent, make_tokenizer(), **WIDE_HEADS, max_position_embeddings=1024)
    with vllm_serve(
        *(log.parent, log),
        *(*VLLM_DRAFTS, "--reasoning-parser", "deepseek_r1"),
        *("--tool-strict-level", "parameter"),  # The CPU build's default is `auto`.
        *("--additional-config", json.dumps({"toolrail": OPTIONS})),
        VLLM_LOGGING_LEVEL="DEBUG",
    ) as ready:
        yield ready()


def test_calls_are_valid_while_drafts_are_cut_and_rolled_back(client, log):
    tools = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
    for seed in range(5):
        body = {"messages": MESSAGES, "tools": tools, "tool_choice": "required", "seed": seed}
        response = client.post("/v1/chat/completions", json=body | {"max_tokens": 80}).json()
        assert response["model"] == "tiny"
        for call in response["choices"][0]["message"]["tool_calls"]:
            assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})
    assert "Cut a draft" in log.read_text() and "Rolled back" in log.read_text()


def test_later_attempts_reuse_the_engines_cache(client):
    """A random model soon writes what masks refuse, and the turn goes on as another request."""

    def counts():
        text, names = client.get("/metrics").text, ("request_queue_time_seconds_count", HITS)
        return np.array([float(re.search(rf"^vllm:{n}\S* (\S+)", text, re.M)[1]) for n in names])

    tools = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
    body = {"messages": MESSAGES * 4, "tools": tools, "tool_choice": "required", "seed": 0}
    body |= {"max_tokens": 80, "cache_salt": "new", "toolrail": {"on_conflict": "tell"}}
    before = counts()
    usage = client.post("/v1/chat/completions", json=body).json()["usage"]
    finished, hits = counts() - before
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0 and finished > 1
    assert hits >= (finished - 1) * (usage["prompt_tokens"] - BLOCK)


def test_messages_are_streamed(client):
    tools = [{"name": "lamp", "input_schema": PARAMETERS}]
    body = {"model": "tiny", "messages": MESSAGES, "tools": tools, "tool_choice": {"type": "any"}}
    stream = client.post("/v1/messages", json=body | {"max_tokens": 80, "stream": True}).text
    assert '"tool_use"' in stream and "event: message_stop" in stream


def test_vllms_key_guards_our_routes(client):
    refused = client.post("/v1/chat/completions", json={}, headers={"authorization": "Bearer no"})
    assert refused.status_code == 401


def test_a_client_that_stops_sending_is_timed_out(client):
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: tiny\r\nauthorization: Bearer {KEYS[0]}"
    with socket.create_connection((client.base_url.host, client.base_url.port), 20) as line:
        line.sendall(f"{head}\r\ncontent-length: 100\r\n\r\n{{".encode())
        assert line.recv(100).startswith(b"HTTP/1.1 408")


def test_vllms_own_structured_outputs_still_work(client):
    body = {
        "prompt": "<think></think>",
        "structured_outputs": {"choice": ["fine"]},
        "vllm_xargs": {"toolrail": '{"version": 1}'},
    }
    assert client.post("/v1/completions", json=body).json()["choices"][0]["text"] == "fine"
