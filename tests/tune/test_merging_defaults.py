"""Merges keep what was trained, on any kind of model, and never cost the run its last one."""

import json
import shutil

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.runtimes.tiny import make_model, make_tokenizer
from tests.tune.runs import task, write_config
from tests.tune.test_merging import TOKENS, bare, make_adapter, noise, tensors_in
from toolrail.errors import RunError
from toolrail.tune import comparison
from toolrail.tune.config import read_config
from toolrail.tune.items import write_items
from toolrail.tune.merging import experts, weights
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.run import merge

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
TEXT = {**SIZES, "num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 8, "vocab_size": 64}
MIXTURE = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
QWEN = {**TEXT, "layer_types": ["full_attention"]}
EYES = {"vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}}
SIGLIP = {**SIZES, "num_hidden_layers": 1, "image_size": 16, "patch_size": 8}
ALL = {"target_modules": "all-linear"}
CASES = {
    "Gemma3ForConditionalGeneration": (
        {"text_config": TEXT, "vision_config": SIGLIP, "mm_tokens_per_image": 4},
        ALL,
    ),
    "Qwen3_5ForConditionalGeneration": ({"text_config": QWEN, **EYES}, ALL),
    "Qwen3_5MoeForConditionalGeneration": ({"text_config": QWEN | MIXTURE, **EYES}, ALL),
    "Qwen3MoeForCausalLM": (TEXT | MIXTURE, ALL),
    "MixtralForCausalLM": ({**TEXT, "num_local_experts": 3}, ALL),
    "GptOssForCausalLM": (
        {**TEXT, "num_local_experts": 3, "num_experts_per_tok": 2},
        {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj", "down_proj"]},
    ),
}


def assert_computes(folder, trained):
    found = AutoModelForCausalLM.from_pretrained(folder)(TOKENS).logits
    torch.testing.assert_close(found, trained(TOKENS).logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_adapters_merge_where_loading_renames_or_stacks_tensors(tmp_path, monkeypatch, name):
    monkeypatch.setattr(weights, "CHUNK", 500)
    kind, (sizes, settings) = getattr(transformers, name), CASES[name]
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    kind(kind.config_class(**sizes)).save_pretrained(base)
    trained = make_adapter(base, adapter, **settings)
    merge([base, adapter], tmp_path / "out", [1])
    assert_computes(tmp_path / "out", trained)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_may_add_tokens(tmp_path, tied, saved):
    config = transformers.LlamaConfig(**TEXT, tie_word_embeddings=tied)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(68, mean_resizing=False)
    trained = get_peft_model(model, LoraConfig(modules_to_save=saved, init_lora_weights=False))
    for seed, parameter in enumerate(each for each in trained.parameters() if each.requires_grad):
        parameter.data += 0.1 * noise(seed, *parameter.shape)
    trained.save_pretrained(tmp_path / "a", save_embedding_layers=True)
    merge([tmp_path / "a"] * 2, tmp_path / "out", [0])
    assert_computes(tmp_path / "out", trained.eval())


@pytest.mark.parametrize("template", ["tuned", None])
def test_an_adapter_keeps_its_tokenizer_and_its_update(tmp_path, template):
    base, adapter, tokenizer = tmp_path / "base", tmp_path / "adapter", make_tokenizer()
    make_model(base, tokenizer).bfloat16().save_pretrained(base)
    tokenizer.chat_template = "plain"
    tokenizer.save_pretrained(base, save_jinja_files=bool(template))
    (base / "special_tokens_map.json").write_text(json.dumps({"eos_token": tokenizer.eos_token}))
    trained = make_adapter(base, adapter, lora_alpha=0.01).merge_and_unload()
    tokenizer.chat_template, tokenizer.eos_token = template, "a"
    tokenizer.save_pretrained(adapter, save_jinja_files=False)

    merge([base, adapter], tmp_path / "out", [1])
    kept = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (kept.chat_template, kept.eos_token) == (template or "plain", "a")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(loaded.state_dict(), trained.state_dict(), atol=1e-7, rtol=1e-6)


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A run of two experts, in which a merge scores better the nearer it is to the first."""
    found = read_config(write_config(tmp_path, "m"))
    write_items(found.benchmark_path, [task(f"Item {n}", "Fine.") for n in range(8)])
    (found.out / "models").mkdir()
    for seed, name in enumerate(("instructions", "calls")):
        bare(found.model_folder(name), {"w": noise(seed, 4)})

    def score(model, **_):
        return {"general": -float((tensors_in(model)["w"] - noise(0, 4)).norm())}

    monkeypatch.setattr(experts, "score_model", score)
    return found


def test_a_runs_merge_is_searched_for(config):
    summary = experts.merge_experts(config)
    assert summary["stages"][0]["t"] == min(each["t"][0] or 1 for each in summary["search"]) < 0.5


def test_a_failed_merge_leaves_the_last_one(config):
    experts.merge_experts(config)
    before = tensors_in(config.model_folder("merged"))
    save_file({"w": noise(1, 4) * torch.nan}, config.model_folder("calls") / "model.safetensors")
    with pytest.raises(MergeError, match="not finite"):
        experts.merge_experts(config)
    torch.testing.assert_close(tensors_in(config.model_folder("merged")), before)


def test_a_merge_of_earlier_experts_is_not_evaluated(config, monkeypatch):
    class Evaluated(Exception):
        pass

    def assess(*_):
        raise Evaluated

    def evaluates():
        with pytest.raises((Evaluated, RunError)) as outcome:
            comparison.compare(config)
        assert outcome.type is Evaluated or "training of calls" in str(outcome.value)
        return outcome.type is Evaluated

    monkeypatch.setattr(comparison, "assess_model", assess)
    experts.merge_experts(config)
    copied = config.out.rename(config.out.with_name("copied"))
    shutil.copytree(copied, config.out, copy_function=shutil.copyfile)
    assert evaluates()
    save_file({"w": noise(2, 4)}, config.model_folder("calls") / "model.safetensors")
    assert not evaluates()
    experts.merge_experts(config)
    assert evaluates()
    for stamp in config.model_folder("merged").glob(".*"):
        stamp.unlink()
    save_file({"w": noise(3, 4)}, config.model_folder("calls") / "model.safetensors")
    assert evaluates()
