"""Both ways to serve on a real SGLang, on a tiny random model."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import jsonschema
import pytest

from tests.runtimes import tiny
from tests.runtimes.engines import SGLANG, WIDE_HEADS
from tests.runtimes.vllm_server import wait_for
from tests.server.harness import make_tokenizer
from toolrail.server.launch import claim_port

pytest.importorskip("sglang", reason="run scripts/conformance.sh sglang")

MESSAGES = [{"role": "user", "content": "Turn the lamp on."}]
# XGrammar would allow a repeated item.
ROOMS = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
PARAMETERS = {"type": "object", "properties": {"rooms": ROOMS}, "required": ["rooms"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("model"), make_tokenizer()
    tiny.make_model(folder, tokenizer, **WIDE_HEADS, eos_token_id=tokenizer.eos_token_id)
    return folder


@contextmanager
def serving(program, folder, *flags):
    with claim_port("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    command = [Path(sys.executable).with_name(program), "serve", folder, "--port", str(port)]
    with (
        (log := folder / f"{program}.log").open("w") as out,
        subprocess.Popen([*command, *flags, *SGLANG], stdout=out, stderr=out) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client,
    ):
        try:
            yield wait_for(client, server, log)
        finally:
            server.terminate()


def answers(client, **fields):
    for seed in range(4):
        body = {"model": "", "messages": MESSAGES, "max_tokens": 90, "seed": seed, **fields}
        yield client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]


def test_sglangs_own_route_gets_our_masks(folder):
    wanted = {"type": "json_schema", "json_schema": {"name": "rooms", "schema": ROOMS}}
    with serving("sglang", folder, "--grammar-backend", "toolrail") as client:
        for message in answers(client, response_format=wanted):
            assert sorted(json.loads(message["content"])) == [1, 2, 3]


def test_our_server_delivers_valid_calls(folder):
    tools = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
    flags = ("--runtime", "sglang", "--on-conflict", "force", "--on-budget", "close", "--")
    with serving("toolrail", folder, *flags) as client:
        for message in answers(client, tools=tools, tool_choice="required"):
            call = message["tool_calls"][0]["function"]
            jsonschema.validate(json.loads(call["arguments"]), PARAMETERS)
