"""What every runtime must do. A runtime joins by adding a row to SETUPS."""

import asyncio
import itertools
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import toolrail
from tests.runtimes.tiny import (
    END,
    GREEDY,
    collect,
    job,
    logprobs_after,
    run,
    run_together,
    tokens,
    transformers_greedy,
)
from toolrail.runtimes.interface import Sampling

# For each runtime, the flags that turn its shortcuts on, and those that turn them all off.
SETUPS = {
    "transformers": {
        "fast": ["--prefill-chunk", "16", "--max-batch", "4"],
        "simple": ["--draft-tokens", "0", "--prefix-cache-mb", "0", "--max-batch", "1"],
    },
}
CALL = r'\{"name": "get_weather", "arguments": \{"city": "[A-Za-z]{1,8}", "days": [0-9]\}\}'


@pytest.fixture(params=SETUPS)
def name(request):
    return request.param


@pytest.fixture
def runtime(name, open_runtime):
    return open_runtime(*SETUPS[name]["fast"], name=name)


@pytest.fixture
def simple(name, open_runtime):
    return open_runtime(*SETUPS[name]["simple"], name=name)


@pytest.fixture(scope="module")
def call(vocabulary):
    return toolrail.compile_regex(CALL, vocabulary)


def test_greedy_output_is_transformers_own(runtime, oracle, prompt):
    expected = transformers_greedy(oracle, prompt, 100)
    assert len(set(expected)) > 10
    assert tokens(run(runtime, job(prompt, 100))) == expected


def test_repetition_penalty_is_transformers_own(runtime, oracle, prompt):
    expected = transformers_greedy(oracle, prompt, 40, repetition_penalty=1.5)
    assert expected != transformers_greedy(oracle, prompt, 40)
    sampling = replace(GREEDY, repetition_penalty=1.5)
    assert tokens(run(runtime, job(prompt, 40, sampling))) == expected


def test_the_end_token_is_the_last_step(runtime, prompt):
    sampling = replace(GREEDY, logit_bias={END: 100})
    assert tokens(run(runtime, job(prompt, 10, sampling))) == [END]


def test_output_stops_at_the_context_length(runtime):
    sampling = replace(GREEDY, logit_bias={END: -100})
    assert len(run(runtime, job([5] * (runtime.context_length - 3), 10, sampling))) == 3


def test_logprobs_are_the_models_own(runtime, oracle, prompt, call):
    sampling = Sampling(temperature=0.7, seed=1, top_logprobs=3)
    steps = run(runtime, job(prompt, 20, sampling, call.matcher()))
    for position, step in enumerate(steps):
        expected = logprobs_after(oracle, prompt + tokens(steps[:position]))
        likeliest = np.argsort(-expected)[:3].tolist()
        assert step.logprob == pytest.approx(expected[step.token], abs=1e-3)
        assert [token for token, _ in step.top_logprobs] == likeliest
        assert [value for _, value in step.top_logprobs] == pytest.approx(
            expected[likeliest], abs=1e-3
        )
    assert run(runtime, job(prompt, 1))[0].logprob is None


def test_a_seed_fixes_the_output(runtime, prompt):
    def sample(seed):
        return tokens(run(runtime, job(prompt, 20, Sampling(seed=seed))))

    assert sample(-1) == sample(-1) != sample(2)
    assert sample(None) != sample(None)


@pytest.mark.parametrize("temperature", [0, 1])
def test_drafts_do_not_change_the_output(runtime, simple, prompt, call, tokenizer, temperature):
    for seed in range(6):
        sampling = Sampling(temperature, seed=seed, frequency_penalty=0.1 * seed)
        drafted, plain = (
            run(one, job(prompt[seed:], 100, sampling, call.matcher())) for one in (runtime, simple)
        )
        assert tokens(drafted) == tokens(plain)
        assert any(step.drafted for step in drafted)
        assert not any(step.drafted for step in plain)
        assert re.fullmatch(CALL + "<end>", tokenizer.decode(tokens(drafted)))


