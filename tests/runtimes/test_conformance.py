"""What every runtime must do, on a tiny random model. scripts/conformance.sh runs each engine."""

import asyncio
import itertools
import json
import re
from collections import Counter
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from tests.runtimes import tiny
from tests.runtimes.engines import ENGINES, WIDE_HEADS, masks, write_gguf
from tests.runtimes.tiny import END, GREEDY, collect, logprobs_after, run, run_together, tokens
from tests.server.harness import TEMPLATE
from toolrail.apis.chat_request import ChatRequest
from toolrail.apis.wire import read
from toolrail.chat.prompt import Prompter
from toolrail.constraint import ChoiceAnswer, RegexAnswer
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.interface import Recipe, Sampling, TextTools
from toolrail.runtimes.registry import load_runtime, load_text_tools
from toolrail.runtimes.remote.envelope import seal
from toolrail.runtimes.script import Script
from toolrail.runtimes.sglang.tag import KEY_VARIABLE
from toolrail.turn.loop import run_turn

CALL = r'\{"name": "get_weather", "arguments": \{"city": "[A-Za-z]{1,8}", "days": [0-9]\}\}'
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 9}},
    "required": ["city", "days"],
}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]


@pytest.fixture(scope="module")
def wide_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wide-llama")


@pytest.fixture(scope="module")
def oracle(wide_folder, tokenizer):
    model = tiny.make_model(wide_folder, tokenizer, **WIDE_HEADS)
    (wide_folder / "chat_template.jinja").write_text(TEMPLATE)
    return model


@pytest.fixture(scope="module", params=ENGINES, ids=lambda engine: engine.name)
def engine(request):
    name = request.param.name
    pytest.importorskip(request.param.module, reason=f"run scripts/conformance.sh {name}")
    return request.param


@pytest.fixture(scope="module")
def model(engine, wide_folder, oracle, tokenizer):
    if engine.name == "llama-cpp":
        return str(write_gguf(wide_folder / "tiny.gguf", oracle, tokenizer, TEMPLATE))
    return str(wide_folder)


@pytest.fixture(scope="module")
def opened(engine, model, tokenizer, vocabulary):
    """vLLM is slow to start, so the tests share one runtime for each set of flags."""
    runtimes = {}

    def open_once(flags):
        if flags not in runtimes:
            runtimes[flags] = load_runtime(
                engine.name, model, TextTools(tokenizer, vocabulary), flags
            )
        return runtimes[flags]

    yield open_once
    for runtime in runtimes.values():
        runtime.close()


@pytest.fixture
def runtime(engine, opened):
    return opened(engine.usual)


@pytest.fixture
def simple(engine, opened):
    return opened(engine.simple)


@pytest.fixture
def drafting(engine, opened):
    return opened(engine.drafting)


@pytest.fixture(scope="module")
def text_tools(engine, model):
    return load_text_tools(engine.name, model)


@pytest.fixture
def chat(text_tools):
    """Gives the last event of the turn that a Chat Completions request asks for."""
    tokenizer, vocabulary, encoder = text_tools
    prompter = Prompter(tokenizer, vocabulary, format="hermes", encoder=encoder)

    def ask(runtime, answer=None, **fields):
        body = {"messages": [{"role": "user", "content": "Weather in Paris?"}], **fields}
        body["toolrail"] = {"on_conflict": "force"}  # A random model means nothing.
        (request,) = read(ChatRequest, body).turn_requests()
        planner = Planner(prompter, vocabulary, runtime.context_length, "close")
        events = run_turn(LocalGenerator("tiny", planner, runtime), replace(request, answer=answer))

        async def last():
            return [event async for event in events][-1]

        return asyncio.run(last())

    return ask


def job(prompt, max_tokens=24, sampling=GREEDY, **masking):
    return replace(tiny.job(prompt, max_tokens, sampling), **masking)


