"""Caches that branch, against running each sequence from scratch."""

import random
from contextlib import closing

import numpy as np
import pytest
import torch

import toolrail
from tests.runtimes.tiny import logprobs_after, make_model, make_tokenizer
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.registry import load_runtime
from toolrail.sampling import sample, transformers
from toolrail.sampling.transformers import TokenTree, as_model

TOKENIZER = make_tokenizer()
VOCABULARY = toolrail.Vocabulary.from_tokenizer(TOKENIZER)


def check_as_sequences_fork_and_back_up(cached, model):
    rng, sequences = random.Random(0), [(5, 6, 7)]
    for _ in range(30):
        found = torch.as_tensor(cached([list(sequence) for sequence in sequences])).log_softmax(-1)
        expected = [logprobs_after(model, sequence) for sequence in sequences]
        np.testing.assert_allclose(found, expected, atol=1e-4)
        parents = [parent[: rng.choice([3, 99, 99, 99])] for parent in rng.choices(sequences, k=4)]
        sequences = sorted({(*parent, rng.randrange(3)) for parent in parents})


def test_a_tree_gives_each_sequence_its_own_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_SPARE_SLOTS", 4)
    model = make_model(tmp_path, TOKENIZER)
    with as_model(model) as tree:
        assert isinstance(tree, TokenTree)
        check_as_sequences_fork_and_back_up(tree, model)


def test_a_model_in_training_is_sampled_without_dropout_and_left_as_it_was(tmp_path):
    model = make_model(tmp_path, TOKENIZER, attention_dropout=0.5)
    constraint = toolrail.compile_regex("[a-z ]{6}", VOCABULARY)
    expected = sample(model, constraint, [5, 6, 7], seed=0)
    assert sample(model.train(), constraint, torch.tensor([5, 6, 7]), seed=0) == expected
    assert all(module.training for module in model.modules())


def test_without_a_budget_an_output_stops_where_the_context_does(tmp_path):
    model = make_model(tmp_path, TOKENIZER)
    model.config.max_position_embeddings = 8
    drawn = sample(model, toolrail.compile_regex("[0-9]{200}", VOCABULARY), [5, 6, 7], "gcd")
    assert len(drawn.tokens) == 5 and not drawn.finished


@pytest.mark.parametrize("method", ["smc", "retry"])
@pytest.mark.parametrize("overrides", [{}, {"architecture": "mistral", "sliding_window": 4}])
def test_a_loaded_model_samples_as_its_callable_does(tmp_path, overrides, method):
    model = make_model(tmp_path, TOKENIZER, **overrides)
    constraint = toolrail.compile_regex("[a-z ]{6}", VOCABULARY)

    def from_scratch(sequences):
        return [logprobs_after(model, sequence) for sequence in sequences]

    loaded, called = (
        sample(each, constraint, [5, 6, 7], method, seed=0) for each in (model, from_scratch)
    )
    assert loaded.tokens == called.tokens
    with pytest.raises(ValueError, match="needs a prompt"):
        sample(model, constraint)
    with pytest.raises(ValueError, match="token 999999"):
        sample(model, constraint, [999_999])


@pytest.mark.parametrize("overrides", [{}, {"architecture": "mistral", "sliding_window": 4}])
def test_a_runtimes_branches_give_each_sequence_its_own_logits(tmp_path, overrides):
    model = make_model(tmp_path, TOKENIZER, **overrides)
    flags = ["--device", "cpu", "--threads", "1", "--prefill-chunk", "1"]
    runtime = load_runtime("transformers", str(tmp_path), TextTools(TOKENIZER, VOCABULARY), flags)
    with closing(runtime), closing(runtime.branches([5, 6, 7])) as branches:
        check_as_sequences_fork_and_back_up(branches, model)


@pytest.mark.parametrize("method", ["smc", "retry"])
def test_drafts_save_passes_and_change_no_sample(tmp_path, monkeypatch, method):
    model = make_model(tmp_path, TOKENIZER)
    constraint = toolrail.compile_regex("[ab]{2}~!~![cd]{2}~!~!~!~!", VOCABULARY)
    flags = ["--device", "cpu", "--threads", "1"]
    runtime = load_runtime("transformers", str(tmp_path), TextTools(TOKENIZER, VOCABULARY), flags)
    forward, passes = runtime._backend.forward, []
    monkeypatch.setattr(
        runtime._backend, "forward", lambda feeds: passes.append(1) or forward(feeds)
    )

    def draw(predict):
        passes.clear()
        drawn = sample(predict, constraint, [5, 6, 7], method, seed=0, attempts=8)
        return drawn.tokens, drawn.log_total_probability or 0, len(passes)

    with closing(runtime):
        plain = draw(runtime.branches([5, 6, 7]))
        drafted = draw(runtime.branches([5, 6, 7], matcher=constraint.matcher()))
    tokens, log_total, _ = draw(model)
    assert (drafted[0], drafted[1]) == (tokens, pytest.approx(log_total, abs=1e-3))
    assert drafted[2] < plain[2] * 3 / 4
