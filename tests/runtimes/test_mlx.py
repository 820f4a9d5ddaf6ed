"""MLX beyond the conformance suite. Run with scripts/conformance.sh mlx."""

import asyncio
import json
import shutil
from dataclasses import replace

import jsonschema
import pytest
from safetensors.torch import load_file, save_file

from tests.runtimes import tiny
from tests.runtimes.engines import masks
from tests.runtimes.test_conformance import CALL, PARAMETERS, TOOLS
from tests.runtimes.test_transformers import GRANITE
from tests.runtimes.tiny import GREEDY, job, run, run_together, tokens
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.generation.loading import load_generator
from toolrail.runtimes.registry import choose_runtime, load_runtime, load_text_tools
from toolrail.turn.loop import run_turn

mlx_lm = pytest.importorskip("mlx_lm", reason="run scripts/conformance.sh mlx")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 500.0}
DENSE_GRANITE = {**GRANITE, "layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
GEMMA = {"head_dim": 8, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA["rope_parameters"] = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}

# Each with its settings, and whether its cache can always be cropped.
ARCHITECTURES = {
    "rope-base": ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}, True),
    "rope-scaling": ("llama", {"rope_parameters": LLAMA3}, True),
    "granite": ("granitemoehybrid", DENSE_GRANITE, True),
    "qwen": ("qwen3", {"tie_word_embeddings": True, "head_dim": 8}, True),
    "sliding-window": ("gemma3_text", {**GEMMA, "sliding_window_pattern": 2}, False),
    "hybrid": ("granitemoehybrid", {**GRANITE, "layer_types": ["mamba", "attention"]}, False),
}


@pytest.fixture
def open_mlx(open_runtime):
    return lambda model, *flags: open_runtime("--dtype", "float32", *flags, name="mlx", model=model)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architectures_match_transformers(kind, tmp_path, tokenizer, open_mlx, prompt):
    architecture, settings, crops = ARCHITECTURES[kind]
    model = tiny.make_model(tmp_path, tokenizer, architecture, **settings)
    runtime = open_mlx(tmp_path, "--prefill-chunk", "7")
    assert (runtime._drafter is not None) == crops

    sampling = replace(GREEDY, top_logprobs=0)
    prompts = [prompt, prompt[5:], prompt[:15]]
    outputs = run_together(runtime, [job(one, 12, sampling) for one in prompts])
    prompts += [[*prompt, *tokens(outputs[0]), 7, 8, 9], [*prompt[:10], 7, 8, 9]]
    outputs += [run(runtime, job(one, 12, sampling)) for one in prompts[-2:]]
    assert outputs[-2][0].cached_tokens == len(prompts[-2]) - 4
    assert outputs[-1][0].cached_tokens == (10 if crops else 0)
    for one, steps in zip(prompts, outputs, strict=True):
        assert tokens(steps) == tiny.transformers_greedy(model, one, 12)
        expected = tiny.logprobs_after(model, one + tokens(steps[:-1]))[steps[-1].token]
        assert steps[-1].logprob == pytest.approx(expected, abs=1e-3)


def test_a_quantised_checkpoint_runs_here_and_not_on_transformers(
    tmp_path, folder, oracle, open_mlx, open_runtime, prompt
):
    quantised = tmp_path / "8-bit"
    mlx_lm.convert(str(folder), str(quantised), quantize=True, q_bits=8, q_group_size=32)
    (step,) = run(open_mlx(quantised), job(prompt, 1, replace(GREEDY, top_logprobs=0)))
    assert step.logprob == pytest.approx(tiny.logprobs_after(oracle, prompt).max(), abs=0.1)
    with pytest.raises(ValueError, match="--runtime mlx"):
        open_runtime(model=quantised)


def test_a_mac_gets_mlx_for_the_models_that_it_has(tmp_path, folder, oracle, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "bloom"}')
    for machine, expected in [("arm64", "mlx"), ("x86_64", "transformers")]:
        monkeypatch.setattr("platform.system", lambda: "Darwin")
        monkeypatch.setattr("platform.machine", lambda machine=machine: machine)
        assert choose_runtime(None, str(folder)) == expected
        assert choose_runtime(None, str(tmp_path)) == "transformers"
        assert choose_runtime(None, "a/b-GGUF") == "llama-cpp"


def test_a_bad_checkpoint_or_flag_is_named(tmp_path, folder, oracle, open_mlx):
    copied = shutil.copytree(folder, tmp_path / "model")
    with pytest.raises(ValueError, match="--threads"):
        open_mlx(copied, "--threads", "1")
    weights = load_file(copied / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, copied / "model.safetensors")
    with pytest.raises(ValueError, match="lm_head"):
        open_mlx(copied)
    (copied / "config.json").write_text('{"model_type": "llama", "model_file": "custom.py"}')
    (copied / "custom.py").write_text("raise SystemExit('this must not run')")
    with pytest.raises(ValueError, match="code of its own"):
        open_mlx(copied)


@pytest.mark.model
def test_a_real_model_writes_the_same_call_as_on_transformers():
    text = load_text_tools("mlx", SMOL)
    prompt = text.tokenizer.encode("The weather in Paris for 3 days, as a call in JSON:\n")
    outputs = []
    for name, flags in [("mlx", ()), ("transformers", ("--device", "cpu", "--draft-tokens", "0"))]:
        runtime = load_runtime(name, SMOL, text, ("--dtype", "float32", *flags))
        one = job(prompt, 40, replace(GREEDY, top_logprobs=0))
        outputs.append(run(runtime, replace(one, **masks(CALL, text.vocabulary))))
        runtime.close()
    ours, expected = outputs
    assert tokens(ours) == tokens(expected)
    assert [s.logprob for s in ours] == pytest.approx([s.logprob for s in expected], abs=1e-3)
    assert any(step.drafted for step in ours)


@pytest.mark.model
def test_a_real_model_answers_a_request_with_a_valid_call():
    generator = load_generator(SMOL, runtime="mlx", format="smollm2", on_budget="close")
    messages = [{"role": "user", "content": "Weather in Paris for 3 days?"}]
    body = {"messages": messages, "tools": TOOLS, "tool_choice": "required", "temperature": 0}
    body |= {"max_tokens": 40, "toolrail": {"on_conflict": "force"}}
    (request,) = read(ChatRequest, body).turn_requests()

    async def last():
        return [event async for event in run_turn(generator, request)][-1]

    calls = asyncio.run(last()).message.calls
    assert calls
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), PARAMETERS)
