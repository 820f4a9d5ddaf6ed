"""A model's generation_config.json applies wherever a request is silent."""

import json

import pytest
from starlette.testclient import TestClient

from tests.diffusion import checkpoints
from tests.runtimes import tiny
from tests.server.harness import make_tokenizer
from toolrail.generation.loading import load_generator
from toolrail.server.app import create_app

FLAGS = ["--device", "cpu", "--threads", "1"]
CHOICE = {"structured_outputs": {"regex": "[ab]{4}"}}


def serve(folder, config, runtime="transformers", flags=FLAGS):
    if runtime == "transformers":
        tiny.make_model(folder, make_tokenizer())
    (folder / "generation_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return TestClient(create_app(load_generator(str(folder), runtime=runtime, engine_args=flags)))


def ask(http, **fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 12, **fields}
    return http.post("/v1/chat/completions", json=body)


def text(http, **fields):
    return ask(http, **fields).json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("config", "undoing"),
    [
        ({"top_k": 1, "top_p": None}, {"top_k": 0}),
        ({"top_p": 0.001, "top_k": 0}, {"top_p": 1}),
        ({"do_sample": False}, {"temperature": 1}),
    ],
)
def test_they_apply_until_the_request_speaks(tmp_path, config, undoing):
    with serve(tmp_path, config) as http:
        greedy = text(http, temperature=0)
        assert text(http, seed=1) == text(http, seed=2) == greedy
        assert text(http, seed=1, **undoing) != greedy


def test_they_never_make_a_sampler_refuse(tmp_path):
    with serve(tmp_path, {"temperature": 0, "top_p": 0.9, "repetition_penalty": 1.1}) as http:
        options = {"toolrail": {"sampler": "smc"}, **CHOICE}
        assert ask(http, **options).status_code == 200
        assert ask(http, **options, top_p=0.9).status_code == 400


def test_they_never_make_the_diffusion_runtime_refuse(tmp_path):
    checkpoints.make_llada(tmp_path)
    flags = ["--canvas", "16", "--steps", "2", "--device", "cpu", "--dtype", "float32"]
    with serve(tmp_path, {"temperature": 0.5, "top_p": 0.9}, "diffusion", flags) as http:
        assert ask(http, **CHOICE).status_code == 200
        assert ask(http, **CHOICE, top_p=0.9).status_code == 400


def test_a_bad_one_is_named(tmp_path):
    with pytest.raises(ValueError, match="generation config is wrong: top_p"):
        serve(tmp_path, {"top_p": 7})
