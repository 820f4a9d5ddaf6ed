"""Each method against enumeration. Seeds are fixed; tolerances are about four standard errors."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import toolrail
from tests.sampling.toys import (
    END,
    VOCABULARY,
    from_corpus,
    from_hmm,
    random_hmm,
    total_variation,
    valid_outputs,
)
from toolrail.sampling import sample
from toolrail.sampling.product import look_ahead

A, B = 0, 1
KNOWS = from_corpus([[A, B, END], [A, B, END], [B, A, END], [B, B, END]], 4)
EITHER = toolrail.compile_regex("ab|ba", VOCABULARY)

HMM = random_hmm(5)
MODEL, PATTERN, BUDGET = from_hmm(HMM), "(a|b)*bb|aaa", 4
CONSTRAINT = toolrail.compile_regex(PATTERN, VOCABULARY)
MASSES = valid_outputs(MODEL, PATTERN, BUDGET)


def samples(count, model=MODEL, constraint=CONSTRAINT, **options):
    options = {"budget": BUDGET, **options}
    return [sample(model, constraint, seed=seed, **options) for seed in range(count)]


@pytest.mark.parametrize(
    ("method", "share"), [("mask", 1 / 2), ("gcd", 1 / 2), ("retry", 2 / 3), ("smc", 2 / 3)]
)
def test_masks_are_biased_and_the_corrections_are_not(method, share):
    drawn = samples(1000, KNOWS, EITHER, method=method, particles=32)
    assert np.mean([one.tokens == [A, B, END] for one in drawn]) == pytest.approx(share, abs=0.06)


def test_gcd_reaches_exactly_the_outputs_that_fit():
    drawn = samples(600, lambda sequences: np.zeros((len(sequences), 4)), method="gcd")
    assert {tuple(one.tokens) for one in drawn} == MASSES.keys()


def test_gcd_reaches_what_only_just_fits_in_a_large_vocabulary():
    # After "x", the ending with more bytes has fewer tokens. A matcher's estimate misses that.
    vocabulary = toolrail.Vocabulary([*(bytes([b]) for b in range(256)), b"cdefgh", b""], [257])
    constraint = toolrail.compile_regex("x(ab|cdefgh)!|q", vocabulary)
    drawn = samples(30, lambda lists: np.zeros((len(lists), 258)), constraint, method="gcd")
    assert {tuple(one.tokens) for one in drawn} == {(*b"q", 257), (*b"x", 256, *b"!", 257)}


def test_masks_ignore_the_budget_and_say_when_it_cuts_them():
    drawn = samples(100, method="mask")
    assert {one.finished for one in drawn} == {True, False}
    assert all(one.finished == (tuple(one.tokens) in MASSES) for one in drawn)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mask"},
        {"method": "gcd"},
        {"method": "smc", "particles": 4},
        {"method": "pgcd", "particles": 3, "hmm": random_hmm(6)},
    ],
    ids=lambda options: options["method"],
)
def test_the_total_probability_is_estimated_without_bias(options):
    estimates = np.exp([one.log_total_probability for one in samples(1000, **options)])
    error = estimates.std() / math.sqrt(len(estimates))
    assert abs(estimates.mean() - sum(MASSES.values())) < 4 * error < estimates.mean() / 2


def test_total_variation_falls_as_particles_grow():
    distances = [
        total_variation([one.tokens for one in samples(700, particles=count)], MASSES)
        for count in (1, 3, 48)
    ]
    assert distances == sorted(distances, reverse=True)
    assert distances[-1] < 0.07 < distances[0] / 2


def test_retry_is_exact():
    drawn = samples(1500, method="retry")
    assert not any(one.fell_back for one in drawn)
    assert total_variation([one.tokens for one in drawn], MASSES) < 0.05


def test_pgcd_is_exact_with_one_particle_when_the_model_is_the_hmm():
    drawn = samples(1000, method="pgcd", particles=1, hmm=HMM)
    weights = [one.log_total_probability for one in drawn]
    assert weights == pytest.approx([math.log(sum(MASSES.values()))] * len(drawn), abs=1e-12)
    assert total_variation([one.tokens for one in drawn], MASSES) < 0.06


@pytest.mark.parametrize("start", ["", "b"], ids=["the choice to call", "the choice of tool"])
def test_pgcd_does_not_overrule_a_model_that_knows_the_constraint(start):
    """The HMM finds every further letter unlikely, but the model has them by heart."""
    constraint = toolrail.compile_regex(f"{start}(a{{12}}|b|ab)?", VOCABULARY)
    known = [[B] * len(start) + rest + [END] for rest in [[A] * 12] * 3 + [[B]]]
    unaware = toolrail.sampling.HMM([1], [[1]], [[0.01, 0.49, 0.01, 0.49]])
    options = {"method": "pgcd", "particles": 1, "hmm": unaware, "budget": 14}
    drawn = samples(100, from_corpus(known, 4), constraint, **options)
    assert np.mean([A in one.tokens for one in drawn]) == pytest.approx(3 / 4, abs=0.17)


def test_pgcd_foresees_the_budget_even_with_an_hmm_that_it_does_not_trust():
    """After "a" an output may end at once, but both models are all but sure to go on too long."""
    constraint = toolrail.compile_regex("a+|b", VOCABULARY)
    model = from_corpus([[A] * 9 + [END]] * 99 + [[A, END]] + [[B, END]] * 100, 4)
    emissions = [[0, 0.5, 0, 0.5], [0.999, 0, 0, 0.001], [0, 0, 0, 1]]
    hmm = toolrail.sampling.HMM([0.5, 0.5, 0], [[0, 0, 1], [0, 1, 0], [0, 0, 1]], emissions)
    for options, share in (({"method": "gcd"}, 0.5), ({"method": "pgcd", "hmm": hmm}, 0.1)):
        drawn = samples(100, model, constraint, particles=1, budget=2, **options)
        assert np.mean([A in one.tokens for one in drawn]) == pytest.approx(share, abs=0.15)


def test_undiscounted_pgcd_takes_the_hmm_at_its_word():
    """After "a" the HMM must write "a" and end; after "b" it must only end."""
    unaware = toolrail.sampling.HMM([1], [[1]], [[0.01, 0.49, 0.01, 0.49]])
    start = look_ahead(toolrail.compile_regex("aa|b", VOCABULARY), unaware, 3)
    sure = np.log([0.5, 0.5, 1e-9, 1e-9])
    potentials, _ = replace(start, discounts=False).judge(sure)
    assert np.exp(potentials[[A, B]]) == pytest.approx([0.01 * 0.49, 0.49])
    assert np.exp(start.judge(sure)[0][[A, B]]) == pytest.approx([1, 1], abs=1e-3)


def test_a_run_whose_particles_all_die_starts_again():
    cornered = from_corpus([[A, B, END], [B, B, END]], 4)
    drawn = samples(200, cornered, EITHER, particles=2)
    assert all(one.tokens == [A, B, END] for one in drawn) and any(one.rejections for one in drawn)
    estimates = np.exp([one.log_total_probability for one in drawn])
    assert estimates.mean() == pytest.approx(1 / 2, abs=0.1)


@pytest.mark.parametrize("method", ["gcd", "retry", "smc", "pgcd"])
def test_the_least_budget_and_numpy_integers_will_do(method):
    options = {"hmm": HMM} if method == "pgcd" else {}
    budget, seed = np.int64(EITHER.min_tokens), np.int64(-3)
    drawn = sample(MODEL, EITHER, np.array([A, B]), method, budget, np.int32(2), seed, **options)
    assert drawn.tokens == [2, END]


def test_pgcd_does_not_underflow_over_a_long_unlikely_output():
    rare = toolrail.sampling.HMM([1], [[1]], [[1e-9, 0.5, 0, 0.5 - 1e-9]])
    constraint = toolrail.compile_regex("a{200}", VOCABULARY)
    with np.errstate(divide="ignore"):
        row = np.log(rare.emissions)
    drawn = sample(
        lambda _: row, constraint, method="pgcd", budget=256, particles=1, seed=0, hmm=rare
    )
    assert drawn.log_total_probability == pytest.approx(200 * math.log(1e-9) + math.log(0.5))


def test_retry_never_fails_at_one_prefix_twice():
    stubborn = from_corpus([[B, B, END]] * 999 + [[B, A, END]], 4)
    assert {one.rejections for one in samples(50, stubborn, EITHER, method="retry")} == {1}


def test_retry_says_when_it_falls_back_to_masks():
    drawn = samples(100, method="retry", attempts=1)
    assert {(one.fell_back, one.rejections) for one in drawn} == {(True, 1), (False, 0)}
    assert all(tuple(one.tokens) in MASSES for one in drawn)


def test_retry_backs_up_to_the_call_or_to_the_turn():
    call = '<tool_call>\n{"name": "f", "arguments": {"n": '
    pieces = ["Sure.", "No.", call, "1", "75", "}}\n</tool_call>", ""]
    vocabulary = toolrail.Vocabulary([piece.encode() for piece in pieces], [6])
    parameters = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 10}}}
    tools = toolrail.compile_tools([{"name": "f", "parameters": parameters}], vocabulary)
    model = from_corpus([[0, 2, 3, 5, 6], *[[0, 2, 4, 5, 6]] * 3, *[[1, 6]] * 4], 7)
    for scope, share in (("call", 1 / 2), ("turn", 1 / 5)):
        drawn = samples(400, model, tools, method="retry", scope=scope, budget=9)
        assert np.mean([3 in one.tokens for one in drawn]) == pytest.approx(share, abs=0.09)


def test_the_model_sees_the_prompt_and_each_distinct_prefix_once():
    calls = []

    def model(sequences):
        calls.append(sequences)
        return KNOWS([sequence[2:] for sequence in sequences])

    sample(model, EITHER, prompt=(7, 9), particles=64, seed=0)
    assert calls[0] == [[7, 9]] and sorted(calls[1]) == [[7, 9, A], [7, 9, B]]


@pytest.mark.parametrize("method", ["mask", "gcd", "retry", "smc"])
def test_by_default_draws_differ_and_no_budget_cuts_them(method):
    def writes_a_hundred(sequences):
        rows = {True: [0, 0, -np.inf, -np.inf], False: [-np.inf] * 4}
        rows[False][END] = 0
        return [rows[len(sequence) < 100] for sequence in sequences]

    constraint = toolrail.compile_regex("[ab]*", VOCABULARY)
    first, second = (sample(writes_a_hundred, constraint, method=method) for _ in range(2))
    assert len(first.tokens) == 101 and first.finished and not first.overruled
    assert first.tokens != second.tokens


@pytest.mark.parametrize("method", ["mask", "gcd", "retry", "smc"])
def test_a_sample_tells_where_the_model_was_overruled(method):
    prefers_ab = from_corpus([[A, B, END]] * 3 + [[A, A, END]], 4)
    drawn = sample(prefers_ab, toolrail.compile_regex("aa", VOCABULARY), method=method)
    assert drawn.overruled == (toolrail.Overruled(1, B, pytest.approx(0.75)),)


def test_temperature_comes_before_the_constraint_and_logits_may_be_padded():
    def logits(sequences):
        return np.tile([4.0, 2.0, 0.0, 2.0, 99.0], (len(sequences), 1))

    just_a = toolrail.compile_regex("a", VOCABULARY)
    drawn = sample(logits, just_a, temperature=2)
    assert drawn.log_total_probability == pytest.approx(3 - 2 * math.log((math.e + 1) ** 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "beam"}, "method must be one of"),
        ({"scope": "word"}, "scope must be one of"),
        ({"particles": 0}, "particles must be at least 1"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"budget": 1}, "too small"),
        ({"method": "pgcd"}, "needs hmm"),
        ({"method": "pgcd", "hmm": HMM}, "needs budget"),
        ({"hmm": HMM}, "only pgcd"),
        ({"method": "pgcd", "hmm": HMM, "budget": 1}, "too small"),
        ({"method": "pgcd", "hmm": HMM, "budget": 10**9}, "too large"),
        ({"method": "pgcd", "hmm": random_hmm(0, size=5), "budget": 4}, "vocabulary of 5 tokens"),
        ({"model": lambda _: np.zeros(4)}, "must return"),
        ({"model": lambda _: np.full((1, 4), np.nan)}, "NaN"),
        ({"model": from_corpus([[B, B, END]], 4)}, "probability zero"),
        ({"model": from_corpus([[B, B, END]], 4), "method": "retry"}, "probability zero"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        sample(**{"model": KNOWS, "constraint": EITHER, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "12"}, "prompt must be one flat"),
        ({"prompt": np.zeros((1, 1), int)}, "prompt must be one flat"),
        ({"budget": 8.0}, "budget must be an integer"),
        ({"method": "pgcd", "hmm": "hmm.safetensors"}, "HMM.load"),
        ({"model": "a/name"}, "model must be"),
    ],
)
def test_wrong_types_name_their_argument(options, message):
    with pytest.raises(TypeError, match=message):
        sample(**{"model": KNOWS, "constraint": EITHER, **options})


def test_a_callable_model_needs_no_torch():
    script = """
import sys, numpy, toolrail
from toolrail.sampling import sample
constraint = toolrail.compile_regex("a", toolrail.Vocabulary([b"a", b""], [1]))
for method in ("mask", "gcd", "retry", "smc"):
    assert sample(lambda s: numpy.zeros((len(s), 2)), constraint, method=method).tokens == [0, 1]
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    hmm = toolrail.sampling.HMM([1], [[1]], [[0.5, 0.5]])
    sample(print, constraint, method="pgcd", budget=2, hmm=hmm)
except ImportError as error:
    print(error)
"""
    assert b"pip install 'toolrail[serve]'" in subprocess.check_output(
        [sys.executable, "-c", script]
    )
