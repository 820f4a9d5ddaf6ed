"""Every speed figure as a ratio to its peer, in one run, on items that nothing was tuned on.

    python benchmarks/speed.py DATA [--gguf FILE]... [--only PART]...

The agent loop runs for each GGUF file, and needs `llama-server` and the `llama-cpp` extra. Masks
need the `benchmark` group, and the front end needs this repository's history.
"""

import argparse
import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from drafts import Text, profile
from rich.console import Console
from rich.table import Table

MASK_PEERS = ["llguidance", "xgrammar", "glrmask"]


def row(what, ours, peer, theirs, unit, target=None, lower_is_better=False):
    ratio = theirs / ours if lower_is_better else ours / theirs
    verdict = "" if target is None else f"{target:g}x: {'holds' if ratio >= target else 'SHORT'}"
    return [what, f"{ours:,.1f} {unit}", f"{peer}: {theirs:,.1f}", f"{ratio:.2f}x", verdict]


def decoding(options):
    from decoding import CLIENTS, granite, rate

    text = Text()
    runs, loaded, turns, pass_times = asyncio.run(
        granite(text, options.data, options.requests, options.threads)
    )
    # Only where every variant wrote the same call, so that all did the same work.
    said = [{tuple(run.tokens) for run in each} for each in zip(*runs.values(), strict=True)]
    opener = text.encode("<tool_call>")[0]
    calls = [i for i, outputs in enumerate(said) if len(outputs) == 1 and opener in min(outputs)]
    free = zip(*(each for name, each in runs.items() if name != "ours"), strict=True)
    unchanged = sum(len({tuple(run.tokens) for run in each}) == 1 for each in free)
    print(f"Drafts left {unchanged} of {len(said)} unconstrained outputs unchanged")
    print(
        f"{sum(len(each) == 1 for each in said)} are the same constrained; {len(calls)} are calls"
    )
    print("Milliseconds for a pass, by its tokens:", pass_times)
    runs = {name: [each[i] for i in calls] for name, each in runs.items()}
    for name, each in runs.items():
        print(f"{name}: {sum(run.passes for run in each) / len(each):.1f} passes a turn")
    profile(
        text,
        [replace(turns[i], output=run.tokens) for i, run in zip(calls, runs["ours"], strict=True)],
    )
    ours = rate(runs.pop("ours"))
    for (peer, each), target in zip(runs.items(), (4.5, 2, 2), strict=True):
        yield row("Decoding a call", ours, peer, rate(each), "tokens/s", target)
    yield row(f"{CLIENTS} clients", loaded["ours"], "no drafts", loaded["no drafts"], "tokens/s", 1)


def hybrids(options):
    from decoding import CLIENTS, KINDS, random_model

    text = Text()
    for kind in KINDS:
        rates, note = asyncio.run(random_model(text, options.data, kind, options.threads))
        print(f"{kind}: {note}")
        yield row(f"Random {kind}", rates["drafts"], "no drafts", rates["plain"], "tokens/s")
        yield row(f"  {CLIENTS} clients", rates["batch"], "one", rates["plain"], "tokens/s")


def masks(options):
    from masks import compare

    # The engine was tuned on every tenth schema and every eighth tool set, from the first.
    for workload, every, more in (("maskbench", 10, []), ("bfcl", 8, ["xgrammar-strict"])):
        peers = MASK_PEERS + more
        rounds = compare(options.data, workload, peers, options.out, every=every, offset=5)
        first, second = next(rounds), next(rounds)
        for found, figure, peer, target in (
            (first, "cold mean", "glrmask", 1),
            (first, "cold p99", "glrmask", 1),
            (first, "first mask p50", "llguidance", 3),
            (second, "cold mean", "glrmask", None),
            (second, "cold p99", "glrmask", None),
        ):
            what = f"{workload}: {figure}" + (", second round" if found is second else "")
            yield row(
                what, found["toolrail"][figure], peer, found[peer][figure], "µs", target, True
            )


def front_end(options):
    from front_end import CASES, EARLIER, measure

    totals = measure(Text(), options.data, options.seconds, options.threads)

    def rates(case, servers, clock):
        return [totals[*case, name]["tokens"] / totals[*case, name][clock] for name in servers]

    for case in CASES:
        what = "Front end, {} in {} streams".format(*case)
        now, earlier = rates(case, ("now", "earlier"), "cpu")
        yield row(what, now, f"commit {EARLIER}", earlier, "tokens/s a core", 3)
        if options.threads > 1:
            several, one = rates(case, ("workers", "now"), "wall")
            yield row(f"  {options.threads} workers", several, "one", one, "tokens/s", 1)


def agent_loop(options):
    from agent_loop import race

    if not options.gguf:
        yield ["Ten turns", "not run: it needs --gguf"]
    for gguf in options.gguf:
        totals = race(options.data, gguf, options.llama_server, options.threads, options.sessions)
        for name, total in totals.items():
            means = (
                f"{key} {value / options.sessions:.2f}" for key, value in sorted(total.items())
            )
            print(f"{gguf.name}, {name}, a session:", ", ".join(means))
        ours = totals.pop("toolrail")["seconds"] / options.sessions
        for peer, total in totals.items():
            theirs = total["seconds"] / options.sessions
            yield row(f"Ten turns, {gguf.name}", ours, peer, theirs, "s", 1.5, True)


PARTS = {part.__name__: part for part in (agent_loop, decoding, masks, front_end, hybrids)}


def measured(name, options):
    rows = list(PARTS[name](options))
    print(*(" | ".join(cells) for cells in rows), sep="\n", flush=True)  # If a later part fails.
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--gguf", type=Path, action="append", default=[])
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--requests", type=int, default=24, help="for decoding")
    parser.add_argument("--sessions", type=int, default=6, help="for the agent loop")
    parser.add_argument("--seconds", type=float, default=2, help="for each load on the front end")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for plot_masks.py")
    options = parser.parse_args()
    rows = []
    for name in options.only or PARTS:
        # A process of its own, so that no part's threads or memory slow the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            rows += process.submit(measured, name, options).result()
    table = Table("Measure", "Toolrail", "Peer", "Times as fast", "Target")
    for cells in rows:
        table.add_row(*cells)
    Console(width=150).print(table)


if __name__ == "__main__":
    main()