def assert_greedy(output, oracle, prompt, tolerance, penalty=1.0, penalises_prompt=True):
    """Each token is the likeliest after those before it, but for rounding."""
    rows = oracle(tiny.torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1].numpy()
    for position, (token, row) in enumerate(zip(output, rows, strict=True)):
        seen = list({*(prompt if penalises_prompt else ()), *output[:position]})
        row[seen] = np.where(row[seen] > 0, row[seen] / penalty, row[seen] * penalty)
        assert row[token] >= row.max() - tolerance, f"token {position}"


def test_greedy_output_is_the_models_own(runtime, engine, oracle, prompt):
    output = tokens(run(runtime, job(prompt, 100)))
    assert len(set(output)) > 10
    assert_greedy(output, oracle, prompt, engine.tolerance)


def test_repetition_penalty_is_the_usual_one(runtime, engine, oracle, prompt):
    output = tokens(run(runtime, job(prompt, 40, replace(GREEDY, repetition_penalty=1.5))))
    assert output != tokens(run(runtime, job(prompt, 40)))
    assert_greedy(output, oracle, prompt, engine.tolerance, 1.5, engine.penalises_prompt)


def test_the_end_token_is_the_last_step(runtime, prompt):
    sampling = replace(GREEDY, logit_bias={END: 100})
    assert tokens(run(runtime, job(prompt, 10, sampling))) == [END]


def test_output_stops_at_the_context_length(runtime):
    sampling = replace(GREEDY, logit_bias={END: -100})
    assert len(run(runtime, job([5] * (runtime.context_length - 3), 10, sampling))) == 3


def test_logprobs_are_the_models_own(runtime, engine, oracle, prompt, vocabulary):
    sampling = Sampling(temperature=0.7, seed=1, top_logprobs=3)
    script = Script([40, 41, 7, 90, END])
    jobs = [job(prompt, 20, sampling), job(prompt, 5, sampling, matcher=script)]
    jobs.append(job(prompt, 20, sampling, **masks(CALL, vocabulary)))
    for steps in (run(runtime, one) for one in jobs):
        assert len(steps) >= 5
        for position, step in enumerate(steps):
            expected = logprobs_after(oracle, prompt + tokens(steps[:position]))
            likeliest, values = zip(*step.top_logprobs, strict=True)
            assert step.logprob == pytest.approx(expected[step.token], abs=engine.tolerance)
            assert values == pytest.approx(np.sort(expected)[:-4:-1], abs=engine.tolerance)
            assert values == pytest.approx(expected[list(likeliest)], abs=engine.tolerance)
    assert script.finished
    assert run(runtime, job(prompt, 1))[0].logprob is None


def test_a_seed_fixes_the_output(runtime, prompt):
    def sample(seed):
        return tokens(run(runtime, job(prompt, 20, Sampling(seed=seed))))

    assert sample(-1) == sample(-1) != sample(2)
    assert sample(None) != sample(None)


def test_a_seed_holds_whether_the_prompt_takes_several_passes_or_is_cached(runtime, prompt):
    seeded = job([203, *(prompt * 20)[:300]], 20, Sampling(seed=5))
    fresh, cached = run(runtime, seeded), run(runtime, seeded)
    assert fresh[0].cached_tokens == 0 < cached[0].cached_tokens
    assert tokens(fresh) == tokens(cached)


@pytest.mark.parametrize("temperature", [0, 1])
def test_drafts_do_not_change_the_output(
    drafting, simple, engine, prompt, tokenizer, vocabulary, temperature
):
    for seed in range(6):
        sampling = Sampling(temperature, seed=seed, frequency_penalty=0.1 * seed)
        drafted, plain = (
            run(one, job(prompt[seed:], 100, sampling, **masks(CALL, vocabulary)))
            for one in (drafting, simple)
        )
        assert re.fullmatch(rf"\s*{CALL}\s*<end>", tokenizer.decode(tokens(drafted)))
        if engine.in_process or not temperature:  # vLLM's drafts use up random numbers.
            assert tokens(drafted) == tokens(plain)
        if engine.in_process:
            assert any(step.drafted for step in drafted)
            assert not any(step.drafted for step in plain)


