"""Mask speed beside other engines, interleaved in one run, on one thread, called from Python.

    python benchmarks/masks.py DATA [--tokenizer granite|kimi] [--workload maskbench|bfcl]

Each time is one mask plus one accept. Cold is the first document through a new schema, and warm
is the same document again. Only schemas whose document every engine accepts are counted.
"""

import argparse
import gc
import json
import multiprocessing
import random
import resource
import time
from pathlib import Path

import numpy as np
from peers import ENGINES, TOKENIZERS
from rich.console import Console
from rich.progress import track
from rich.table import Table
from workloads import WORKLOADS

from toolrail.constraint.caching import cache

STDERR = Console(stderr=True)


def follow(start, tokens, mask):
    """Microseconds for each token, or None if the engine refuses one."""
    fill, accept = start()
    clock, times = time.perf_counter_ns, []
    for token in tokens:
        begun = clock()
        fill(mask)
        accepted = accept(token)
        times.append(clock() - begun)
        if not accepted:
            return None
    return np.array(times) / 1000


def measure(engine, schema, tokens, mask):
    cache.clear()  # Corpora repeat schemas; each is to be compiled afresh.
    begun = time.perf_counter_ns()
    try:
        start = engine.compile(schema)
    except (ValueError, RuntimeError):
        return None
    compiling = (time.perf_counter_ns() - begun) / 1000
    cold = follow(start, tokens, mask)
    if cold is None:
        return None
    return {"first": [compiling + cold[0]], "cold": cold, "warm": follow(start, tokens, mask)}


def is_usable(engines, schema, tokens, mask, seconds):
    """Tried in a child process, which spares the caches and survives a peer that hangs."""

    def child():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        raise SystemExit(not all(measure(engine, schema, tokens, mask) for engine in engines))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20 * seconds)
    usable = process.exitcode == 0
    process.kill()
    process.join()
    return usable


def screened(cases, engines, mask, seconds, path):
    """Verdicts are kept in a file, so a second run, or an interrupted one, skips them."""
    known = json.loads(path.read_text()) if path.exists() else {}
    for name, schema, tokens in track(cases, "Screening", console=STDERR):
        if name not in known:
            known[name] = is_usable(engines, schema, tokens, mask, seconds)
            save(path, known)
    return [case for case in cases if known[case[0]]]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def summary(runs):
    first, cold, warm = (np.concatenate([run[key] for run in runs]) for key in runs[0])
    return {
        "first mask p50": np.median(first),
        "cold mean": cold.mean(),
        "cold p99": np.percentile(cold, 99),
        "warm mean": warm.mean(),
        "cold percentiles": np.percentile(cold, np.arange(0, 1000) / 10).tolist(),
        "tokens": len(cold),
    }


def show(title, results):
    columns = ("first mask p50", "cold mean", "cold p99", "warm mean")
    table = Table("µs (times ours)", *columns, title=title)
    ours = results["toolrail"]
    for name, row in results.items():
        table.add_row(name, *(f"{row[key]:,.1f} ({row[key] / ours[key]:.1f})" for key in columns))
    Console(width=120).print(table)


def time_round(cases, engines, mask):
    runs, rng = [], random.Random(0)
    for _, schema, tokens in track(cases, "Timing", console=STDERR, auto_refresh=False):
        # Each leaves the CPU's caches cold for the next.
        order = rng.sample(list(engines), len(engines))
        run = {name: measure(engines[name], schema, tokens, mask) for name in order}
        if all(run.values()):
            runs.append(run)
    return {name: summary([run[name] for run in runs]) for name in engines}, len(runs)


def compare(data, workload, peers, out, vocabulary="granite", every=10, offset=0, seconds=2):
    """Yields each engine's figures, round after round.

    Later rounds compile anew, but find filled the caches that an engine shares between schemas.
    """
    tokenizer = TOKENIZERS[vocabulary](data)
    engines = {name: ENGINES[name](tokenizer) for name in ["toolrail", *peers]}
    mask = tokenizer.new_mask()
    cases = [
        (name, schema, tokenizer.encode(json.dumps(document, ensure_ascii=False)))
        for name, schema, document in list(WORKLOADS[workload](data))[offset::every]
    ]
    for engine in engines.values():  # Whatever an engine does once for a vocabulary.
        measure(engine, {"type": "string"}, tokenizer.encode('"ready"'), mask)
    label = "-".join([workload, *sorted(peers)])
    path = out / f"screened-{label}.json"
    usable = screened(cases, engines.values(), mask, seconds, path)

    gc.collect()
    gc.freeze()  # The corpus is not any engine's garbage.
    results, count = time_round(usable, engines, mask)
    counted = f"{count} of {len(cases)} schemas, {results['toolrail']['tokens']:,} tokens"
    show(f"{workload}, {vocabulary}: {counted}", results)
    save(out / f"masks-{workload}-{vocabulary}.json", results)
    while True:
        yield results
        results, _ = time_round(usable, engines, mask)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokenizer", choices=TOKENIZERS, default="granite")
    parser.add_argument("--workload", choices=WORKLOADS, default="maskbench")
    parser.add_argument("--peers", nargs="*", choices=ENGINES, default=["llguidance"])
    parser.add_argument("--every", type=int, default=10, help="take every Nth schema")
    parser.add_argument("--offset", type=int, default=0, help="start from this schema")
    parser.add_argument("--seconds", type=int, default=2, help="skip a schema that takes longer")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()

    rounds = compare(
        options.data,
        options.workload,
        options.peers,
        options.out,
        options.tokenizer,
        options.every,
        options.offset,
        options.seconds,
    )
    next(rounds)


if __name__ == "__main__":
    main()
