"""What each sampler costs: the wall time of a whole request, against plain masks, on BFCL.

The order of the samplers rotates, so that it favours none.

    python benchmarks/particles.py BFCL_FOLDER --out results/particles --limit 20 -- --threads 1
"""

import argparse
import time
from pathlib import Path

from toolrail.evals.bfcl import read_items
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import bootstrap
from toolrail.evals.studies.subject import Model, turn_request

SAMPLERS = {
    "mask": {},
    "retry": {"sampler": "retry"},
    "smc, 1 particle": {"sampler": "smc", "particles": 1},
    "smc, 8 particles": {"sampler": "smc", "particles": 8},
}
PHASES = ("whole request", "prompt cached")


async def timed(subject, task):
    """The prompt is timed once, and charged to each sampler."""
    body = {**task["body"], "temperature": 1, "seed": task["seed"], "max_tokens": 96}
    started = time.perf_counter()
    await subject.prefill(subject.planner.plan(turn_request(body)).prompt)
    prefill = time.perf_counter() - started
    names, seconds = list(SAMPLERS), {}
    for name in names[task["seed"] % 4 :] + names[: task["seed"] % 4]:
        seconds[name] = (await subject.answer({**body, "toolrail": SAMPLERS[name]})).seconds
    return {
        "whole request": {name: prefill + each for name, each in seconds.items()},
        "prompt cached": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("engine_args", nargs="*")
    options = parser.parse_intermixed_args()
    items = read_items(options.folder, ("simple_python", "multiple"), limit=options.limit)
    tasks = [{"body": item.request(), "seed": seed} for seed, item in enumerate(items)]
    model = Model(options.model, engine_args=options.engine_args)
    outcomes = Runner(options.out, concurrency=1).run(tasks, model.source, model.worker(timed))
    for phase in PHASES:
        print(f"{phase}:")
        for name in SAMPLERS:
            pairs = [(each[phase][name], each[phase]["mask"]) for each in outcomes]
            ratio = bootstrap(pairs, lambda own, plain: own / plain)
            seconds = sum(own for own, _ in pairs) / len(pairs)
            interval = f"{ratio.low:.2f} to {ratio.high:.2f}"
            print(f"  {name}: {seconds:.2f} s, {ratio.value:.2f} times ({interval})")


if __name__ == "__main__":
    main()
