"""LLaDA, Dream and masked language models, each on a tiny checkpoint."""

import asyncio
import json
import string

import jsonschema
import pytest
import torch
from fastapi.testclient import TestClient
from transformers import BertTokenizer

import toolrail
from tests.diffusion import checkpoints
from tests.server.chatting import LAMP, ROUTE, WEATHER, body, calls_of
from toolrail.evals.studies.subject import Model
from toolrail.generation.loading import load_generator
from toolrail.runtimes.diffusion import MaskedModel
from toolrail.sampling import denoise
from toolrail.sampling.candidates import Free
from toolrail.sampling.schedules import Remasking
from toolrail.server.app import create_app

PROMPT, CANVAS, MASKED = [5, 9, 200, 31], [None, 7, None, None, 12], [4, 6, 7]
OWN_CODE = """
from transformers import BertConfig, BertForMaskedLM

class Config(BertConfig):
    model_type = "own"

class Model(BertForMaskedLM):
    config_class = Config
"""


def load(folder, **options):
    return MaskedModel(folder, device="cpu", dtype="float32", **options)


def assert_predicts(model, outputs, rows):
    """`outputs` gives the reference's logits at every position of the tokens."""
    expected = outputs(PROMPT + [model._mask if token is None else token for token in CANVAS])
    expected = expected[rows, : len(model.vocabulary)]
    expected[:, model._mask] = -torch.inf
    torch.testing.assert_close(model(PROMPT, CANVAS), expected, atol=1e-3, rtol=1e-3)


def end_spellings(model):
    return model.tokenizer.convert_ids_to_tokens(list(model.vocabulary.end_tokens))


def test_llada_predicts_in_place(tmp_path):
    weights, model = checkpoints.make_llada(tmp_path), load(tmp_path)
    assert_predicts(model, lambda x: checkpoints.outputs_of(weights, checkpoints.LLADA, x), MASKED)
    assert end_spellings(model) == ["<|eot_id|>", "<|endoftext|>"]


def test_dream_predicts_from_the_position_before(tmp_path):
    weights, model = checkpoints.make_dream(tmp_path), load(tmp_path)
    rows = [position - 1 for position in MASKED]
    assert_predicts(model, lambda x: checkpoints.outputs_of(weights, checkpoints.DREAM, x), rows)
    assert end_spellings(model) == ["<|im_end|>", "<|endoftext|>"]


@pytest.mark.parametrize("architecture", ["modernbert", "bert", "albert", "mobilebert"])
def test_a_masked_model_sees_a_separator_after_the_canvas(tmp_path, architecture):
    network, model = checkpoints.make_masked(tmp_path, None, architecture), load(tmp_path)
    separator = [model.tokenizer.sep_token_id]
    assert_predicts(model, lambda x: network(torch.tensor([x + separator])).logits[0], MASKED)
    with pytest.raises(ValueError, match="context holds 1023"):
        model([1] * 1020, CANVAS)


def test_roberta_fills_its_whole_context(tmp_path):
    checkpoints.make_masked(tmp_path, None, "roberta", pad_token_id=1)
    model = load(tmp_path)
    assert len(model([5] * 1020, [None])) == 1
    with pytest.raises(ValueError, match="context holds 1021"):
        model([5] * 1021, [None])


def test_wordpiece_writes_valid_json(tmp_path):
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    pieces += ["##" + letter for letter in letters]
    tokenizer = BertTokenizer({piece: token for token, piece in enumerate(pieces)})
    checkpoints.make_masked(tmp_path, tokenizer, "bert")
    model, schema = load(tmp_path), WEATHER["function"]["parameters"]
    constraint = toolrail.compile_schema(schema | {"additionalProperties": False}, model.vocabulary)
    tokens = denoise(model, constraint, [2], length=24, steps=3, temperature=1, seed=0)
    text = b"".join(model.vocabulary.token_bytes[token] for token in tokens if token != 3)
    jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize(
    "make", [checkpoints.make_llada, checkpoints.make_dream, checkpoints.make_masked]
)
def test_a_random_model_serves_valid_calls(tmp_path, make):
    make(tmp_path)
    flags = ["--canvas", "72", "--steps", "4", "--device", "cpu", "--dtype", "float32"]
    generator = load_generator(str(tmp_path), runtime="diffusion", engine_args=flags)
    tools = {tool["function"]["name"]: tool for tool in (LAMP, WEATHER)}
    options = {"toolrail": {"on_budget": "close"}}
    request = body(tools=[*tools.values()], tool_choice="required", seed=0, **options)
    with TestClient(create_app(generator)) as http:
        for temperature in (0, 1):
            response = http.post(ROUTE, json=request | {"temperature": temperature}).json()
            assert calls_of(response) and response["toolrail"]["budget_forced"]
            for name, arguments in calls_of(response):
                jsonschema.validate(arguments, tools[name]["function"]["parameters"])
        unasked = http.post(ROUTE, json=request | {"toolrail": {}}).json()
        assert not unasked.get("toolrail", {}).get("budget_forced")


