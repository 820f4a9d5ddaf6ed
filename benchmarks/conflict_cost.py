"""The time of a clean call under `tell`, as a ratio to `force` and to masks that never watch.

    python benchmarks/conflict_cost.py BFCL_FOLDER [--items N] [-- engine flags]

The arms take turns on each item, in both orders, with its prompt cached and drafts on.
"""

import argparse
import asyncio
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from toolrail.chat.request import Attempt
from toolrail.evals.bfcl import read_items
from toolrail.evals.statistics import bootstrap
from toolrail.evals.studies.subject import turn_request
from toolrail.generation.loading import load_generator
from toolrail.turn.loop import run_turn

ARMS = ("tell", "force", "masks")


async def timed(generator, body, arm):
    request = turn_request({**body, "toolrail": {"on_conflict": arm.replace("masks", "force")}})
    started = time.perf_counter()
    if arm == "masks":
        events = generator.generate(replace(request, attempt=Attempt(masked=True)))
    else:
        events = run_turn(generator, request)
    *_, turn = [event async for event in events]
    return time.perf_counter() - started, turn


async def measure(generator, items, temperature):
    rows = []
    for item in items:
        body = {**item.request(), "temperature": temperature, "seed": 0, "max_tokens": 256}
        _, turn = await timed(generator, body, "tell")
        if turn.message.calls and not (turn.report.conflicts or turn.report.retries):
            seconds = Counter()
            for arm in (*ARMS, *reversed(ARMS)):
                seconds[arm] += (await timed(generator, body, arm))[0]
            rows.append(seconds)
    for other in ARMS[1:]:
        ratio = bootstrap([(row["tell"], row[other]) for row in rows], lambda a, b: a / b)
        print(f"temperature {temperature}, {len(rows)} items, tell / {other}: {ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--items", type=int, default=12)
    parser.add_argument("flags", nargs="*", help="For the runtime, after --.")
    options = parser.parse_intermixed_args()
    items = read_items(options.folder, ["simple_python", "multiple"], limit=options.items)
    generator = load_generator(options.model, engine_args=options.flags)
    for temperature in (0, 1):
        asyncio.run(measure(generator, items, temperature))


if __name__ == "__main__":
    main()
