"""Toolrail beside a stock engine on the same BFCL requests, and what masks cost a vLLM step.

    python benchmarks/engines.py run BFCL_FOLDER --server NAME URL --out results.jsonl
    python benchmarks/engines.py report results.jsonl
    python benchmarks/engines.py masks results.jsonl --name NAME     (needs vLLM's classes)

URL is the whole address of a Chat Completions route. Several servers take turns, round by round, so
that other load falls on them alike. No request is answered twice, as drafts would then copy the
answer. --cached times the decoding, by first sending each prompt for one token. Finished rounds are
kept in --out, and not run again.
Every tool is marked `strict`, which a stock vLLM needs in order to constrain it. --chat sends the
questions without their tools.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace

import httpx
from drafts import is_held_back
from validity import is_valid

from toolrail.evals.bfcl import read_items
from toolrail.evals.statistics import bootstrap

WARM_UP = {
    "messages": [{"role": "user", "content": "Ping."}],
    "tools": [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}}],
}


def run(options):
    # On a CPU, a seed on a prompt that takes two passes kills a stock vLLM 0.32.
    fields = {"temperature": options.temperature, "max_tokens": options.max_tokens, "seed": None}
    fields["cache_salt"] = options.out.name  # Nothing carries over from another run.
    # Drafts' starting weights were fitted on the other tools.
    items = (i for i in read_items(options.folder) if all(map(is_held_back, i.functions)))
    shape = as_chat if options.chat else strict
    pool = [shape(item.request()) | fields for item in items if item.wants_call]
    done = {(entry["name"], entry["round"]) for entry in read_rounds(options.out)}
    for number in range(options.rounds):
        requests = pool[number * options.requests :][: options.requests]
        for name, url in options.server[:: -1 if number % 2 else 1]:
            if (name, number) in done:
                continue
            if not number:
                timed_round(url, [strict(WARM_UP) | fields], options)
            if options.cached:
                timed_round(url, [request | {"max_tokens": 1} for request in requests], options)
            entry = {"name": name, "round": number, "warm": options.cached}
            entry |= timed_round(url, requests, options)
            with options.out.open("a") as out:
                print("\n" + json.dumps(entry), end="", file=out)
            print(f" {name}, round {number}: {entry['seconds']:.1f} s", file=sys.stderr)


def timed_round(url, requests, options):
    with httpx.Client(timeout=None) as client, ThreadPoolExecutor(options.concurrency) as threads:

        def send(request):
            sent = time.perf_counter()
            response = client.post(url, json=request).json()
            print(".", end="", file=sys.stderr, flush=True)
            return {"request": request, "response": response, "seconds": time.perf_counter() - sent}

        started = time.perf_counter()
        exchanges = list(threads.map(send, requests))
        return {"exchanges": exchanges, "seconds": time.perf_counter() - started}


def strict(request):
    tools = [tool | {"function": tool["function"] | {"strict": True}} for tool in request["tools"]]
    return request | {"tools": tools, "parallel_tool_calls": True}  # Not llama-server's default.


def as_chat(request):
    return {"messages": request["messages"]}


def read_rounds(path):
    rounds = []
    for line in path.read_text("utf-8-sig").splitlines() if path.exists() else ():
        try:
            rounds.append(json.loads(line))
        except ValueError:  # A blank line, or one torn by an interruption.
            continue
    return rounds


def message_of(exchange):
    return exchange["response"].get("choices", [{}])[0].get("message", {})


def calls_of(exchange):
    return [call["function"] for call in message_of(exchange).get("tool_calls") or ()]


def tokens_of(entry):
    usages = (exchange["response"].get("usage", {}) for exchange in entry["exchanges"])
    return sum(usage.get("completion_tokens", 0) for usage in usages)


def report(options):
    if not (rounds := read_rounds(options.results)):
        sys.exit(f"{options.results} has no rounds")
    first, *others = names = list(dict.fromkeys(entry["name"] for entry in rounds))
    titles = ["Server", "Seconds", "Output tokens", "Tokens/s", "Valid calls", "s/call", "Errors"]
    for cache, is_warm in (("Cold", False), ("Warm", True)):
        chosen = [entry for entry in rounds if entry["warm"] == is_warm]
        by_name = {name: [entry for entry in chosen if entry["name"] == name] for name in names}
        if not all(by_name.values()):
            continue
        print(f"\n{cache} prefix cache\n\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
        for name, entries in by_name.items():
            print(f"| {name} | {' | '.join(map(str, totals(entries)))} |")
        for other in others:
            print(f"\n{first} over {other}, with 95% intervals:")
            compare(list(zip(by_name[first], by_name[other], strict=False)))


def totals(entries):
    exchanges = [exchange for entry in entries for exchange in entry["exchanges"]]
    seconds, tokens = sum(entry["seconds"] for entry in entries), sum(map(tokens_of, entries))
    valid = [is_valid(c, e["request"]["tools"]) for e in exchanges for c in calls_of(e)]
    return [
        *(f"{seconds:.1f}", tokens, f"{tokens / seconds:.1f}", f"{sum(valid)}/{len(valid)}"),
        f"{seconds / max(len(valid), 1):.2f}",
        sum(not message_of(exchange) for exchange in exchanges),
    ]


def compare(pairs):
    """Rounds are resampled for the throughput, and requests for the time of a call."""
    if len(pairs) > 1:
        rows = [(tokens_of(a), a["seconds"], tokens_of(b), b["seconds"]) for a, b in pairs]
        ratio = bootstrap(rows, lambda tokens, time, theirs, other: tokens / time / theirs * other)
        print("  tokens a second: {:.3f} ({:.3f} to {:.3f})".format(*astuple(ratio)))
    alike = {}
    for a, b in pairs:
        for ours, theirs in zip(a["exchanges"], b["exchanges"], strict=True):
            if len(calls_of(ours)) == len(calls_of(theirs)) > 0:
                times = alike.setdefault(json.dumps(ours["request"]), [])
                times.append((ours["seconds"], theirs["seconds"]))
    rows = [[sum(times) for times in zip(*each, strict=True)] for each in alike.values()]
    if ratio := bootstrap(rows, lambda ours, theirs: ours / theirs):
        scope = f"on the {len(rows)} requests where both made as many"
        print("  time a call, {}: {:.3f} ({:.3f} to {:.3f})".format(scope, *astuple(ratio)))


def masks(options):
    """Replay a round's calls through vLLM's own manager, a full batch at every step."""
    entry = next(e for e in read_rounds(options.results) if e["name"] == options.name)
    manager, add = _vllm_manager(options.model, options.batch)
    exchanges = [exchange for exchange in entry["exchanges"] if calls_of(exchange)]
    rows, started, steps = {}, 0, []
    for _ in range(options.steps):
        while len(rows) < options.batch:
            rows[str(started)] = add(str(started), exchanges[started % len(exchanges)])
            started += 1
        requests = {id: request for id, (request, _) in rows.items()}
        start = time.process_time()
        manager.grammar_bitmask(requests, list(requests), {})
        accepted = [manager.accept_tokens(request, [rest.pop()]) for request, rest in rows.values()]
        steps.append((time.process_time() - start) * 1e3)
        if not all(accepted):
            sys.exit("a recorded call is not valid")
        rows = {id: row for id, row in rows.items() if row[1]}
    cuts = statistics.quantiles(steps, n=100)
    print(f"batch {options.batch}, {len(steps)} steps, {started} requests; CPU ms a step:")
    print(f"mean {statistics.mean(steps):.2f}, p50 {cuts[49]:.2f}, p99 {cuts[98]:.2f}")


def _vllm_manager(model, batch):
    """The manager, and a function from an exchange to its request and its tokens, reversed."""
    from vllm.config import StructuredOutputsConfig
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams
    from vllm.v1 import structured_output
    from vllm.v1.request import Request

    from toolrail.formats import get_format
    from toolrail.generation.sources import TurnSource, rebuild_matcher
    from toolrail.runtimes.interface import Recipe
    from toolrail.runtimes.remote import envelope
    from toolrail.runtimes.vllm import hook
    from toolrail.runtimes.vllm.extra_args import KEY
    from toolrail.runtimes.vllm.tokenizer import tokenizer_of
    from toolrail.schema import read_tools
    from toolrail.vocabulary import Vocabulary

    described = SimpleNamespace(tokenizer=model, tokenizer_revision=None, revision=None)
    tokenizer = tokenizer_of(described)
    vocabulary, format = Vocabulary.from_tokenizer(tokenizer), get_format("hermes")
    vars(described).update(
        skip_tokenizer_init=False,
        is_diffusion=False,
        hf_config=SimpleNamespace(model_type=""),
        get_vocab_size=vocabulary.__len__,
    )
    config = SimpleNamespace(
        model_config=described,
        parallel_config=SimpleNamespace(distributed_executor_backend="uni"),
        scheduler_config=SimpleNamespace(max_num_seqs=batch),
        structured_outputs_config=StructuredOutputsConfig(),
        speculative_config=None,
        num_speculative_tokens=0,
    )
    structured_output.cached_tokenizer_from_config = lambda **_: tokenizer
    hook.install(rebuild_matcher)
    manager = structured_output.StructuredOutputManager(config)

    def add(id, exchange):
        source = TurnSource(format, read_tools(exchange["request"]["tools"]), choice="auto")
        stand_in = StructuredOutputsParams(regex="0")
        stand_in._backend = "xgrammar"
        extra_args = {KEY: envelope.seal(Recipe(source), vocabulary)}
        params = SamplingParams(structured_outputs=stand_in, extra_args=extra_args)
        manager.grammar_init(request := Request(id, [0], params, None, reasoning_ended=True))
        while not request.structured_output_request.is_grammar_ready:
            time.sleep(1e-4)
        calls = [(c["name"], json.loads(c["arguments"]), 0) for c in calls_of(exchange)]
        tokens = tokenizer.encode(format.render_calls(calls), add_special_tokens=False)
        return request, [vocabulary.end_tokens[0], *reversed(tokens)]

    return manager, add


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    running, reporting, masking = (commands.add_parser(f.__name__) for f in (run, report, masks))
    for command, function in ((running, run), (reporting, report), (masking, masks)):
        command.set_defaults(function=function)
    running.add_argument("folder", type=Path)
    running.add_argument(
        "--server", nargs=2, metavar=("NAME", "URL"), action="append", required=True
    )
    running.add_argument("--out", type=Path, required=True)
    running.add_argument("--requests", type=int, default=30)
    running.add_argument("--rounds", type=int, default=2)
    running.add_argument("--cached", action="store_true")
    running.add_argument("--chat", action="store_true")
    running.add_argument("--concurrency", type=int, default=4)
    running.add_argument("--temperature", type=float, default=0)
    running.add_argument("--max-tokens", type=int, default=256)
    reporting.add_argument("results", type=Path)
    masking.add_argument("results", type=Path)
    masking.add_argument("--name", required=True)
    masking.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    masking.add_argument("--batch", type=int, default=256)
    masking.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    options.function(options)


if __name__ == "__main__":
    main()
