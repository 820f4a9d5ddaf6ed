"""`tune merge`, against the formula in NumPy and against PEFT's own merge."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.evals.scripted import toolrail
from tests.runtimes.tiny import make_model, make_tokenizer
from toolrail.runtimes.transformers.loading import TransformersOptions, load_model
from toolrail.tune.merging import searching, shards, weights
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.run import merge
from toolrail.tune.merging.searching import search

SAMPLES = Path(__file__).parent / "samples"
TOKENS = torch.arange(1, 20)[None]


def formula(a, b, t):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    angle = np.arccos(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
    return (np.sin((1 - t) * angle) * a + np.sin(t * angle) * b) / np.sin(angle)


def noise(seed, *shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def bare(folder, tensors, config=None):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def tensors_in(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


@pytest.fixture
def merged(tmp_path_factory):
    def run(*models, t=(0.3,), **options):
        folder = tmp_path_factory.mktemp("merge")
        inputs = [bare(folder / str(n), tensors) for n, tensors in enumerate(models)]
        summary = merge(inputs, folder / "out", t, **options)
        return tensors_in(folder / "out"), summary

    return run


@pytest.mark.parametrize("shape", [(37,), (11, 13), (3, 4, 5)])
def test_slerp_is_the_formula_in_one_stage_and_in_two(merged, monkeypatch, shape):
    monkeypatch.setattr(weights, "CHUNK", 30)
    a, b, c = (noise(seed, *shape) * (seed + 1) for seed in range(3))
    np.testing.assert_allclose(merged({"w": a}, {"w": b})[0]["w"], formula(a, b, 0.3), atol=1e-12)
    for t, stages in [((0.3, 0.6), (0.3, 0.6)), ((0.3,), (0.3, 0.3)), ((), (0.5, 0.8))]:
        expected = formula(formula(a, b, stages[0]), c, stages[1])
        found, _ = merged({"w": a}, {"w": b}, {"w": c}, t=t)
        np.testing.assert_allclose(found["w"], expected, atol=1e-12)


def test_the_invariants_hold(merged):
    a, b = ({"w": each / each.norm()} for each in (noise(0, 50), noise(1, 50)))
    assert merged(a, b, t=[0])[0]["w"].equal(a["w"]) and merged(a, b, t=[1])[0]["w"].equal(b["w"])
    between = merged(a, b)[0]["w"]
    torch.testing.assert_close(between, merged(b, a, t=[0.7])[0]["w"])
    assert between.norm() == pytest.approx(1)
    assert (between @ a["w"]).acos() == pytest.approx(0.3 * (a["w"] @ b["w"]).acos())


def test_degenerate_tensors_fall_back_and_are_counted(merged):
    x, mask = noise(0, 40), torch.tensor([0, -torch.inf])
    linear = {"near": x + 0.01 * noise(1, 40), "opposed": -x, "zero": 0 * x}
    same = {"mask": mask, "empty": torch.zeros(0, 3), "count": torch.tensor(2**62 + 1)}
    first = {name: x.clone() for name in (*linear, "far")}
    found, summary = merged(first | same, linear | same | {"far": noise(2, 40)})
    for name, other in linear.items():
        torch.testing.assert_close(found[name], 0.7 * x + 0.3 * other)
    assert all(found[name].equal(tensor) for name, tensor in same.items())
    (stage,) = summary["stages"]
    assert (stage["spherical"], stage["linear"], stage["identical"]) == (1, 3, 2)


def test_the_schedule_ramps_attention_up_and_mlps_down(merged):
    parts = ("self_attn.q_proj", "mlp.up_proj", "post_attention_layernorm")
    names = [f"model.layers.{layer}.{part}.weight" for part in parts for layer in range(9)]
    ramp = [0, 0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1]
    expected = [*ramp, *(1 - t for t in ramp), *[0.5] * 9]
    a, b = noise(0, 8), noise(1, 8)
    found, _ = merged(*({name: x.clone() for name in names} for x in (a, b)), t=())
    for name, t in zip(names, expected, strict=True):
        np.testing.assert_allclose(found[name], formula(a, b, t), atol=1e-12)


def test_each_tensor_keeps_the_wider_dtype_of_its_inputs(merged):
    a = {"w": noise(0, 9, dtype=torch.bfloat16), "v": noise(1, 9, dtype=torch.bfloat16)}
    b = {"w": noise(2, 9, dtype=torch.bfloat16), "v": noise(3, 9, dtype=torch.float32)}
    found, _ = merged(a, b)
    exact = torch.from_numpy(formula(a["w"].double(), b["w"].double(), 0.3))
    assert found["w"].equal(exact.bfloat16()) and found["v"].dtype == torch.float32
    assert merged(a, b, dtype="float32")[0]["w"].equal(exact.float())
    with pytest.raises(MergeError, match="overflows"):
        merged({"w": 1e6 * noise(0, 9)}, {"w": noise(1, 9)}, dtype="float16")


ONES, LLAMA = torch.ones(2, 3), {"model_type": "llama"}


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({"w": ONES.T.contiguous()}, LLAMA, "w has shape [2, 3] in"),
        ({"extra": torch.ones(1)}, LLAMA, "has the tensor extra, which"),
        ({"w": ONES.long()}, LLAMA, "torch.int64"),
        ({"n": torch.tensor([2])}, LLAMA, "integer tensor n differs"),
        ({"w": ONES * torch.nan}, LLAMA, "w is not finite (NaN or infinity) in"),
        ({"w": ONES.to(torch.float8_e4m3fn)}, LLAMA, "unquantised"),
        ({}, {"quantization_config": {"bits": 4}}, "quantised"),
        ({}, {"model_type": "qwen2"}, "model_type is 'llama'"),
    ],
)
def test_a_mismatch_is_named_and_leaves_nothing(tmp_path, tensors, config, message):
    usual = {"w": ONES, "n": torch.tensor([1])}
    a, b = bare(tmp_path / "a", usual, LLAMA), bare(tmp_path / "b", usual | tensors, config)
    result = toolrail("tune", "merge", a, b, "--t", 0.5, "--out", tmp_path / "out")
    assert result.exit_code == 1 and message in result.output
    assert sorted(tmp_path.iterdir()) == [a, b]


def test_without_a_config_a_head_may_be_absent_only_if_it_is_the_embedding(merged):
    a, b = ({"model.embed_tokens.weight": noise(seed, 5, 3)} for seed in range(2))
    assert merged(a | {"lm_head.weight": noise(0, 5, 3)}, b)[0].keys() == b.keys()
    with pytest.raises(MergeError, match=r"lm_head\.weight of its own"):
        merged(a | {"lm_head.weight": noise(2, 5, 3)}, b)


def test_bad_files_and_arguments_are_refused(tmp_path):
    a, b = (bare(tmp_path / name, {"w": ONES}) for name in "ab")

    def refusal(*arguments):
        result = toolrail("tune", "merge", *arguments, "--out", tmp_path / "out")
        assert result.exit_code == 1 and not (tmp_path / "out").exists()
        return result.output

    assert "two or three" in refusal(a) and "no folder" in refusal(a, tmp_path / "c")
    assert "from 0 to 1" in refusal(a, b, "--t", "nan") and "too many" in refusal(
        a, b, *["--t=1"] * 2
    )
    assert "there is neither" in refusal(a, b, "--base", a)
    for folder, token in ((a, "x"), (b, "y")):
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {token: 0}}}))
    assert "token 0 is 'x'" in refusal(a, b)
    (b / "model.safetensors").write_bytes((a / "model.safetensors").read_bytes()[:-4])
    assert "not a whole safetensors file" in refusal(a, b)
    (b / "model.safetensors").rename(b / "pytorch_model.bin")
    assert "pickled" in refusal(a, b)


def test_nothing_is_overwritten(tmp_path):
    a, b = (bare(tmp_path / name, {"w": noise(n, 4)}) for n, name in enumerate("ab"))
    (tmp_path / "link").symlink_to(b)
    (tmp_path / "empty").mkdir()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")}
    for out in (a, a / "inner", tmp_path / "link", tmp_path / "link/x", tmp_path, a / "../b"):
        with pytest.raises(MergeError, match="overwrit"):
            merge([a, b], out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")} == before
    assert len(merge([a, b], tmp_path / "empty")["notes"]) == 2  # No config, and no tokenizer.


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def test_tied_and_differently_sharded_models_merge_into_one_that_loads(
    tmp_path, tokenizer, monkeypatch
):
    a, b, out = (tmp_path / name for name in ("a", "b", "out"))
    model = make_model(a, tokenizer, tie_word_embeddings=True)
    (a / "chat_template.jinja").write_text("{{ messages }}")
    (a / "training_args.bin").write_text("a pickle")
    for seed, parameter in enumerate(model.parameters()):
        parameter += 0.1 * noise(seed, *parameter.shape)
    model.save_pretrained(b, max_shard_size="20KB")
    first = tensors_in(a)
    head = first["model.embed_tokens.weight"].clone()
    save_file(first | {"lm_head.weight": head}, a / "model.safetensors")

    monkeypatch.setattr(shards, "SHARD_BYTES", 50_000)
    result = toolrail("tune", "merge", a, b, "--t", 0.4, "--out", out)
    assert "20 tensors spherical, 0 by" in result.output
    loaded = load_model(str(out), TransformersOptions(device="cpu"))
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    for name, tensor in tensors_in(b).items():
        expected = formula(first[name].double(), tensor, 0.4)
        np.testing.assert_allclose(loaded.get_parameter(name), expected, atol=1e-6)
    names = {path.name for path in out.iterdir()}
    assert {"tokenizer.json", "chat_template.jinja", "generation_config.json", shards.INDEX} < names
    assert "training_args.bin" not in names and "lm_head.weight" not in tensors_in(out)
    assert json.loads((out / "config.json").read_text())["dtype"] == "float32"


def make_adapter(base, folder, **settings):
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 6, **settings})).eval()
    for seed, parameter in enumerate(model.parameters()):
        if parameter.requires_grad:
            parameter.data += 0.1 * noise(seed, *parameter.shape)
    model.save_pretrained(folder)
    return model.requires_grad_(False)


PATTERNS = {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"layers\.1\..*": 20}}
ENDS = ["embed_tokens", "lm_head"]
TIED = {"tie_word_embeddings": True}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ({}, {"target_modules": "all-linear", "use_rslora": True, **PATTERNS}),
        ({}, {"target_modules": ENDS, "modules_to_save": ["norm"]}),
        ({"attention_bias": True}, {"bias": "all"}),
        (TIED, {"target_modules": "all-linear"}),
        (TIED, {"modules_to_save": ["lm_head"]}),
        (TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ({"architecture": "gpt2"}, {"target_modules": ["c_attn", "c_proj", "lm_head"]}),
    ],
)
def test_an_adapter_is_expanded_as_peft_does(tmp_path, tokenizer, monkeypatch, model, settings):
    monkeypatch.setattr(weights, "CHUNK", 500)
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    make_model(base, tokenizer, **model)
    expected = make_adapter(base, adapter, **settings).merge_and_unload()
    merge([base, adapter], tmp_path / "out", [1], dtype="float32")
    loaded = load_model(str(tmp_path / "out"), TransformersOptions(device="cpu"))
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict())
    assert (tmp_path / "out" / "tokenizer.json").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tying", [False, True])
def test_lora_on_a_tied_embedding_computes_what_was_trained(tmp_path, tokenizer, tying):
    """Here `merge_and_unload` is no oracle: it adds the update to both ends."""
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    make_model(base, tokenizer, **TIED)
    trained = make_adapter(base, adapter, target_modules=ENDS[:1], ensure_weight_tying=tying)
    base = base.rename(tmp_path / "moved")
    with pytest.raises(MergeError, match="name it with --base"):
        merge([adapter, base], tmp_path / "out")
    merge([adapter, base], tmp_path / "out", [0], dtype="float32", base=str(base))
    loaded = load_model(str(tmp_path / "out"), TransformersOptions(device="cpu"))
    torch.testing.assert_close(loaded(TOKENS).logits, trained(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "settings", [{"use_dora": True}, {"init_lora_weights": "pissa"}, {"unheard_of": 1}]
)
def test_other_kinds_of_adapter_are_refused(tmp_path, settings):
    base = bare(tmp_path / "base", {"w": ONES})
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(MergeError, match=f"uses {next(iter(settings))}"):
        merge([base, tmp_path], tmp_path / "out")


def test_a_sum_adds_what_each_model_changed(tmp_path):
    start, changes = noise(0, 3, 4), [noise(seed, 3, 4) for seed in (1, 2, 3)]
    mask = torch.tensor([0, -torch.inf])
    base = bare(tmp_path / "base", {"w": start, "mask": mask})
    models = [bare(tmp_path / f"{n}", {"w": start + changes[n], "mask": mask}) for n in range(3)]
    command = ["tune", "merge", *models, "--sum", "--out", tmp_path / "out"]
    assert "give --base" in toolrail(*command).output
    assert "not both" in toolrail(*command, "--t", 0.5).output
    assert "Stage 2, summed" in toolrail(*command, "--base", base).output
    found = tensors_in(tmp_path / "out")
    torch.testing.assert_close(found, {"w": start + sum(changes), "mask": mask})
    broken = bare(tmp_path / "broken", {"w": start * torch.nan, "mask": mask})
    with pytest.raises(MergeError, match="not finite"):
        merge([broken, models[0]], tmp_path / "other", ["sum"], base=str(base))


def test_a_sum_of_adapters_is_pefts_with_both_active(tmp_path, tokenizer):
    base, adapters = tmp_path / "base", [tmp_path / "a", tmp_path / "b"]
    make_model(base, tokenizer)
    both = make_adapter(base, adapters[0], target_modules=["q_proj", "up_proj"])
    make_adapter(base, adapters[1], target_modules=["up_proj", "o_proj"])
    both.load_adapter(adapters[1], "other")
    both.base_model.set_adapter(["default", "other"])
    merge(adapters, tmp_path / "out", ["sum"])
    loaded = load_model(str(tmp_path / "out"), TransformersOptions(device="cpu"))
    torch.testing.assert_close(loaded(TOKENS).logits, both(TOKENS).logits, atol=1e-4, rtol=0)


def test_a_search_resumes_and_keeps_the_best(tmp_path):
    a, b = noise(0, 30), noise(1, 30)
    models, scored = [bare(tmp_path / "a", {"w": a}), bare(tmp_path / "b", {"w": b})], []

    def score(folder):
        scored.append(tensors_in(folder)["w"].numpy().copy())
        if len(scored) == 2:
            raise KeyboardInterrupt
        return {"calls": -float(np.linalg.norm(scored[-1] - formula(a, b, 0.6)))}

    grid = [[0.1], [0.5], [0.9]]
    with pytest.raises(KeyboardInterrupt):
        search(models, tmp_path / "out", grid, score)
    assert not (tmp_path / "out").exists()
    summary = search(models, tmp_path / "out", grid, score)
    assert len(scored) == 4 and [each["t"] for each in summary["search"]] == grid
    np.testing.assert_allclose(tensors_in(tmp_path / "out")["w"], formula(a, b, 0.5))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "out"]


def test_the_summary_and_the_journal_of_a_search_match_their_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(searching, "fingerprint", lambda model: [model.name])
    for name, row in zip("ab", torch.eye(2), strict=True):
        bare(tmp_path / name, {"w": row.clone()})
    (tmp_path / ".out.search").mkdir()
    (tmp_path / ".out.search/scores.json").write_text((SAMPLES / "search-v1.json").read_text())
    search(["a", "b"], Path("out"), [[0.25], [0.5]], lambda _: {"calls": 0.5})
    found, sample = (Path(p).read_text() for p in ("out/merge.json", SAMPLES / "merge-v1.json"))
    assert json.loads(found) == json.loads(sample)


def test_a_run_merges_the_experts_it_plans_and_replaces_only_its_own_merge(tmp_path):
    def run(*lines):
        (tmp_path / "tune.toml").write_text("\n".join(['model = "m"', 'out = "."', *lines]))
        return toolrail("tune", "merge", "--config", tmp_path / "tune.toml").output

    for name in ("data", "models"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/general.jsonl").touch()
    a, b, out = (tmp_path / "models" / name for name in ("instructions", "calls", "merged"))
    for seed, folder in enumerate((a, b)):
        bare(folder, {"w": noise(seed, 4)})
    assert "there is no expert" in run()

    skipped = "train.general.steps = 0"
    merge([a, b], out, [0])
    assert "already exists" in run(skipped) and tensors_in(out)["w"].equal(noise(0, 4))
    out.rename(tmp_path / "mine")
    for t in (0.2, 0.7):
        assert "Merged model" in run(skipped, f"merge.candidates = [[{t}]]")
        np.testing.assert_allclose(tensors_in(out)["w"], formula(noise(0, 4), noise(1, 4), t))
    bare(tmp_path / "models/sft", {"w": noise(2, 4)})
    assert "summed" in run(skipped)
    torch.testing.assert_close(tensors_in(out)["w"], noise(0, 4) + noise(1, 4) - noise(2, 4))
    a.rename(tmp_path / "aside")
    assert "Merged model" in run(skipped) and tensors_in(out)["w"].equal(noise(1, 4))


@pytest.mark.parametrize("later", ["first", "second"])
def test_a_later_template_file_does_not_overrule_an_earlier_inline_one(tmp_path, later):
    a, b = (bare(tmp_path / name, {"w": ONES}) for name in "ab")
    (a / "tokenizer_config.json").write_text('{"chat_template": "first"}')
    (b / "chat_template.jinja").write_text(later)
    notes = merge([a, b], tmp_path / "out")["notes"]
    assert not (tmp_path / "out/chat_template.jinja").exists()
    assert "first" in (tmp_path / "out/tokenizer_config.json").read_text()
    assert any("chat template" in note for note in notes) == (later == "second")


MEASURE = """
import re, sys
from pathlib import Path
from toolrail.tune.merging.run import merge

def peak():  # Unlike ru_maxrss, it doesn't start from the parent's. It counts mapped files too.
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

before = peak()
merge(sys.argv[1:4], Path(sys.argv[4]), [0.5])
assert not {"trl", "peft", "transformers"} & set(sys.modules)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_a_few_tensors_and_not_the_model(tmp_path):
    count, size = 24, 2**23
    for seed in range(2):
        tensor = noise(seed, 2048, 2048, dtype=torch.bfloat16)
        bare(tmp_path / str(seed), {f"w{n}": tensor.clone() for n in range(count)})
    folders = [tmp_path / name for name in ("0", "1", "0", "out")]
    # With a fixed threshold glibc gives freed blocks back, so that the peak is what was in use.
    env = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(2**20)}
    command = [sys.executable, "-c", MEASURE, *folders]
    run = subprocess.run(command, capture_output=True, text=True, env=env)
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "out" / "model.safetensors").stat().st_size > count * size
    assert int(run.stdout) < 10 * size
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()
