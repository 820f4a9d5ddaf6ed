"""The embedded runtime across architectures, and its loading."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.runtimes import tiny
from tests.runtimes.tiny import END, GRANITE, GREEDY, job, run, run_together, tokens
from toolrail.runtimes.transformers.linear import pack_linear_layers
from toolrail.sampling.transformers import without_cudnn_attention

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}

# Each with its settings, and whether its jobs can share a pass.
ARCHITECTURES = {
    "granite": ("granitemoehybrid", {**GRANITE, "layer_types": ["attention"] * 2}, True),
    "biases": ("qwen2", {}, True),
    "tied-weights": ("qwen3", {"tie_word_embeddings": True, "head_dim": 8}, True),
    "experts": ("mixtral", {"num_local_experts": 4}, True),
    "learned-positions": ("gpt2", {}, True),
    "sliding-window": ("mistral", {"sliding_window": 6}, True),
    "window-in-the-mask": ("phimoe", {"sliding_window": 6, "num_local_experts": 2}, False),
    "soft-capping": ("gemma2", {"head_dim": 8, "layer_types": ["full_attention"] * 2}, False),
    "hybrid": ("granitemoehybrid", {**GRANITE, "layer_types": ["mamba", "attention"]}, True),
    "convolution": ("lfm2", {"layer_types": ["conv", "full_attention"]}, True),
    "recurrent": ("mamba", {}, False),
    "recurrent-hybrid": ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1}, False),
    "local-recurrent": ("recurrent_gemma", {"num_hidden_layers": 3}, False),
    "rwkv": ("rwkv", {}, False),
    "alibi": ("bloom", {}, False),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architectures_match_transformers(kind, tmp_path, tokenizer, open_runtime, prompt):
    architecture, settings, batches = ARCHITECTURES[kind]
    model = tiny.make_model(tmp_path, tokenizer, architecture, **settings)
    runtime = open_runtime("--prefill-chunk", "7", model=tmp_path)
    assert runtime._backend.batches == batches

    sampling = replace(GREEDY, top_logprobs=0)
    prompts = [prompt, prompt[5:], prompt[:15]]
    outputs = run_together(runtime, [job(one, 12, sampling) for one in prompts])
    prompts.append([*prompt, *tokens(outputs[0]), 7, 8, 9])
    outputs.append(run(runtime, job(prompts[-1], 12, sampling)))
    assert outputs[-1][0].cached_tokens == len(prompts[-1]) - 4
    for one, steps in zip(prompts, outputs, strict=True):
        assert tokens(steps) == tiny.transformers_greedy(model, one, 12)
        expected = tiny.logprobs_after(model, one + tokens(steps[:-1]))[steps[-1].token]
        assert steps[-1].logprob == pytest.approx(expected, abs=1e-3)


VISION = {"hidden_size": 16, "intermediate_size": 16}
IMAGE_TEXT = {
    "gemma3": ({"sliding_window": 6}, {"num_hidden_layers": 1, "num_attention_heads": 2}),
    "mistral3": ({"sliding_window": None}, {"num_hidden_layers": 1, "num_attention_heads": 2}),
    "qwen3_vl": (
        {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]},
    ),
}


@pytest.mark.parametrize("kind", IMAGE_TEXT)
def test_an_image_text_checkpoint_writes_text(kind, tmp_path, tokenizer, open_runtime, prompt):
    text, vision = IMAGE_TEXT[kind]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    text = {**sizes, **text, "initializer_range": 0.2, "eos_token_id": END}
    config = AutoConfig.for_model(kind, text_config=text, vision_config=VISION | vision)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path)
    runtime = open_runtime("--prefill-chunk", "7", model=tmp_path)
    assert runtime._backend.batches
    prompts = [prompt, prompt[5:]]
    outputs = run_together(runtime, [job(one, 12) for one in prompts])
    assert list(map(tokens, outputs)) == [tiny.transformers_greedy(model, p, 12) for p in prompts]


def test_longrope_is_right_on_both_sides_of_its_switch(tmp_path, tokenizer, open_runtime, prompt):
    settings = {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16}
    model = tiny.make_model(tmp_path, tokenizer, "phi3", **settings)
    runtime = open_runtime("--prefill-chunk", "7", model=tmp_path)
    for one in (prompt[:10], prompt):
        output = tokens(run(runtime, job(one, 12)))
        assert output == [tiny.logprobs_after(model, one + output[:i]).argmax() for i in range(12)]


def test_padding_of_the_output_layer_is_never_sampled(tmp_path, tokenizer, open_runtime, prompt):
    tiny.make_model(tmp_path, tokenizer, vocab_size=4 * len(tokenizer))
    assert max(tokens(run(open_runtime(model=tmp_path), job(prompt)))) < len(tokenizer)


def test_bfloat16_runs_and_is_close(open_runtime, oracle, prompt):
    runtime = open_runtime("--dtype", "bfloat16")
    (step,) = run(runtime, job(prompt, 1, replace(GREEDY, top_logprobs=0)))
    assert runtime._backend.batches
    assert step.logprob == pytest.approx(tiny.logprobs_after(oracle, prompt)[step.token], abs=0.2)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_packed_weights_keep_float32_accuracy(stored):
    torch.manual_seed(0)
    layer = torch.nn.Linear(512, 300).to(stored).float().requires_grad_(False)
    rows = torch.randn(1, 5, 512)
    exact = rows.double() @ layer.weight.double().T + layer.bias.double()
    pack_linear_layers(layer)
    assert (layer(rows) - exact).norm() < 1e-6 * exact.norm()


def test_context_length_can_be_lowered(open_runtime):
    runtime = open_runtime("--context-length", "8")
    assert len(run(runtime, job([1, 2, 3], 24, replace(GREEDY, logit_bias={END: -100})))) == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-num-seqs", "4"], "--max-num-seqs.*takes .*--device"),
        (["--max-batch", "0"], "--max-batch: must be at least 1"),
        (["--dtype", "int3"], "--dtype"),
        (["--device", "abacus"], "--device abacus"),
        (["--context-length", "513"], "the model's 512"),
    ],
)
def test_a_bad_flag_is_named(open_runtime, flags, cause):
    with pytest.raises(ValueError, match=cause):
        open_runtime(*flags)


def test_an_unknown_runtime_is_named(open_runtime):
    with pytest.raises(ValueError, match="'abacus'; choose from transformers"):
        open_runtime(name="abacus")


@pytest.fixture
def copied(folder, oracle, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


def test_pickled_weights_are_refused(open_runtime, copied, oracle):
    (copied / "model.safetensors").unlink()
    torch.save(oracle.state_dict(), copied / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        open_runtime(model=copied)


def test_a_models_own_code_is_not_run(open_runtime, copied):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (copied / "config.json").write_text(json.dumps(config))
    (copied / "custom.py").write_text("raise SystemExit('this must not run')")
    with pytest.raises(ValueError, match="no code of its own"):
        open_runtime(model=copied)


def test_missing_weights_are_not_made_up(open_runtime, copied):
    weights = load_file(copied / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, copied / "model.safetensors")
    with pytest.raises(ValueError, match="lm_head"):
        open_runtime(model=copied)


def test_a_truncated_checkpoint_is_named(open_runtime, copied):
    (copied / "model.safetensors").write_bytes(b"\x00" * 4)
    with pytest.raises(ValueError, match="cannot load"):
        open_runtime(model=copied)


@pytest.mark.parametrize(
    ("added", "remedy"),
    [
        ({"quantization": {"group_size": 64, "bits": 4}}, "--runtime mlx"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "another package.*pip install"),
    ],
)
def test_a_quantised_checkpoint_says_what_it_needs(open_runtime, copied, added, remedy):
    config = copied / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | added))
    with pytest.raises(ValueError, match=remedy):
        open_runtime(model=copied)


def test_a_model_too_large_for_the_device_is_named(open_runtime, monkeypatch):
    def overflow(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", overflow)
    with pytest.raises(ValueError, match=r"doesn't fit .* smaller"):
        open_runtime()


def test_passes_avoid_cudnn_and_leave_the_setting_as_it_was(open_runtime, prompt, monkeypatch):
    is_on, attend = torch.backends.cuda.cudnn_sdp_enabled, torch._C._nn.scaled_dot_product_attention
    seen = set()

    def watched(*arguments, **options):
        seen.add(is_on())
        return attend(*arguments, **options)

    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", watched)
    run(open_runtime(), job(prompt, 2))
    assert seen == {False}
    assert is_on()


def test_passes_that_overlap_leave_cudnn_off_until_the_last_ends():
    first, second = without_cudnn_attention(), without_cudnn_attention()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    second.__exit__(None, None, None)
    assert torch.backends.cuda.cudnn_sdp_enabled()
