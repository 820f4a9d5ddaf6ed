"""What the scheduler feeds the model, seen through a scripted backend."""

import asyncio
import ctypes.util
import sys
import threading
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import toolrail
from tests.runtimes.tiny import END, collect, job, run, run_together, tokens
from tests.server.harness import wait_until
from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource
from toolrail.pacing import calling
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.interface import OverloadedError, Recipe
from toolrail.runtimes.openmp import dismiss_openmp_threads
from toolrail.runtimes.scheduler import Limits, Scheduler
from toolrail.runtimes.transformers.caches import PackedCache
from toolrail.schema import Tool

POISON = 99


class CountedCache(PackedCache):
    @property
    def nbytes(self):
        return len(self.tokens)


class Scripted:
    """A model that says `script[i]` at position i, and makes a pass only while `gate` is set."""

    batches = True

    def __init__(self, size, script):
        self.size, self.script = size, script
        self.passes = []
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()

    def new_cache(self):
        return CountedCache()

    def forward(self, feeds):
        self.entered.set()
        self.gate.wait()
        if any(feed.tokens[0] == POISON for feed in feeds):
            raise MemoryError
        self.passes.append([len(feed.tokens) for feed in feeds])
        results = []
        for cache, new, wanted in feeds:
            cache.tokens += new
            end = len(cache.tokens) + 1
            results.append(np.eye(self.size, dtype=np.float32)[self.script[end - wanted : end]])
        return results


@pytest.fixture
def scripted(tokenizer, vocabulary):
    opened = []

    def open_one(script=(5,) * 1000, drafts=False, batch=4, queue=8, prefixes=1000):
        size = len(vocabulary)
        backend = Scripted(size, list(script) + [END] * 30)
        drafter = Drafter(vocabulary, tokenizer.encode, 48, pass_cost=30) if drafts else None
        runtime = Scheduler(backend, Limits(1000, size, size, batch, queue, 10, prefixes), drafter)
        opened.append((runtime, backend))
        return runtime, backend

    yield open_one
    for runtime, backend in opened:
        backend.gate.set()
        runtime.close()


async def start(runtime, *jobs):
    tasks = [asyncio.create_task(collect(runtime, one)) for one in jobs]
    await asyncio.sleep(0)
    return tasks


def held_together(runtime, backend, *jobs):
    """Run jobs that are all submitted before the first pass ends."""

    async def scenario():
        backend.gate.clear()
        tasks = await start(runtime, *jobs)
        backend.gate.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(scenario())


def test_jobs_share_passes_up_to_the_batch_limit(scripted):
    runtime, backend = scripted()
    held_together(runtime, backend, *(job([i], 20) for i in range(1, 9)))
    assert max(map(len, backend.passes)) == 4
    assert len(backend.passes) < 50


def test_concurrent_jobs_compute_a_shared_prompt_once(scripted):
    runtime, backend = scripted()
    outputs = held_together(runtime, backend, *[job([1] * 35, 5)] * 3)
    assert [steps[0].cached_tokens for steps in outputs] == [0, 34, 34]


def test_drafts_know_the_tools_of_the_jobs_recipe(scripted):
    runtime, _ = scripted(drafts=True)
    tools = [Tool("lamp")]
    recipe = Recipe(TurnSource(get_format("hermes"), tools))
    with patch.object(runtime._drafter, "new_history", wraps=runtime._drafter.new_history) as spy:
        run(runtime, replace(job([1, 2], 3), recipe=recipe))
    spy.assert_called_once_with("", tools)


def test_short_prompts_share_a_chunk(scripted):
    runtime, backend = scripted(batch=8)
    run(runtime, job([1] * 35, 1))
    before = len(backend.passes)
    outputs = held_together(runtime, backend, *(job([1] * 35 + [i] * 3, 1) for i in range(2, 9)))
    assert [steps[0].cached_tokens for steps in outputs] == [35] * 7
    assert max(map(sum, backend.passes[before:])) == 9
    assert len(backend.passes) - before == 3


def test_a_long_prompt_does_not_hold_up_a_short_one(scripted):
    runtime, backend = scripted()
    held_together(runtime, backend, job([1] * 500, 1), job([2] * 3, 1))
    assert [3] in backend.passes[:3]


def test_cancelling_stops_a_prefill_after_the_present_chunk(scripted):
    runtime, backend = scripted()

    async def scenario():
        backend.gate.clear()
        (task,) = await start(runtime, job([1] * 500))
        backend.entered.wait()
        task.cancel()
        await asyncio.wait([task])
        backend.gate.set()
        await collect(runtime, job([2], 1))

    asyncio.run(scenario())
    assert backend.passes == [[10], [1]]


def test_a_full_queue_refuses_until_a_place_is_free(scripted):
    runtime, backend = scripted(batch=1, queue=1)

    async def scenario():
        backend.gate.clear()
        first, queued = await start(runtime, job([1], 2), job([2], 2))
        with pytest.raises(OverloadedError):
            await collect(runtime, job([3], 2))
        queued.cancel()
        await asyncio.wait([queued])
        (last,) = await start(runtime, job([4], 2))
        backend.gate.set()
        return await asyncio.gather(first, last)

    assert [tokens(steps) for steps in asyncio.run(scenario())] == [[5, 5], [5, 5]]