@pytest.mark.parametrize(
    ("flags", "free", "constrained"),
    [
        ("", "entropy", "confidence"),
        ("--schedule margin", "margin", "margin"),
        ("--free-schedule random", "random", "confidence"),
    ],
)
def test_dream_commits_by_entropy_only_when_free(tmp_path, monkeypatch, flags, free, constrained):
    checkpoints.make_dream(tmp_path)
    used, choose = [], Remasking.choose

    def spy(remasking, candidates):
        used.append((isinstance(candidates.parts[0], Free), remasking.schedule))
        return choose(remasking, candidates)

    monkeypatch.setattr(Remasking, "choose", spy)
    flags = f"--canvas 4 --steps 2 --device cpu --dtype float32 {flags}".split()
    subject = Model(str(tmp_path), "diffusion", None, flags).load()
    request = body(structured_outputs={"regex": "ab"}, temperature=0)

    async def ask():
        await subject.answer(body(temperature=0), masked=False)
        plain = len(used)
        await subject.answer(request, at_once=True)
        await subject.close()
        return set(used[:plain]), set(used[plain:])

    assert asyncio.run(ask()) == ({(True, free)}, {(False, constrained)})


def test_a_repositorys_code_runs_only_when_asked(tmp_path, monkeypatch):
    from transformers import dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    network, ran = checkpoints.make_masked(tmp_path, None, "bert"), tmp_path / "ran"
    config = json.loads((tmp_path / "config.json").read_text()) | {"model_type": "own"}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"{OWN_CODE}\nopen({str(ran)!r}, 'w').close()\n")
    with pytest.raises(ValueError, match="only with --trust-remote-code"):
        load(tmp_path)
    assert not ran.exists()
    model = load(tmp_path, trust_remote_code=True)
    assert ran.exists()
    separator = [model.tokenizer.sep_token_id]
    assert_predicts(model, lambda x: network(torch.tensor([x + separator])).logits[0], MASKED)


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"scale_logits": True}, "", "scale_logits is True.*--trust-remote-code"),
        ({"n_layers": 3}, "", "lacks 9 of its weights"),
        ({"n_layers": 1}, "", "weights that its family lacks"),
        ({"mask_token_id": None}, "", "no mask token"),
        ({}, "--canvas 1024", "no room for a prompt"),
        ({}, "--context-length 2000", "more than the model's 1024"),
        ({}, "--threshold 0.5", "needs --schedule threshold"),
        ({}, "--schedule threshold --threshold 2", "from 0 to 1"),
        ({}, "--max-batch 2", "The diffusion runtime takes --canvas"),
    ],
)
def test_what_cant_be_served_is_refused(tmp_path, changes, flags, message):
    checkpoints.make_llada(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        load_generator(str(tmp_path), runtime="diffusion", engine_args=flags.split())


@pytest.mark.model
def test_modernbert_makes_a_valid_call():
    name, flags = "answerdotai/ModernBERT-base", ["--steps", "3"]
    request = body("Weather in Paris?", tools=[WEATHER], tool_choice="required", max_tokens=32)
    request["toolrail"] = {"on_budget": "close"}
    with TestClient(
        create_app(load_generator(name, runtime="diffusion", engine_args=flags))
    ) as http:
        ((called, arguments),) = calls_of(http.post(ROUTE, json=request | {"seed": 0}).json())
    assert called == "weather"
    jsonschema.validate(arguments, WEATHER["function"]["parameters"])