def test_drafts_keep_the_masked_distribution(drafting, engine, oracle, tokenizer, vocabulary):
    letters = tokenizer.encode("x") + tokenizer.encode("z")
    prompt = tokenizer.encode("qxzqxzxxzxzxq")  # Gives look-up something to propose.
    temperature, samples = 2, 400

    def probability(output):
        total = 1.0
        for position, token in enumerate(output):
            weights = np.exp(logprobs_after(oracle, [*prompt, *output[:position]]) / temperature)
            total *= weights[token] / weights[letters].sum()
        return total

    seen, guessed = Counter(), 0
    for seed in range(samples):
        masking = masks("q[xz]{3}", vocabulary)
        assert masking["matcher"].accept(prompt[-1])
        masking["recipe"] = replace(masking["recipe"], accepted=prompt[-1:])
        steps = run(drafting, job(prompt, 3, Sampling(temperature, seed=seed), **masking))
        seen[tuple(tokens(steps))] += 1
        guessed += steps[1].drafted
    if engine.in_process:
        assert 0 < guessed < samples  # Drafts were both kept and thrown away.
    expected = {out: samples * probability(out) for out in itertools.product(letters, repeat=3)}
    assert set(seen) <= set(expected)
    chi_square = sum((seen[out] - count) ** 2 / count for out, count in expected.items())
    assert chi_square < 24.3  # The 0.999 quantile with 7 degrees of freedom.


def test_batched_output_equals_output_alone(runtime, simple, engine, prompt, vocabulary):
    least = int(engine.name == "sglang")  # There, a greedy neighbour changes what a seed draws.

    def jobs():
        for i in range(10):
            masking = masks(CALL, vocabulary) if i % 2 else {}
            sampling = Sampling(max(i % 3, least), seed=i)
            yield job(prompt[i:] * (1 + i % 3), 10 + 5 * i, sampling, **masking)

    together = [tokens(steps) for steps in run_together(runtime, jobs())]
    assert together == [tokens(run(simple, one)) for one in jobs()]


def test_a_follow_up_computes_only_its_new_tokens(runtime, engine, oracle, prompt):
    fresh = [201, *prompt, *prompt]
    first = run(runtime, job(fresh))
    turn = fresh + tokens(first)
    follow_up = run(runtime, job([*turn, 7, 8, 9]))
    assert first[0].cached_tokens == 0
    assert 0 < len(turn) - follow_up[0].cached_tokens <= engine.cache_block
    assert_greedy(tokens(follow_up), oracle, [*turn, 7, 8, 9], engine.tolerance)


def test_a_partly_shared_prompt_gives_the_fresh_output(runtime, engine, oracle, prompt):
    whole = [202, *prompt, *prompt]
    for other in (whole, [*whole[:40], 7, 8, 9], whole[:10], prompt, whole):
        steps = run(runtime, job(other))
        assert_greedy(tokens(steps), oracle, other, engine.tolerance)
    assert 0 < len(whole) - steps[0].cached_tokens <= engine.cache_block


def test_jobs_that_together_exceed_the_context_all_finish(runtime, engine, oracle, prompt):
    prompts = [[100 + i, *(prompt * 20)[:300]] for i in range(3)]
    for one, steps in zip(prompts, run_together(runtime, map(job, prompts)), strict=True):
        assert_greedy(tokens(steps), oracle, one, engine.tolerance)


def test_a_budget_closes_the_output_and_says_so(runtime, prompt, tokenizer, vocabulary):
    x, mark = tokenizer.encode("x!")
    sampling = replace(GREEDY, logit_bias={x: 100, END: 50})
    steps = run(runtime, job(prompt, 6, sampling, **masks("x+!", vocabulary, budget=6)))
    assert tokens(steps) == [x, x, x, x, mark, END]
    assert [step.budget_forced for step in steps[:5]] == [False] * 4 + [True]