def test_a_failed_pass_ends_only_the_job_at_fault(scripted):
    runtime, backend = scripted()
    good, bad = held_together(runtime, backend, job([1], 20), job([POISON], 20))
    assert tokens(good) == [5] * 20
    assert isinstance(bad, MemoryError)


def test_closing_fails_running_and_later_jobs(scripted):
    runtime, backend = scripted()

    async def scenario():
        backend.gate.clear()
        (task,) = await start(runtime, job([1], 900))
        closer = threading.Thread(target=runtime.close)
        closer.start()
        while not runtime._closed:
            await asyncio.sleep(0.001)
        backend.gate.set()
        closer.join()
        await task

    with pytest.raises(RuntimeError, match="closed"):
        asyncio.run(scenario())
    assert "closed" in str(run_together(runtime, [job([1])])[0])


def test_the_prefix_cache_forgets_the_least_recently_used(scripted):
    runtime, _ = scripted(prefixes=25)
    cached = [run(runtime, job([token] * 10, 1))[0].cached_tokens for token in (1, 2, 1, 3, 1, 2)]
    assert cached == [0, 0, 9, 0, 9, 0]


def test_a_call_takes_few_passes(scripted, tokenizer, vocabulary):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": schema}}
    prompt = tokenizer.encode("In Kuala Lumpur")
    call = '{"name": "get_weather", "arguments": {"city": "Kuala Lumpur"}}'
    output = [*tokenizer.encode(f"<tool_call>\n{call}\n</tool_call>"), END]
    runtime, backend = scripted(prompt + output, drafts=True)
    matcher = toolrail.compile_tools([tool], vocabulary, format="hermes").matcher()
    assert tokens(run(runtime, job(prompt, 100, matcher=matcher))) == output
    assert len(backend.passes) < len(output) / 3


def test_an_earlier_output_is_guessed_from_only_under_its_salt(scripted):
    noise = np.random.default_rng(0).permutation(range(100, 160)).tolist()
    runtime, _ = scripted([1, 2, *noise], drafts=True)

    def drafted(salt):
        steps = run(runtime, replace(job([1, 2], len(noise)), cache_salt=salt))
        return sum(step.drafted for step in steps)

    assert drafted("ours") < 5
    assert drafted("theirs") < 5
    assert drafted("ours") > 40


def test_drafts_shrink_where_they_keep_failing(scripted):
    noise = np.random.default_rng(0).integers(100, 200, 900).tolist()
    runtime, backend = scripted(noise, drafts=True)
    assert tokens(run(runtime, job(noise[:10], 800))) == noise[10:810]
    assert np.mean(backend.passes[-200:]) < 1.5


def test_a_prefix_is_shared_only_under_one_salt(scripted):
    runtime, _ = scripted()
    jobs = [replace(job([7] * 9, 1), cache_salt=salt) for salt in ("a", "b", "", "a")]
    assert [run(runtime, one)[0].cached_tokens for one in jobs] == [0, 0, 0, 8]
    together = run_together(runtime, [replace(job([8] * 9, 50), cache_salt=salt) for salt in "ab"])
    assert [steps[0].cached_tokens for steps in together] == [0, 0]


@pytest.mark.parametrize("greedy", ["one request", "one key"])
def test_a_full_batch_makes_room_for_a_newcomer(scripted, greedy):
    runtime, backend = scripted(script=[5 + i % 7 for i in range(1000)])

    async def scenario():
        backend.gate.clear()
        long = []
        for count in [6] if greedy == "one request" else [1] * 6:
            with calling("busy"):
                long += await start(runtime, *[job([7], 40)] * count)
        await asyncio.to_thread(backend.entered.wait)
        with calling("busy" if greedy == "one request" else "quiet"):
            short = await start(runtime, job([8] * 9, 2))
        backend.gate.set()
        return await asyncio.gather(*long, *short)

    *long, _ = asyncio.run(scenario())
    assert [9 in sizes for sizes in backend.passes].index(True) < 10
    assert max(map(len, backend.passes)) == 4
    assert [tokens(steps) for steps in long] == [backend.script[1:41]] * 6


def test_many_choices_fill_the_batch_only_when_they_are_alone(scripted):
    runtime, backend = scripted(batch=8)

    async def scenario():
        backend.gate.clear()
        with calling(""):
            single = await start(runtime, job([8], 20))
        with calling(""):
            many = await start(runtime, *[job([7], 60)] * 8)
        backend.gate.set()
        await asyncio.gather(*single, *many)

    asyncio.run(scenario())
    sizes = list(map(len, backend.passes))
    assert (max(sizes[:20]), max(sizes)) == (3, 8)


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_openmp_threads_that_loaded_a_model_are_dismissed(scripted):
    threads = Path("/proc/self/task")
    dismiss_openmp_threads()
    before = set(threads.iterdir())
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 3, 0)
    team = set(threads.iterdir()) - before
    assert team
    scripted()
    wait_until(lambda: team.isdisjoint(threads.iterdir()))
