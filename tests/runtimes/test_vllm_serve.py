"""A real `vllm serve` with the endpoint plugin, on a tiny random model."""

import json
import os
import subprocess
import sys
import time

import httpx
import pytest

from tests.runtimes import tiny
from tests.runtimes.engines import VLLM, VLLM_DRAFTS, WIDE_HEADS
from tests.server.harness import make_tokenizer
from toolrail.server.launch import claim_port

pytest.importorskip("vllm", reason="run scripts/conformance.sh vllm")

KEY = "secret"
MESSAGES = [{"role": "user", "content": 'Like {"on": 1, "on": 2}, turn the lamp on.'}]
PARAMETERS = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm") / "log"


@pytest.fixture(scope="module")
def client(log):
    tiny.make_model(log.parent, make_tokenizer(), **WIDE_HEADS, max_position_embeddings=1024)
    with claim_port("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", log.parent, *VLLM),
        *("--host", "127.0.0.1", "--port", str(port), "--api-key", KEY, *VLLM_DRAFTS),
        *("--served-model-name", "tiny", "--reasoning-parser", "deepseek_r1"),
        *("--tool-strict-level", "parameter"),  # The CPU build's default is `auto`.
        *(
            "--additional-config",
            json.dumps({"toolrail": {"on_budget": "close", "on_conflict": "force"}}),
        ),
    ]
    plugins = "toolrail,cpu_repairs"  # Only the CPU build has the second.
    environment = os.environ | {"VLLM_PLUGINS": plugins, "VLLM_LOGGING_LEVEL": "DEBUG"}
    headers = {"authorization": f"Bearer {KEY}"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client,
    ):
        try:
            while not is_up(client):
                assert server.poll() is None, log.read_text()[-4000:]
                time.sleep(1)
            yield client
        finally:
            server.terminate()


def is_up(client):
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False


def test_calls_are_valid_while_drafts_are_cut_and_rolled_back(client, log):
    tools = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
    for seed in range(5):
        body = {"messages": MESSAGES, "tools": tools, "tool_choice": "required", "seed": seed}
        response = client.post("/v1/chat/completions", json=body | {"max_tokens": 80}).json()
        assert response["model"] == "tiny"
        for call in response["choices"][0]["message"]["tool_calls"]:
            assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})
    assert "Cut a draft" in log.read_text() and "Rolled back" in log.read_text()


def test_messages_are_streamed(client):
    tools = [{"name": "lamp", "input_schema": PARAMETERS}]
    body = {"model": "tiny", "messages": MESSAGES, "tools": tools, "tool_choice": {"type": "any"}}
    stream = client.post("/v1/messages", json=body | {"max_tokens": 80, "stream": True}).text
    assert '"tool_use"' in stream and "event: message_stop" in stream


def test_vllms_key_guards_our_routes(client):
    refused = client.post("/v1/chat/completions", json={}, headers={"authorization": "Bearer no"})
    assert refused.status_code == 401


def test_vllms_own_structured_outputs_still_work(client):
    body = {
        "prompt": "<think></think>",
        "structured_outputs": {"choice": ["fine"]},
        "vllm_xargs": {"toolrail": '{"version": 1}'},
    }
    assert client.post("/v1/completions", json=body).json()["choices"][0]["text"] == "fine"
