"""Decoding on the embedded runtime: drafts against none, under load, and on each kind of model.

The variants take turns request by request, so a change in the machine's load affects all alike.
Prompts are cached beforehand, and a time runs from the job's start to its last token.
"""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import harmonic_mean, median
from tempfile import TemporaryDirectory

import torch
from drafts import MODEL, answered, is_valid, unseen
from rich.progress import track
from transformers import AutoConfig, AutoModelForCausalLM

from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource
from toolrail.runtimes.backend import Feed
from toolrail.runtimes.drafts import Draft
from toolrail.runtimes.interface import Job, Recipe, Sampling, TextTools
from toolrail.runtimes.registry import load_runtime

CLIENTS, MAX_TOKENS = 8, 192
PASS_SIZES = (1, 2, 4, 8, 16, 24)
NGRAM_SIZES, NGRAM_TOKENS = (4, 3, 2), 8

_SLIDING = {"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"] * 3}
_DELTA_NET = {"linear_num_key_heads": 8, "linear_num_value_heads": 8}
_MAMBA = {"mamba_n_heads": 16, "mamba_d_head": 64, "mamba_d_state": 128}
KINDS = {
    "gemma3_text": _SLIDING,
    "gpt_oss": {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_5_text": {
        **_DELTA_NET,
        "layer_types": (["linear_attention"] * 2 + ["full_attention"]) * 2,
    },
    "granitemoehybrid": {
        **_MAMBA,
        "num_local_experts": 0,
        "layer_types": ["mamba", "mamba", "attention"] * 2,
    },
    "lfm2": {"layer_types": ["conv", "conv", "full_attention"] * 2},
}
SMALL = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 6, "head_dim": 64}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 4}


@dataclass(frozen=True)
class Run:
    tokens: list[int]
    computed: int
    """Of the prompt's tokens."""
    passes: int
    seconds: float


class Ngrams:
    """Prompt look-up as engines have it: what followed the last few tokens, earlier on."""

    def new_history(self, salt, tools):
        return []

    def draft(self, history, matcher, room, batch_size):
        for size in NGRAM_SIZES:
            for end in range(len(history) - 1, size - 1, -1):
                if history[end - 1] == history[-1] and history[end - size : end] == history[-size:]:
                    return Draft(history[end : end + min(room, NGRAM_TOKENS)])
        return Draft()

    def learn(self, *_):
        pass

    remember = learn


def open_runtime(text, model, *flags):
    tools = TextTools(text.tokenizer, text.vocabulary)
    return closing(load_runtime("transformers", model, tools, list(map(str, flags))))


async def generate(runtime, turn, constrained=True, max_tokens=MAX_TOKENS):
    matcher = turn.constraint.matcher() if constrained else None
    sampling = Sampling(temperature=0)
    recipe = Recipe(TurnSource(get_format(turn.format), turn.tools)) if constrained else None
    ends = frozenset(turn.constraint.end_tokens)
    job = Job(turn.prompt, max_tokens, ends, sampling, matcher, recipe)
    start = time.perf_counter()
    steps = [step async for step in runtime.generate(job)]
    passes = sum(not step.drafted for step in steps[:-1]) + 1
    computed = len(turn.prompt) - steps[0].cached_tokens
    return Run([step.token for step in steps], computed, passes, time.perf_counter() - start)


async def together(runtime, turns, **options):
    """Tokens a second for several clients, the emptying batch at the end included."""
    pending = iter(turns)

    async def client():
        return sum([len((await generate(runtime, turn, **options)).tokens) for turn in pending])

    start = time.perf_counter()
    tokens = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return sum(tokens) / (time.perf_counter() - start)


def rate(runs):
    return sum(len(run.tokens) for run in runs) / sum(run.seconds for run in runs)


def pass_times(backend, prompt):
    """Milliseconds for a pass after the prompt, by the number of tokens in it."""
    cache = backend.new_cache()
    backend.forward([Feed(cache, prompt, 0)])

    def once(size):
        cache.crop(len(prompt))
        start = time.perf_counter()
        backend.forward([Feed(cache, prompt[:size], size)])
        return 1000 * (time.perf_counter() - start)

    return {size: round(median(once(size) for _ in range(5))) for size in PASS_SIZES}


async def granite(text, data, count, threads):
    """Each variant's runs, and each drafter's rate under load, on requests that it hasn't seen."""
    turns = [text.turn(item.request()) for item in unseen(data)[: count + 2 * CLIENTS]]
    with open_runtime(text, MODEL, "--threads", threads) as runtime:
        ours = runtime._drafter
        variants = {
            "no drafts": (None, False),
            "n-gram drafts": (Ngrams(), False),
            "our drafts, no constraint": (text.drafter(ours._pass_cost), False),
            "ours": (ours, True),
        }
        runs = {name: [] for name in variants}
        for turn in track(turns[:count], "Decoding", auto_refresh=False):
            runtime._drafter = None
            await generate(runtime, turn, max_tokens=1)
            for name, (runtime._drafter, constrained) in variants.items():
                runs[name].append(await generate(runtime, turn, constrained))
        runtime._drafter = None
        await together(runtime, turns[count:], max_tokens=1)
        rates = {"no drafts": [], "ours": []}
        for name in [*rates, *reversed(rates)] * 2:
            # A new drafter each time, which has not seen these outputs.
            runtime._drafter = text.drafter(ours._pass_cost) if name == "ours" else None
            rates[name].append(await together(runtime, turns[count:]))
        loaded = {name: harmonic_mean(each) for name, each in rates.items()}
        times = runtime._on_worker(lambda: pass_times(runtime._backend, turns[0].prompt))
        return runs, loaded, turns, times


def steer(backend, turns):
    """Make a random model write each turn's known output, so that drafts fare as on a real one."""
    forward = backend.forward

    def steered(feeds):
        results = forward(feeds)
        for (cache, _, _), rows in zip(feeds, results, strict=True):
            for turn in turns:
                if cache.tokens[: len(turn.prompt)] == turn.prompt:
                    written = len(cache.tokens) - len(turn.prompt) - len(rows) + 1
                    for row, token in zip(rows, turn.output[written:], strict=False):
                        row[token] = row.max() + 1
        return results

    backend.forward = steered


async def random_model(text, data, kind, threads):
    """What batches, drafts and reuse gain on a small random model."""
    settings = SMALL | KINDS[kind] | {"vocab_size": len(text.vocabulary), "pad_token_id": 0}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings))
    items = unseen(data)[: 2 * CLIENTS]
    turns = list(filter(is_valid, (answered(text, item) for item in items)))[:CLIENTS]
    with TemporaryDirectory() as folder:
        model.bfloat16().save_pretrained(folder)
        with open_runtime(text, folder, "--threads", threads) as runtime:
            ours, runtime._drafter = runtime._drafter, None
            await together(runtime, turns, max_tokens=1)
            # The reply is dropped, as a template drops old reasoning.
            new = text.encode("A different reply, and a new question.")
            follow_up = replace(turns[0], prompt=turns[0].prompt + new)
            computed = (await generate(runtime, follow_up, max_tokens=1)).computed
            steer(runtime._backend, turns)
            rates = {"plain": rate([await generate(runtime, turn) for turn in turns])}
            rates["batch"] = await together(runtime, turns)
            runtime._drafter = ours
            rates["drafts"] = rate([await generate(runtime, turn) for turn in turns])
    return rates, f"a follow-up with {len(new)} new tokens computed {computed}"
