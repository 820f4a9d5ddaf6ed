"""The parallel posterior against enumeration."""

import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch

import toolrail
from benchmarks.diffusion_depth import operations
from tests.constraint.walking import BYTES
from tests.diffusion.enumeration import (
    accepted_by,
    automaton_of,
    chi_square_p,
    enumerated,
    log_total,
    marginals_of,
    random_table,
)
from toolrail.sampling import ParallelPosterior, posterior, sample_parallel, token_automaton
from toolrail.sampling.tensors import AutomatonTensors

both_methods = pytest.mark.parametrize("method", ["chain", "tree"])
SPELLINGS = [b"a", b"b", b"ab", b"c", b"d", b""]
VOCABULARY, END = toolrail.Vocabulary(SPELLINGS, end_tokens=[5]), 5
PATTERN = "(ab|b[cd])*a?"
CONSTRAINT = toolrail.compile_regex(PATTERN, VOCABULARY)


def matches(tokens):
    length = tokens.index(END) if END in tokens else 0
    text = b"".join(SPELLINGS[token] for token in tokens).decode()
    return set(tokens[length:]) == {END} and re.fullmatch(PATTERN, text) is not None


@both_methods
@pytest.mark.parametrize("spread", [2, 2000])
def test_random_automata_match_enumeration(method, spread):
    rng, seen = np.random.default_rng(spread), Counter()
    for _ in range(120):
        table, length = random_table(rng, rng.integers(1, 5)), rng.integers(1, 6)
        logprobs = rng.normal(0, spread, (length, 5))
        logprobs[rng.random(logprobs.shape) < 0.05] = -np.inf
        committed = {i: int(rng.integers(5)) for i in range(length) if rng.random() < 0.15}
        weights = enumerated(logprobs, accepted_by(table), committed)
        weights = {tokens: weight for tokens, weight in weights.items() if weight > -np.inf}
        found = ParallelPosterior(logprobs, automaton_of(table), method, committed=committed)
        seen[bool(weights), bool(committed)] += 1
        if not weights:
            assert found.log_total == found.best_score == -np.inf
            for ask in (found.sample, found.best, found.marginals):
                with pytest.raises(ValueError, match="no valid output"):
                    ask()
            continue
        exactly = {"abs": 1e-9, "rel": 0}
        assert found.log_total == pytest.approx(log_total(weights), **exactly)
        assert found.best_score == pytest.approx(max(weights.values()), **exactly)
        assert weights[tuple(found.best())] == pytest.approx(max(weights.values()), **exactly)
        expected = marginals_of(weights, logprobs.shape)
        assert found.marginals().numpy() == pytest.approx(expected, **exactly)
        assert tuple(found.sample(0)) in weights
    assert len(seen) == 4 and min(seen.values()) >= 5


@both_methods
@pytest.mark.parametrize(
    ("length", "committed", "temperature"), [(5, {}, 1), (6, {2: 1}, 1), (3, {}, 0.6)]
)
def test_draws_pass_chi_square(method, length, committed, temperature):
    logprobs = np.random.default_rng(length).normal(size=(length, 6))
    batch = np.broadcast_to(logprobs, (6000, length, 6))
    draws = sample_parallel(
        batch, CONSTRAINT, method, 0, committed=committed, temperature=temperature
    )
    counts = Counter(map(tuple, draws))
    assert chi_square_p(counts, enumerated(logprobs / temperature, matches, committed)) > 0.001
    assert chi_square_p(counts, enumerated(logprobs / temperature / 1.3, matches, committed)) < 1e-6


@both_methods
def test_draws_from_random_automata_pass_chi_square(method):
    rng, chances = np.random.default_rng(1), []
    while len(chances) < 8:
        table, logprobs = random_table(rng), rng.normal(size=(5, 5))
        logprobs[-1, -1] -= 1000 * (len(chances) % 2)  # Too little mass for plain probabilities.
        if len(weights := enumerated(logprobs, accepted_by(table))) > 10:
            batch = np.broadcast_to(logprobs, (2000, 5, 5))
            draws = sample_parallel(batch, automaton_of(table), method, seed=len(chances))
            chances.append(chi_square_p(Counter(map(tuple, draws)), weights))
    assert min(chances) > 0.001


@both_methods
def test_extreme_logits_at_length_256(method):
    """Two outputs, each with 255 tokens that are e^-900 as likely as a forbidden one."""
    constraint = toolrail.compile_regex(
        "c{255}|d{255}" if method == "chain" else "c+|d+", VOCABULARY
    )
    logprobs = np.full((256, 6), -900.0)
    logprobs[:, 0], logprobs[:-1, END] = 0, -np.inf
    logprobs[:128, 3] -= 800  # Halfway, only one scale for each state keeps `c` from vanishing.
    logprobs[127:255, 4] -= 800
    logprobs[200, 4] += np.log(3)
    found = ParallelPosterior(logprobs, constraint, method)
    each = -900 * 256 - 800 * 128
    assert found.log_total == pytest.approx(each + np.log(4), abs=1e-9, rel=0)
    assert found.best_score == pytest.approx(each + np.log(3), abs=1e-9, rel=0)
    assert found.marginals()[:-1, 3:5].numpy() == pytest.approx(
        np.tile([0.25, 0.75], (255, 1)), abs=1e-9
    )
    assert found.best() == [4] * 255 + [END]
    assert {found.sample(seed)[0] for seed in range(12)} == {3, 4}


