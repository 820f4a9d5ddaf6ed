"""Learn the weights that the drafts' chances start from.

    python benchmarks/fit_drafts.py DATA [--out DIR]

The examples are BFCL's answers in several formats, Granite's own replies to the same requests, and
When2Call's prose. None calls a held-back tool. Granite's replies are kept in DIR, so a run resumes.
"""

import argparse
import json
import random
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from decoding import generate, open_runtime
from drafts import CATEGORIES, MODEL, Text, answered, is_held_back, is_valid
from rich.progress import track
from workloads import when2call

from toolrail.evals.bfcl import json_schema, read_items
from toolrail.evals.runner import Runner
from toolrail.files import write_atomically
from toolrail.runtimes.drafts.candidates import CandidateFinder
from toolrail.runtimes.drafts.chances import WEIGHTS, Chances

FORMATS = ("hermes", "hermes", "qwen_xml", "glm_4_7", "lfm2_pythonic", "gemma4")
RATES = (0.05, 0.03, 0.02, 0.01, 0.005)
MAX_PROMPT_TOKENS = 900
LEAST_WEIGHT = 0.15


def fitted_items(data):
    found = read_items(data / "bfcl", (*CATEGORIES, "parallel_multiple", "live_multiple"))
    return [
        item
        for item in found
        if not any(is_held_back({"name": name}) for call in item.expected for name in call)
    ]


def replies(text, items, out):
    @asynccontextmanager
    async def granite():
        with open_runtime(text, MODEL, "--dtype", "bfloat16") as runtime:

            async def reply(body):
                return {"tokens": (await generate(runtime, text.turn(body))).tokens}

            yield reply

    bodies = [item.request() for item in items]
    bodies = [body for body in bodies if len(text.turn(body).prompt) <= MAX_PROMPT_TOKENS]
    outcomes = Runner(out).run(bodies, {"model": MODEL}, granite())
    return [
        replace(text.turn(body), output=outcome["tokens"])
        for body, outcome in zip(bodies, outcomes, strict=True)
    ]


def prose(text, data):
    for question, functions, said in when2call(data):
        if functions and not any(map(is_held_back, functions)):
            tools = [f | {"parameters": json_schema(f["parameters"])} for f in functions]
            tools = [{"type": "function", "function": function} for function in tools]
            body = {"messages": [{"role": "user", "content": question}], "tools": tools}
            yield text.turn(body, said)


def examples(text, turns):
    """The candidates for each token, and the token."""
    drafter, finder = text.drafter(), CandidateFinder(text.vocabulary, text.encode)
    for number, turn in enumerate(track(turns, "Finding candidates", auto_refresh=False)):
        # Some clients are new, and some jobs have no constraint.
        salt = str(number) if number % 5 == 0 else turn.format
        matcher = None if number % 7 == 0 else turn.constraint.matcher()
        history = drafter.new_history(salt, turn.tools if matcher else ())
        history.extend(turn.prompt)
        for token in turn.output:
            yield finder.find(history, matcher), token
            history.extend([token])
            assert matcher is None or matcher.accept(token)
        drafter.remember(turn.output, salt)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/replies"))
    options = parser.parse_args()
    text, rng, items = Text(), random.Random(0), fitted_items(options.data)
    turns = [answered(text, item, rng.choice(FORMATS)) for item in items]
    turns += [*replies(text, items, options.out), *prose(text, options.data)]
    turns = list(filter(is_valid, turns))
    rng.shuffle(turns)
    found, chances = list(examples(text, turns)), Chances({})
    for rate in RATES:
        for candidates, token in rng.sample(found, len(found)):
            chances.learn(candidates, token, rate)
    weights = sorted(chances.weights.items())
    kept = {clue: round(weight, 1) for clue, weight in weights if abs(weight) >= LEAST_WEIGHT}
    write_atomically(WEIGHTS, json.dumps(kept, indent=0) + "\n", private=False)
    print(f"{len(kept)} weights, from {len(turns)} turns with {len(found):,} tokens")


if __name__ == "__main__":
    main()