def test_drafts_keep_the_masked_distribution(runtime, oracle, tokenizer, vocabulary):
    letters = tokenizer.encode("x") + tokenizer.encode("z")
    prompt = tokenizer.encode("xzxzxxzxzx")  # Gives look-up something to propose.
    temperature, samples = 2, 400

    def probability(output):
        total = 1.0
        for position, token in enumerate(output):
            weights = np.exp(logprobs_after(oracle, [*prompt, *output[:position]]) / temperature)
            total *= weights[token] / weights[letters].sum()
        return total

    constraint = toolrail.compile_regex("[xz]{3}", vocabulary)
    seen, guessed = Counter(), 0
    for seed in range(samples):
        steps = run(runtime, job(prompt, 4, Sampling(temperature, seed=seed), constraint.matcher()))
        seen[tuple(tokens(steps)[:-1])] += 1
        guessed += steps[1].drafted
    assert 0.1 * samples < guessed < 0.9 * samples  # Drafts were both kept and thrown away.
    expected = {out: samples * probability(out) for out in itertools.product(letters, repeat=3)}
    assert set(seen) <= set(expected)
    chi_square = sum((seen[out] - count) ** 2 / count for out, count in expected.items())
    assert chi_square < 24.3  # The 0.999 quantile with 7 degrees of freedom.


def test_batched_output_equals_output_alone(runtime, simple, prompt, call):
    def jobs():
        for i in range(10):
            matcher = call.matcher() if i % 2 else None
            yield job(prompt[i:] * (1 + i % 3), 10 + 5 * i, Sampling(i % 3, seed=i), matcher)

    together = [tokens(steps) for steps in run_together(runtime, jobs())]
    assert together == [tokens(run(simple, one)) for one in jobs()]


def test_a_follow_up_computes_only_its_new_tokens(runtime, simple, prompt):
    first = run(runtime, job(prompt))
    turn = prompt + tokens(first)
    follow_up = run(runtime, job([*turn, 7, 8, 9]))
    assert first[0].cached_tokens == 0
    assert follow_up[0].cached_tokens == len(turn) - 1  # The last token was never fed back.
    assert tokens(follow_up) == tokens(run(simple, job([*turn, 7, 8, 9])))


def test_a_partly_shared_prompt_gives_the_fresh_output(runtime, simple, prompt):
    for other in (prompt, [*prompt[:20], 7, 8, 9], prompt[:10], prompt):
        steps = run(runtime, job(other))
        assert tokens(steps) == tokens(run(simple, job(other)))
    assert steps[0].cached_tokens == len(prompt) - 1


def test_a_budget_closes_the_output_and_says_so(runtime, prompt, tokenizer, vocabulary):
    constraint = toolrail.compile_regex("x+!", vocabulary)
    x, mark = tokenizer.encode("x!")
    sampling = replace(GREEDY, logit_bias={x: 100})
    steps = run(runtime, job(prompt, 6, sampling, constraint.matcher(budget=6)))
    assert tokens(steps) == [x, x, x, x, mark, END]
    assert [step.budget_forced for step in steps] == [False] * 4 + [True, False]


class Only:
    """The least that a matcher can be: it allows one token, and breaks after `lasts` of them."""

    finished = False

    def __init__(self, token, lasts):
        self.token, self.lasts = token, lasts

    def fill_mask(self, mask):
        if not self.lasts:
            raise KeyError("broken matcher")
        mask[:] = 0
        mask[self.token >> 5] = 1 << (self.token & 31)

    def accept(self, token):
        self.lasts -= 1
        return token == self.token


def test_any_object_with_a_mask_can_constrain(runtime, prompt):
    assert tokens(run(runtime, job(prompt, 5, matcher=Only(40, lasts=5)))) == [40] * 5


def test_one_failure_harms_no_other_job(runtime, simple, prompt):
    jobs = [job(prompt), job(prompt, matcher=Only(40, lasts=3)), job(prompt[3:])]
    before, broken, after = run_together(runtime, jobs)
    assert isinstance(broken, KeyError)
    assert tokens(before) == tokens(run(simple, jobs[0]))
    assert tokens(after) == tokens(run(simple, jobs[2]))


def test_an_abandoned_job_harms_no_other(runtime, simple, prompt):
    async def scenario():
        other = asyncio.create_task(collect(runtime, job(prompt[3:], 40)))
        steps = runtime.generate(job(prompt, 400))
        await anext(steps)
        await steps.aclose()
        return await other

    assert tokens(asyncio.run(scenario())) == tokens(run(simple, job(prompt[3:], 40)))


def test_a_bad_job_is_refused_with_its_cause(runtime):
    for bad, cause in [
        (job([]), "0 tokens"),
        (job([1] * 512), "512 tokens"),
        (job([1, 9999]), "the prompt has a token id"),
        (job([1], sampling=Sampling(logit_bias={-1: 1})), "logit_bias"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(runtime, bad)