@both_methods
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_huge_and_narrow_logits_give_valid_outputs(method, dtype):
    logits = torch.randn(256, 8, generator=torch.manual_seed(0)).sign() * torch.finfo(dtype).max
    for temperature in (0, 1e-300, 1e-5, 1, 1e50):
        tokens = sample_parallel(logits.to(dtype), CONSTRAINT, method, 0, temperature=temperature)
        assert len(tokens) == 256 and matches(tokens)


@both_methods
def test_rows_of_a_batch_are_independent(method):
    logprobs = torch.randn(3, 7, 6, generator=torch.manual_seed(0), requires_grad=True)
    committed = [{}, [None, 1, -1, -1, -1, END, None], {0: 2}]
    together = ParallelPosterior(logprobs, CONSTRAINT, method, committed=committed)
    for row in range(3):
        alone = ParallelPosterior(logprobs[row], CONSTRAINT, method, committed=committed[row])
        assert together.log_total[row] == pytest.approx(alone.log_total)
        assert together.best()[row] == alone.best()
        assert torch.allclose(together.marginals()[row], alone.marginals())


def test_any_kind_of_array_will_do():
    logprobs = np.random.default_rng(0).integers(-4, 0, (4, 6))
    forms = [logprobs.astype(kind) for kind in (">f8", np.longdouble, object, np.float16)]
    forms.append(list(torch.tensor(logprobs).bfloat16()))
    expected = sample_parallel(logprobs, CONSTRAINT, seed=0)
    assert all(sample_parallel(form, CONSTRAINT, seed=0) == expected for form in forms)
    batch = sample_parallel(np.zeros((4, 4, 6)), CONSTRAINT, committed=[1, None, None, None])
    assert [row[0] for row in batch] == [1] * 4


def test_by_default_draws_differ():
    assert len({tuple(sample_parallel(np.zeros((200, 6)), CONSTRAINT)) for _ in range(2)}) == 2


def test_an_output_says_what_its_automaton_left_out():
    narrowed, logprobs = toolrail.compile_schema({"type": "array"}, BYTES), np.zeros((2, 4, 257))
    notes = list(token_automaton(narrowed).notes)
    assert notes and [row.notes for row in sample_parallel(logprobs, narrowed)] == [notes] * 2
    assert sample_parallel(np.zeros((4, 6)), CONSTRAINT).notes == []


def test_overruled_tokens_are_those_that_no_valid_output_has():
    constraint = toolrail.compile_regex("c[ad]", VOCABULARY)
    chances = np.full((3, 6), 0.1)
    chances[[0, 1, 2], [3, 1, END]] = 0.5
    found = ParallelPosterior(np.log(chances), constraint).overruled()
    assert found == [toolrail.Overruled(1, 1, pytest.approx(0.8))]


def test_seeds_repeat_and_greedy_is_the_best():
    logprobs = np.random.default_rng(0).normal(size=(9, 6))
    draws = [sample_parallel(logprobs, CONSTRAINT, seed=seed % 8 - 4) for seed in range(16)]
    assert draws[:8] == draws[8:] and len(set(map(tuple, draws))) > 4
    best = ParallelPosterior(logprobs, CONSTRAINT).best()
    assert sample_parallel(logprobs.tolist(), CONSTRAINT, temperature=0) == best


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "beam"}, "unknown method 'beam'"),
        ({"temperature": -1}, "temperature"),
        ({"logprobs": np.zeros((4, 5))}, "too narrow"),
        ({"logprobs": np.zeros(6)}, "positions, tokens"),
        ({"logprobs": np.zeros((0, 6))}, "positions, tokens"),
        ({"logprobs": np.full((4, 6), np.nan)}, "NaN"),
        ({"logprobs": np.full((4, 6), np.inf)}, "NaN or .inf"),
        ({"logprobs": np.full((4, 6), -np.inf)}, "no valid output"),
        ({"logprobs": np.zeros((4, 6), complex)}, "real numbers"),
        ({"committed": {4: 0}}, "position 4"),
        ({"committed": {0: 6}}, "token 6"),
        ({"committed": [0]}, "1 positions"),
        ({"committed": {0: 3}}, "no valid output"),
        ({"constraint": toolrail.compile_regex("c{4}", VOCABULARY)}, "needs 5"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        sample_parallel(**{"logprobs": np.zeros((4, 6)), "constraint": CONSTRAINT} | changes)


def test_the_method_follows_device_size_and_memory(monkeypatch):
    monkeypatch.setattr(posterior, "_memory", lambda device: 2**30)
    large = toolrail.compile_regex("c{0,2000}", VOCABULARY)

    def chosen(constraint, device, rows=128):
        tensors = AutomatonTensors(token_automaton(constraint))
        return posterior.choose_method("auto", tensors, rows, torch.device(device)).__name__

    assert (chosen(CONSTRAINT, "cpu"), chosen(CONSTRAINT, "cuda")) == ("Chain", "Tree")
    assert chosen(large, "cuda") == "Chain"
    with pytest.raises(ValueError, match=r"the chain needs .* GiB"):
        chosen(large, "cpu", rows=10**6)
    with pytest.raises(ValueError, match=r"the tree needs .* use method='chain'"):
        sample_parallel(np.zeros((256, 6)), large, "tree")


def test_the_trees_depth_is_logarithmic():
    def launches(length):
        return operations(lambda: sample_parallel(np.zeros((length, 6)), CONSTRAINT, "tree"))

    launches(2)
    assert 0 < launches(512) - launches(256) < 1.5 * (launches(32) - launches(16))


def test_importing_needs_no_torch():
    code = "import sys, toolrail.sampling; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
