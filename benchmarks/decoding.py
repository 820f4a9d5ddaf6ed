"""Decoding speed of the embedded runtime on BFCL requests, as ratios within one run.

    python benchmarks/decoding.py BFCL_FOLDER [--requests N] [--model ID] [-- engine flags]

The variants take turns request by request, so a change in the machine's load affects all alike.
"""

from __future__ import annotations

import argparse
import asyncio
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from rich.console import Console
from rich.progress import track
from transformers import AutoTokenizer

import toolrail
from toolrail.errors import RunError
from toolrail.evals.bfcl import read_items
from toolrail.runtimes.interface import Job, Runtime, Sampling, TextTools
from toolrail.runtimes.registry import load_runtime

CATEGORIES = ("simple_python", "multiple", "parallel", "live_simple")
CLIENTS = 8
MAX_TOKENS = 256


@dataclass(frozen=True)
class Request:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    prompt: list[int]
    constraint: toolrail.Constraint


@dataclass(frozen=True)
class Run:
    tokens: list[int]
    cached_tokens: int
    decode_passes: int
    prefill_seconds: float
    decode_seconds: float
    """From the first token to the last."""


def render(tokenizer: Any, messages: list[Any], tools: list[Any]) -> list[int]:
    text = tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, tokenize=False
    )
    return tokenizer.encode(text, add_special_tokens=False)


def prepare(body: dict[str, Any], tokenizer: Any, vocabulary: toolrail.Vocabulary) -> Request:
    messages, tools = body["messages"], body["tools"]
    constraint = toolrail.compile_tools(tools, vocabulary, format="hermes")
    return Request(messages, tools, render(tokenizer, messages, tools), constraint)


async def generate(runtime: Runtime, request: Request, constrained: bool = True) -> Run:
    matcher = request.constraint.matcher() if constrained else None
    end_tokens = frozenset(request.constraint.end_tokens)
    job = Job(request.prompt, MAX_TOKENS, end_tokens, Sampling(temperature=0), matcher)
    start = time.perf_counter()
    steps = [(step, time.perf_counter()) async for step in runtime.generate(job)]
    (first, first_time), (_, last_time) = steps[0], steps[-1]
    tokens = [step.token for step, _ in steps]
    passes = sum(not step.drafted for step, _ in steps[1:-1]) + 1
    return Run(tokens, first.cached_tokens, passes, first_time - start, last_time - first_time)


async def concurrent_rate(runtime: Runtime, requests: list[Request]) -> float:
    """Decoded tokens a second for several clients, the emptying batch at the end included."""
    pending = iter(requests)

    async def client() -> list[Run]:
        return [await generate(runtime, request) for request in pending]

    start = time.perf_counter()
    clients = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    tokens = sum(len(run.tokens) - 1 for runs in clients for run in runs)
    return tokens / (time.perf_counter() - start)


def seconds(runs: list[Run]) -> float:
    return sum(run.decode_seconds for run in runs)


def rate(runs: list[Run]) -> float:
    return sum(len(run.tokens) - 1 for run in runs) / seconds(runs)


def report_calls(free: list[Run], masked: list[Run], drafted: list[Run]) -> None:
    print(f"\nDecode phase of the {len(free)} requests that every variant answered with a call")
    for name, runs in [("free", free), ("constraint", masked), ("constraint + drafts", drafted)]:
        print(
            f"  {name:20} {seconds(runs) / len(runs):5.2f} s a turn  {rate(runs):6.1f} tokens/s"
            f"  {seconds(free) / seconds(runs):.2f}x by turn"
            f"  {rate(runs) / rate(free):.2f}x by token"
        )
    tokens = sum(len(run.tokens) - 1 for run in drafted)
    print(f"  tokens a pass with drafts: {tokens / sum(run.decode_passes for run in drafted):.1f}")
    ratios = [a.decode_seconds / b.decode_seconds for a, b in zip(free, drafted, strict=True)]
    print(f"  by request: {min(ratios):.2f}x to {max(ratios):.2f}x, median {median(ratios):.2f}x")


async def report_follow_up(runtime: Runtime, request: Request, run: Run, tokenizer: Any) -> None:
    turn = toolrail.parse(tokenizer.decode(run.tokens[:-1]), request.tools, format="hermes")
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in turn.calls]
    messages = [
        *request.messages,
        {"role": "assistant", "content": turn.content, "tool_calls": calls},
        *({"role": "tool", "content": '{"status": "done"}'} for _ in calls),
    ]
    prompt = render(tokenizer, messages, request.tools)
    follow_up = await generate(
        runtime, Request(messages, request.tools, prompt, request.constraint)
    )
    new = len(prompt) - len(request.prompt) - len(run.tokens) + 1
    print(
        f"\nFollow-up turn: {len(prompt)} prompt tokens, {new} never fed before, "
        f"{len(prompt) - follow_up.cached_tokens} computed"
    )


async def compare(plain: Runtime, fast: Runtime, requests: list[Request], tokenizer: Any) -> None:
    free, masked, drafted = [], [], []
    for request in track(requests, "Decoding", console=Console(stderr=True), auto_refresh=False):
        free.append(await generate(plain, request, constrained=False))
        masked.append(await generate(plain, request))
        drafted.append(await generate(fast, request))

    computed = sum(len(a.prompt) - b.cached_tokens for a, b in zip(requests, free, strict=True))
    print(f"Prefill: {computed / sum(run.prefill_seconds for run in free):.0f} tokens/s")
    same = sum(a.tokens == b.tokens for a, b in zip(masked, drafted, strict=True))
    print(f"Same output with drafts on and off: {same} of {len(requests)}")

    called = [
        i
        for i, pair in enumerate(zip(free, drafted, strict=True))
        if all("<tool_call>" in tokenizer.decode(run.tokens) for run in pair)
    ]
    if not called:
        sys.exit("The model made no call in the Hermes format, so there is nothing to compare.")
    report_calls(*([runs[i] for i in called] for runs in (free, masked, drafted)))

    print(f"\n{CLIENTS} clients against one, constrained, prompts cached")
    for name, runtime, alone in [("no drafts", plain, masked), ("drafts", fast, drafted)]:
        one = rate(alone)
        together = await concurrent_rate(runtime, requests)
        print(f"  {name:10} {one:6.1f} -> {together:6.1f} tokens/s  {together / one:.2f}x")
    await report_follow_up(fast, requests[called[-1]], drafted[called[-1]], tokenizer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bfcl", type=Path, help="the folder that holds BFCL_v4_*.json")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--requests", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    try:
        items = read_items(
            arguments.bfcl, CATEGORIES, limit=arguments.requests, seed=arguments.seed
        )
    except RunError as error:
        parser.error(str(error))

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    vocabulary = toolrail.Vocabulary.from_tokenizer(tokenizer)
    requests = [prepare(item.request(), tokenizer, vocabulary) for item in items]
    plain, fast = (
        load_runtime(
            "transformers",
            arguments.model,
            TextTools(tokenizer, vocabulary),
            [*flags, *extra],
        )
        for extra in (["--draft-tokens", "0"], [])
    )
    try:
        asyncio.run(compare(plain, fast, requests, tokenizer))
    finally:
        plain.close()
        fast.close()


if __name__ == "__main__":
    main()
