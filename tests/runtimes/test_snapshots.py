"""Models whose layers forget. All are tiny and random, and a whole forward pass is the oracle."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtimes import tiny
from tests.runtimes.engines import masks
from tests.runtimes.tiny import END, GREEDY, job, run, run_together, tokens
from toolrail.runtimes.backend import Feed
from toolrail.runtimes.interface import Sampling, TextTools
from toolrail.runtimes.registry import load_runtime
from toolrail.runtimes.transformers import caches

WINDOW = {
    "sliding_window": 6,
    "head_dim": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}
DELTA_NET = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
DELTA_NET |= {"linear_num_value_heads": 4, "head_dim": 8}
KINDS = {
    "gemma3_text": WINDOW,
    "gpt_oss": {**WINDOW, "num_local_experts": 4},
    "qwen3_5_text": {**DELTA_NET, "layer_types": ["linear_attention", "full_attention"]},
    "granitemoehybrid": {**tiny.GRANITE, "layer_types": ["mamba", "attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
ENDLESS = replace(GREEDY, logit_bias={END: -100}, top_logprobs=0)
CALL = r'\{"name": "get_weather", "arguments": \{"city": "[A-Za-z]{1,8}", "days": [0-9]\}\}'


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    """So that short sequences are forgotten as long ones are."""
    for name in ("MARK_REACH", "RECENT", "SLACK"):
        monkeypatch.setattr(caches, name, 8)


@pytest.fixture(scope="module", params=KINDS)
def loaded(request, tmp_path_factory, tokenizer, vocabulary):
    folder = tmp_path_factory.mktemp(request.param)
    model = tiny.make_model(folder, tokenizer, request.param, **KINDS[request.param])
    flags = ["--device", "cpu", "--threads", "1", "--prefill-chunk", "21"]
    runtime = load_runtime("transformers", str(folder), TextTools(tokenizer, vocabulary), flags)
    yield runtime, model
    runtime.close()


def text(seed, length):
    return random.Random(seed).choices(range(1, 250), k=length)


def logits(model, sequence):
    return model(torch.tensor([sequence]), use_cache=False).logits[0]


def assert_models_own(model, prompt, steps):
    rows = logits(model, prompt + tokens(steps))[len(prompt) - 1 : -1].log_softmax(-1)
    expected = [float(row[step.token]) for row, step in zip(rows, steps, strict=True)]
    assert [step.logprob for step in steps] == pytest.approx(expected, abs=1e-3)


def turn(loaded, prompt, length=2):
    """The reply, and how many tokens of the prompt were computed."""
    runtime, model = loaded
    steps = run(runtime, job(prompt, length, ENDLESS))
    assert_models_own(model, prompt, steps)
    return tokens(steps), len(prompt) - steps[0].cached_tokens


def test_a_follow_up_computes_only_what_is_new_though_reasoning_is_dropped(loaded):
    asked, think = text(1, 70), [251, 252, 253]
    prompt = asked + think
    for step in range(2):  # Between calls, the template keeps the reasoning.
        reply, computed = turn(loaded, prompt, 40)
        assert computed == (1 + 30 + len(think) if step else len(prompt))
        prompt = prompt + reply + text(step + 2, 30) + think
    rewritten = [254, *text(9, 50)]
    assert turn(loaded, asked + rewritten)[1] == len(rewritten)


def test_where_two_prompts_part_the_third_resumes(loaded):
    shared = text(10, 50)
    computed = [turn(loaded, [*shared, 251 + i, *text(i, 79)])[1] for i in range(3)]
    assert computed == [130, 130, 80]


def test_drafts_and_batches_leave_the_output_as_it_was(loaded, prompt, vocabulary, monkeypatch):
    runtime, model = loaded

    def jobs():
        for i in range(3):
            sampling = Sampling(temperature=i % 2, seed=i, top_logprobs=0)
            yield job(prompt[i:], 60, sampling, masks(CALL, vocabulary)["matcher"])

    together = run_together(runtime, jobs())
    assert all(any(step.drafted for step in steps) for steps in together)
    for i, steps in enumerate(together):
        assert_models_own(model, prompt[i:], steps)
    monkeypatch.setattr(runtime, "_drafter", None)
    assert list(map(tokens, together)) == [tokens(run(runtime, one)) for one in jobs()]


def test_whatever_a_cache_offers_to_resume_from_is_exact(loaded):
    (runtime, model), rng = loaded, random.Random(0)
    backend, sequence = runtime._backend, text(20, 400)
    expected = logits(model, sequence).numpy()
    pool, forgotten = [backend.new_cache()], 0
    for _ in range(50):
        cache = pool[-1] if rng.random() < 0.8 else rng.choice(pool)
        asked = max(len(cache.tokens) - rng.choice([0, 0, 0, 1, 4, 15, 45]), 0)
        start = cache.resumable(asked)
        forgotten += start < asked
        if rng.random() < 0.3:
            pool.append(cache := cache.copy(start))
            cache.mark(start + rng.randrange(1, 30))
        cache.crop(start)
        new = sequence[start : start + rng.choice([1, 2, 9, 25])]
        (rows,) = backend.forward([Feed(cache, new, len(new))])
        np.testing.assert_allclose(rows, expected[start : start + len(new)], atol=1e-3)
    assert forgotten


def test_a_failed_pass_leaves_the_cache_as_it_was(loaded, monkeypatch):
    runtime, model = loaded
    backend, sequence = runtime._backend, text(30, 20)
    cache = backend.new_cache()
    backend.forward([Feed(cache, sequence[:15], 0)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(backend._model.lm_head, "forward", lambda _: 1 / 0)
        backend.forward([Feed(cache, [7] * 5, 1)])
    (rows,) = backend.forward([Feed(cache, sequence[15:], 5)])
    np.testing.assert_allclose(rows, logits(model, sequence)[15:], atol=1e-3)


def test_snapshots_are_counted_and_stop_growing(loaded):
    backend = loaded[0]._backend
    cache, sizes = backend.new_cache(), []
    for _ in range(25):
        cache = cache.copy(len(cache.tokens))
        cache.mark(len(cache.tokens) + 20)
        backend.forward([Feed(cache, [5] * 20, 1)])
        sizes.append(cache.nbytes - cache._rows.nbytes)
    assert cache.nbytes == caches.tensor_bytes(cache, {id(m) for m in backend._model.modules()})
    assert sizes[0] < max(sizes[15:]) <= max(sizes[:15])
