"""A loaded model's shared cache, against running each sequence from scratch."""

import random

import numpy as np
import pytest

import toolrail
from tests.runtimes.tiny import logprobs_after, make_model, make_tokenizer
from toolrail.sampling import sample, transformers
from toolrail.sampling.transformers import TokenTree, as_model

TOKENIZER = make_tokenizer()


def test_a_tree_gives_each_sequence_its_own_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_SPARE_SLOTS", 4)
    model, rng = make_model(tmp_path, TOKENIZER), random.Random(0)
    tree, sequences = as_model(model), [(5, 6, 7)]
    assert isinstance(tree, TokenTree)
    for _ in range(30):
        found = tree([list(sequence) for sequence in sequences]).log_softmax(-1)
        expected = [logprobs_after(model, sequence) for sequence in sequences]
        np.testing.assert_allclose(found, expected, atol=1e-4)
        parents = [parent[: rng.choice([2, 99, 99, 99])] for parent in rng.choices(sequences, k=4)]
        sequences = sorted({(*parent, rng.randrange(3)) for parent in parents})


@pytest.mark.parametrize("method", ["smc", "retry"])
@pytest.mark.parametrize("overrides", [{}, {"architecture": "mistral", "sliding_window": 4}])
def test_a_loaded_model_samples_as_its_callable_does(tmp_path, overrides, method):
    model = make_model(tmp_path, TOKENIZER, **overrides)
    constraint = toolrail.compile_regex("[a-z ]{6}", toolrail.Vocabulary.from_tokenizer(TOKENIZER))

    def from_scratch(sequences):
        return [logprobs_after(model, sequence) for sequence in sequences]

    loaded, called = (sample(each, constraint, [5, 6, 7], method) for each in (model, from_scratch))
    assert loaded.tokens == called.tokens
    with pytest.raises(ValueError, match="needs a prompt"):
        sample(model, constraint)
