"""What large tool sets, other formats, batches and many schemas cost.

python benchmarks/scaling.py DATA [tools] [formats] [batch] [unique] [memory]
"""

import argparse
import copy
import gc
import itertools
import json
import time
from pathlib import Path

import numpy as np
import psutil
from masks import follow
from peers import Llguidance, granite
from workloads import bfcl_calls, envelope, maskbench

import toolrail
from toolrail.constraint.caching import cache
from toolrail.formats import FORMATS
from toolrail.formats.format import MARKER

REPEATS = 5


def milliseconds(work, before=lambda: None):
    """The median of a few runs."""
    times = []
    for _ in range(REPEATS):
        before()
        begun = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - begun))
    return float(np.median(times))


def distinct_tools(data, count):
    tools = [tool for _, tool_set, _, _ in bfcl_calls(data) for tool in tool_set]
    return [{**tool, "name": f"{tool['name']}_{i}"} for i, tool in enumerate(tools[:count])]


def tools(data, tokenizer):
    many, mask = distinct_tools(data, 1000), tokenizer.new_mask()

    def first_mask(tool_set):
        toolrail.compile_tools(
            tool_set, tokenizer.vocabulary, "hermes", "required"
        ).matcher().fill_mask(mask)

    def after_500():
        cache.clear()
        first_mask(many[:500])

    peer, one_more = Llguidance(tokenizer), copy.deepcopy(many[:501])
    first_mask(many[:1])
    cold = milliseconds(lambda: first_mask(many[:500]), cache.clear)
    added = milliseconds(lambda: first_mask(one_more), after_500)
    print(f"500 tools: {cold:.0f} ms cold; {added:.1f} ms to add one ({added / cold:.2f} of it)")
    ours = milliseconds(lambda: first_mask(many), cache.clear)
    theirs = milliseconds(lambda: peer.compile(envelope(many))()[0](mask))
    print(f"1,000 tools, cold: {ours:.0f} ms; llguidance {theirs:.0f} ms ({theirs / ours:.1f}x)")


def with_markers(tokenizer, format):
    """The vocabulary with the format's markers added, and an encoder for it."""
    base = tokenizer.vocabulary
    # XML-style tags are ordinary text in the real vocabularies; the rest are tokens.
    tags = ("</parameter>", "</function>", "</invoke>")
    found = {m for m in MARKER.findall(" ".join(format.markers)) if m not in tags and " " not in m}
    ids = {marker: len(base) + i for i, marker in enumerate(sorted(found))}
    tokens = [*base.token_bytes, *(marker.encode() for marker in ids)]
    vocabulary = toolrail.Vocabulary(tokens, base.end_tokens, [*base.control_tokens, *ids.values()])

    def encode(text):
        result, start = [], 0
        for marker in (m for m in MARKER.finditer(text) if m[0] in ids):
            result += [*tokenizer.encode(text[start : marker.start()]), ids[marker[0]]]
            start = marker.end()
        return result + tokenizer.encode(text[start:])

    return vocabulary, encode


def formats(data, tokenizer):
    names = (
        "hermes",
        "qwen_xml",
        "glm_4_7",
        "minimax_m2",
        "deepseek_v4",
        "lfm2_pythonic",
        "gemma4",
    )
    setups = {name: with_markers(tokenizer, FORMATS[name]) for name in names}
    runs = {name: [] for name in names}
    for _, tool_set, tool, arguments in list(bfcl_calls(data))[::2]:
        run = {}
        for name, (vocabulary, encode) in setups.items():
            constraint = toolrail.compile_tools(tool_set, vocabulary, name)
            tokens = encode(FORMATS[name].render_calls([(tool, arguments, 0)]))

            def start(constraint=constraint):
                matcher = constraint.matcher()
                return matcher.fill_mask, matcher.accept

            run[name] = [follow(start, tokens, constraint.new_mask()) for _ in ("cold", "warm")]
        if all(times[0] is not None for times in run.values()):
            for name, times in run.items():
                runs[name].append(times)
    means = {name: np.concatenate(times, axis=1).mean(axis=1) for name, times in runs.items()}
    print(f"Formats, over {len(runs['hermes'])} calls (µs for each token, and times Hermes):")
    for name, (cold, warm) in means.items():
        ratios = means[name] / means["hermes"]
        print(f"  {name:14} cold {cold:5.1f} ({ratios[0]:.2f})  warm {warm:4.1f} ({ratios[1]:.2f})")


