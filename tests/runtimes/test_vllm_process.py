"""The parts of the vLLM runtime that don't need vLLM."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.server.harness import make_tokenizer
from toolrail.runtimes.vllm.tokenizer import tokenizer_of

SERVER = """
import os, signal, sys
from types import SimpleNamespace
import uvicorn
from toolrail.runtimes.vllm.engine import EngineThread

engine = SimpleNamespace(vllm_config=None, errored=False, shutdown=lambda: None)
thread = EngineThread(engine)

async def app(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.complete"})
    if sys.argv[1] == "dies":
        engine.errored = True
    else:
        os.kill(os.getpid(), signal.SIGTERM)
    await receive()
    thread.close()
    await send({"type": "lifespan.shutdown.complete"})

uvicorn.run(app, host="127.0.0.1", port=0, lifespan="on")
"""


@pytest.mark.parametrize(("fate", "status"), [("dies", 1), ("is stopped", -signal.SIGTERM)])
def test_a_supervisor_can_tell_a_dead_engine_from_a_stop(fate, status):
    server = subprocess.run([sys.executable, "-c", SERVER, fate], capture_output=True, timeout=60)
    assert server.returncode == status
    assert b"Traceback" not in server.stderr


def test_a_gated_tokenizer_loads_offline_from_a_partial_cache(tmp_path, monkeypatch):
    (original := make_tokenizer()).save_pretrained(tmp_path)

    def snapshot_download(repository, *, token, **_):
        assert (repository, token) == ("owner/model", "key")
        error = FileNotFoundError("original/params.json is missing")
        error.snapshot_path = str(tmp_path)
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    unset = dict.fromkeys(("tokenizer", "revision", "tokenizer_revision"))
    config = SimpleNamespace(model="owner/model", hf_token="key", **unset)
    assert tokenizer_of(config).get_vocab() == original.get_vocab()
