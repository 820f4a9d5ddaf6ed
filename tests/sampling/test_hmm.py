"""The HMM's file, its training, and the automaton's kernels."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import toolrail
from tests.sampling.toys import END, VOCABULARY, from_hmm, random_hmm, valid_outputs
from toolrail.sampling import HMM, product, sample, token_automaton
from toolrail.sampling.tensors import AutomatonTensors, log_sum_by, max_by
from toolrail.sampling.training import first_guess, improved


def test_a_file_of_version_1_loads():
    hmm = HMM.load(Path(__file__).with_name("hmm-v1.safetensors"))
    assert hmm.emissions[:, hmm.bucket_of].tolist() == [[0.25, 0.25, 0.5], [0.125, 0.125, 0.75]]


def test_a_saved_model_loads_unchanged(tmp_path):
    random_hmm(1).save(tmp_path / "hmm")
    assert np.array_equal(HMM.load(tmp_path / "hmm").transitions, random_hmm(1).transitions)
    assert [path.name for path in tmp_path.iterdir()] == ["hmm"]


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(ValueError, match="can't read"):
        HMM.load(path)
    path.write_text("hello")
    with pytest.raises(ValueError, match="can't read"):
        HMM.load(path)
    save_file({"x": np.zeros(1)}, path)
    with pytest.raises(ValueError, match="not an HMM"):
        HMM.load(path)
    save_file({"x": np.zeros(1)}, path, {"format": "toolrail-hmm", "version": "2"})
    with pytest.raises(ValueError, match="version 2"):
        HMM.load(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([1], [[1, 0]], [[1]]), "must be"),
        (([1], [[1]], [[0.5, 0.2]]), "emissions"),
        (([np.nan], [[1]], [[1]]), "initial"),
        (([1], [[1]], [[1]], [1]), "bucket_of"),
    ],
)
def test_malformed_arrays_are_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        HMM(*arrays)


def test_tokens_that_share_a_bucket_are_each_counted():
    shared = HMM([0.3, 0.7], [[0.6, 0.4], [0.1, 0.9]], [[0.3, 0.1], [0.2, 0.4]], [0, 0, 0, 1])
    model, pattern = from_hmm(shared), "[ab]+b"
    constraint = toolrail.compile_regex(pattern, VOCABULARY)
    drawn = sample(model, constraint, method="pgcd", budget=5, particles=1, seed=0, hmm=shared)
    expected = sum(valid_outputs(model, pattern, 5).values())
    assert np.exp(drawn.log_total_probability) == pytest.approx(expected)


def test_the_kept_tables_are_bounded_together(monkeypatch):
    monkeypatch.setattr(product, "MAX_TABLE_BYTES", 4000)
    constraints = [toolrail.compile_regex("a" * count, VOCABULARY) for count in (1, 2, 3)]
    for constraint in constraints:
        product.look_ahead(constraint, random_hmm(0), 4)
    assert [constraint in product._products for constraint in constraints] == [False, False, True]


def test_training_approaches_the_likelihood_of_the_true_model():
    model, rng = from_hmm(random_hmm(5)), np.random.default_rng(0)
    sequences, truth = [], 0.0
    for _ in range(300):
        sequences.append(tokens := [])
        while len(tokens) < 8 and END not in tokens:
            [row] = model([tokens])
            tokens.append(int(rng.choice(4, p=np.exp(row))))
            truth += row[tokens[-1]]
    hmm, history = first_guess(sequences, 6, states=6), []
    for _ in range(15):
        reported = hmm
        hmm, likelihood = improved(hmm, sequences)
        history.append(likelihood)
    count = sum(map(len, sequences))
    measured = sum(from_hmm(reported)([s[:i]])[0, s[i]] for s in sequences for i in range(len(s)))
    assert history[-1] == pytest.approx(measured / count)
    assert all(before < after + 1e-5 for before, after in itertools.pairwise(history))
    assert history[-1] > truth / count - 0.01
    assert (hmm.emissions > 0).all()


@pytest.mark.parametrize(("reduce", "combine"), [(log_sum_by, sum), (max_by, max)])
def test_the_kernels_agree_with_enumeration(reduce, combine):
    pattern, length = "(ab)*b?a", 5
    tensors = AutomatonTensors(token_automaton(toolrail.compile_regex(pattern, VOCABULARY)))
    chances = np.random.default_rng(0).dirichlet(np.ones(4), length)
    message = torch.full([tensors.automaton.states], -torch.inf, dtype=torch.float64)
    message[-1] = 0
    by_class = reduce(torch.tensor(chances).log(), tensors.class_of, tensors.automaton.classes)
    for weights in tensors.label_weights(by_class, reduce)[:, tensors.labels].flip(0):
        message = tensors.backward(weights, message, reduce)
    outputs = valid_outputs(from_hmm(random_hmm(0)), pattern, length)
    padded = ([*output, *[END] * (length - len(output))] for output in outputs)
    expected = combine(chances[range(length), output].prod() for output in padded)
    assert message[0].exp().item() == pytest.approx(expected, rel=1e-12)