def batch(data, tokenizer):
    matchers = []
    for _, tool_set, tool, arguments in list(bfcl_calls(data))[:256]:
        matcher = toolrail.compile_tools(tool_set, tokenizer.vocabulary).matcher()
        tokens = tokenizer.encode(FORMATS["hermes"].render_calls([(tool, arguments, 0)]))
        all(map(matcher.accept, tokens[: len(matchers) % len(tokens)]))
        matchers.append(matcher)
    masks = np.ones((len(matchers), len(tokenizer.new_mask())), np.int32)
    logits = np.ones((len(matchers), len(tokenizer.vocabulary)), np.float32)
    begun = time.perf_counter()
    toolrail.fill_masks(matchers, masks, threads=1)
    print(
        f"Batch of {len(matchers)}, cold, one thread: {1000 * (time.perf_counter() - begun):.2f} ms"
    )
    for threads in (1, 2):
        taken = milliseconds(
            lambda threads=threads: toolrail.fill_masks(matchers, masks, threads=threads)
        )
        print(f"  warm, {threads} thread(s): {taken:.2f} ms")
    taken = milliseconds(lambda: toolrail.apply_mask(logits, masks))
    print(f"  applied to float32 logits: {taken:.1f} ms")


def unique(data, tokenizer):
    """The masks of ten further items, after 50 and after 500. No mask is met twice."""
    mask = tokenizer.new_mask()
    orders = {"rising": range(510), "shuffled": np.random.default_rng(0).permutation(999).tolist()}
    for (order, values), bounds in itertools.product(orders.items(), ({}, {"maximum": 999})):
        schema = {"type": "array", "items": {"type": "integer", **bounds}, "uniqueItems": True}
        costs = []
        for size in (50, 500):
            earlier = tokenizer.encode(json.dumps([*values[:size]])[:-1])
            further = tokenizer.encode("".join(f", {value}" for value in values[size : size + 10]))
            times = []
            for _ in range(5 * REPEATS):
                matcher = toolrail.compile_schema(schema, tokenizer.vocabulary).matcher()
                assert all(map(matcher.accept, earlier))
                begun = time.perf_counter()
                for token in further:
                    matcher.fill_mask(mask)
                    matcher.accept(token)
                times.append(1e6 * (time.perf_counter() - begun) / len(further))
            costs.append(np.median(times))
        print(
            f"uniqueItems, {order}, {bounds or 'unbounded'}: {costs[0]:.0f} µs a token after 50, "
            f"{costs[1]:.0f} after 500 ({costs[1] / costs[0]:.2f}x)"
        )


def memory(data, tokenizer):
    """Real schemas, each made distinct by a key, a bound and a pattern of its own."""
    cases = [case for case in maskbench(data) if len(json.dumps(case[1])) < 20_000][::5]
    mask, process = tokenizer.new_mask(), psutil.Process()
    for number in range(1, 10_001):
        _, schema, document = cases[number % len(cases)]
        own = {"type": "string", "pattern": f"^id{number}-[a-z]+$", "maxLength": 20 + number}
        wrapper = {"properties": {f"key{number}": own, "value": {**schema, "$id": "urn:value"}}}
        try:
            matcher = toolrail.compile_schema(wrapper, tokenizer.vocabulary).matcher()
        except toolrail.SchemaError:
            matcher = None
        text = json.dumps({f"key{number}": f"id{number}-abc", "value": document})
        for token in tokenizer.encode(text)[:60] if matcher else ():
            matcher.fill_mask(mask)
            matcher.accept(token)
        if number % 1000 == 0:
            gc.collect()
            print(
                f"{number:6,} schemas: {process.memory_info().rss >> 20} MiB resident", flush=True
            )


def main():
    parts = {part.__name__: part for part in (tools, formats, batch, unique, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    tokenizer = granite(options.data)
    for name in options.parts or parts:
        parts[name](options.data, tokenizer)


if __name__ == "__main__":
    main()
