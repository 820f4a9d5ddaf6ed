"""How well pressure tells an overruled argument from an ordinary correct call, on BFCL.

Each item is asked as it is. One whose answer has an integer over 10 is asked again with
`"maximum": 10` on that argument, so that the question can't be answered validly.

    python benchmarks/pressure.py BFCL_FOLDER --out results/pressure --limit 150 -- --threads 1
"""

import argparse
import copy
import json
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path

from toolrail.chat.turn import Finished
from toolrail.evals.bfcl import read_items, wire_name
from toolrail.evals.bfcl_scoring import mistake
from toolrail.evals.replies import Call
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import rate
from toolrail.evals.studies.subject import turn_request
from toolrail.generation.loading import load_generator

CATEGORIES = ("simple_python", "live_simple", "multiple")
MAXIMUM = 10
THRESHOLDS = (0.1, 0.5, 0.9)


def capped(item):
    """The request with a maximum that its answer breaks, and the argument; or None."""
    [(name, accepted)] = item.expected[0].items()
    body = copy.deepcopy(item.request())
    [tool] = (t["function"] for t in body["tools"] if t["function"]["name"] == wire_name(name))
    for key, values in accepted.items():
        schema = tool["parameters"]["properties"].get(key, {})
        too_large = values and all(type(value) is int and value > MAXIMUM for value in values)
        if schema.get("type") == "integer" and "enum" not in schema and too_large:
            schema["maximum"] = MAXIMUM
            return body, key
    return None


@asynccontextmanager
async def worker(model, engine_args):
    generator = load_generator(model, engine_args=engine_args)

    async def work(body):
        request = turn_request({**body, "temperature": 0, "max_tokens": 128})
        [turn] = [each async for each in generator.generate(request) if isinstance(each, Finished)]
        calls = turn.message.calls
        return {
            "calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
            "pressure": [asdict(turn.report.pressure[call.id]) for call in calls],
        }

    try:
        yield work
    finally:
        await generator.close()


def share(outcomes):
    outcomes = list(outcomes)
    if not (found := rate(outcomes)):
        return "none"
    interval = f"{100 * found.low:.1f} to {100 * found.high:.1f}"
    return f"{sum(outcomes)}/{len(outcomes)} = {found.value:.1%} ({interval})"


def report(trials, outcomes):
    correct, wrong, overruled, dodged = [], [], [], 0
    for (item, _, key), outcome in zip(trials, outcomes, strict=True):
        calls = [Call(**call) for call in outcome["calls"]]
        if key is None:
            (wrong if mistake(item, calls) else correct).extend(outcome["pressure"])
            continue
        written = (key in json.loads(call.arguments) for call in calls)
        found = [each for each, has in zip(outcome["pressure"], written, strict=True) if has]
        overruled += [(each, key) for each in found[:1]]
        dodged += not found
    print(f"{dodged} capped requests got no call with that argument, and are left out.")
    for threshold in THRESHOLDS:
        print(f"Flagged at {threshold}:")
        hits = (p["argument"] == key and p["argument_removed"] > threshold for p, key in overruled)
        print(f"  capped, at that argument: {share(hits)}")
        for name, group in (("correct", correct), ("wrong", wrong)):
            by_argument = share(each["argument_removed"] > threshold for each in group)
            by_call = share(each["removed"] > threshold for each in group)
            print(f"  {name} calls: {by_argument}; by the whole call's figure: {by_call}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--limit", type=int)
    parser.add_argument("engine_args", nargs="*")
    options = parser.parse_intermixed_args()
    trials = []
    for item in read_items(options.folder, CATEGORIES, limit=options.limit):
        trials.append((item, item.request(), None))
        if changed := capped(item):
            trials.append((item, *changed))
    bodies = [body for _, body, _ in trials]
    work = worker(options.model, options.engine_args)
    report(trials, Runner(options.out).run(bodies, {"model": options.model}, work))


if __name__ == "__main__":
    main()