def test_an_ending_just_within_the_budget_is_not_forced(runtime, prompt, tokenizer, vocabulary):
    x, mark = tokenizer.encode("x!")
    sampling = replace(GREEDY, logit_bias={x: 30, mark: 60, END: 90})
    steps = run(runtime, job(prompt, 3, sampling, **masks("x+!", vocabulary, budget=3)))
    assert tokens(steps) == [x, mark, END]
    assert not any(step.budget_forced for step in steps)


class Breaks(Script):
    def fill_mask(self, mask):
        raise KeyError("broken matcher")


def test_one_failure_harms_no_other_job(runtime, simple, engine, prompt, vocabulary):
    masking = masks(CALL, vocabulary)
    if engine.in_process:
        masking["matcher"] = Breaks([40])
    masking["recipe"] = Recipe(replace(masking["recipe"].source, answer=RegexAnswer("(")))
    jobs = [job(prompt), job(prompt, **masking), job(prompt[3:])]
    before, broken, after = run_together(runtime, jobs)
    assert isinstance(broken, KeyError if engine.in_process else RuntimeError)
    assert tokens(before) == tokens(run(simple, jobs[0]))
    assert tokens(after) == tokens(run(simple, jobs[2]))


def test_an_abandoned_job_harms_no_other(runtime, simple, prompt, vocabulary):
    async def scenario():
        other = asyncio.create_task(collect(runtime, job(prompt[3:], 40)))
        steps = runtime.generate(job(prompt, 400, **masks("[a-z]{999}", vocabulary)))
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


def test_every_call_of_a_random_model_is_valid(drafting, chat):
    for seed in range(8):
        turn = chat(drafting, tools=TOOLS, tool_choice="required", seed=seed, max_tokens=90)
        assert turn.message.calls
        for call in turn.message.calls:
            jsonschema.validate(json.loads(call.arguments), PARAMETERS)


def test_a_custom_tools_input_follows_its_grammar(drafting, chat):
    pytest.importorskip("llguidance")
    grammar = {
        "type": "grammar",
        "grammar": {"syntax": "lark", "definition": 'start: /[ab]{9}/ "!"'},
    }
    tools = [{"type": "custom", "custom": {"name": "spell", "format": grammar}}]
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    turn = chat(drafting, tools=tools, seed=0, **fields)
    (call,) = turn.message.calls
    assert re.fullmatch("[ab]{9}!", call.arguments)


def test_a_choice_is_scored_by_the_model(runtime, chat):
    options = ChoiceAnswer(("no", "far less likely"))
    turn = chat(runtime, answer=options, temperature=0, reasoning_effort="none")
    assert turn.message.text == "no"
    assert turn.report.probabilities["no"] > 0.999


def test_a_check_of_the_masks_fails_where_they_are_not_applied(runtime, engine, monkeypatch):
    """The envelope becomes the nearest thing to ours that a client of the engine can send."""
    if engine.in_process:
        pytest.skip("this runtime applies its masks itself")
    if engine.name == "vllm":
        monkeypatch.setattr("toolrail.runtimes.vllm.runtime.seal", lambda *x: seal(*x).decode())
    else:
        monkeypatch.setenv(KEY_VARIABLE, "a guess")
    assert re.search("forbid|not signed", asyncio.run(runtime.fault_in_masks()))


def test_our_metrics_show_that_the_engine_keeps_our_drafts(drafting, engine, prompt, vocabulary):
    if engine.name != "vllm":
        pytest.skip("only vLLM counts drafts itself")
    from toolrail.server.metrics import EngineMetrics

    def kept():
        samples = (sample for family in EngineMetrics().collect() for sample in family.samples)
        return sum(s.value for s in samples if s.name.endswith("num_accepted_tokens_total"))

    before, steps = kept(), run(drafting, job(prompt, 100, **masks(CALL, vocabulary)))
    assert kept() - before > len(steps) / 4
