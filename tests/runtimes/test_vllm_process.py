"""The parts of the vLLM runtime that don't need vLLM."""

import os
import runpy
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import huggingface_hub
import pytest

from tests.runtimes import tiny
from tests.server.harness import make_tokenizer
from toolrail import Vocabulary, compile_regex
from toolrail.runtimes.interface import Job, Recipe, Sampling
from toolrail.runtimes.remote.envelope import Scripted
from toolrail.runtimes.vllm.tokenizer import tokenizer_of

SERVER = """
import os, signal, sys
from types import SimpleNamespace
import uvicorn
from toolrail.runtimes.remote.thread import EngineThread

engine = SimpleNamespace(errored=False)
thread = EngineThread(lambda: engine.errored, lambda: None)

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


@pytest.fixture
def without_vllm(monkeypatch):
    """Imports a module of ours over stand-ins, where vLLM's classes only hold their arguments."""
    vllm = MagicMock(SamplingParams=SimpleNamespace, tokens_input=lambda ids, **more: (ids, more))
    vllm.VLLMClientError = vllm.GracefulHTTPError = vllm.RetryableRequestError = OSError
    for part in (
        "entrypoints.serve",
        "exceptions",
        "inputs",
        "sampling_params",
        "engine.arg_utils",
        "utils.argparse_utils",
    ):
        monkeypatch.setitem(sys.modules, f"vllm.{part}", vllm)
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return vllm, lambda name: runpy.run_module(f"toolrail.runtimes.vllm.{name}", alter_sys=True)


def test_a_flag_that_would_do_nothing_stops_the_start(without_vllm):
    vllm, load = without_vllm
    vllm.AsyncEngineArgs.from_cli_args.return_value = SimpleNamespace(
        enable_lora=True,
        served_model_name=None,
        skip_tokenizer_init=False,
        generation_config="auto",
        override_generation_config={},
    )
    with pytest.raises(ValueError, match="leave out --enable-lora"):
        load("engine")["read_flags"]("model", ["--enable-lora"])


def test_masked_tokens_get_the_models_own_logprobs_under_the_jobs_salt(without_vllm):
    vocabulary, salts = Vocabulary([b"a", b"b", b""], end_tokens=[2]), set()
    written = [0] * 40 + [2]

    async def generate(prompt, params, request_id, **options):
        tokens, more = prompt
        salts.add(more.get("cache_salt"))
        own = [{token: SimpleNamespace(logprob=-at)} for at, token in enumerate(tokens)]
        masked = [{token: SimpleNamespace(logprob=0.0)} for token in written]
        delta = SimpleNamespace(token_ids=written, logprobs=masked, finish_reason="stop")
        unused = {"num_cached_tokens": 0, "kv_transfer_params": None, "ec_transfer_params": None}
        yield SimpleNamespace(outputs=[delta], prompt_logprobs=own, **unused)

    model = SimpleNamespace(max_model_len=99, get_vocab_size=lambda: 3)
    config = SimpleNamespace(model_config=model, speculative_config=None)
    engine = SimpleNamespace(generate=generate, vllm_config=config)
    runtime = without_vllm[1]("runtime")["VllmRuntime"](engine, vocabulary)
    matcher, recipe = compile_regex("a{40}", vocabulary).matcher(), Recipe(Scripted(written))
    job = Job([1], 50, frozenset([2]), Sampling(top_logprobs=0), matcher, recipe, cache_salt="s")
    assert [step.logprob for step in tiny.run(runtime, job)] == [-at for at in range(1, 42)]
    assert salts == {"s"}
