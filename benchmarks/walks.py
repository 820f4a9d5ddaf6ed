"""Random walks under masks and budgets, over every MaskBench schema that compiles.

    python benchmarks/walks.py DATA [--tokenizer HUB_ID] [--every N]

Each walk must finish within its budget and pass `jsonschema`. Verdicts are appended to `--out`, so
an interrupted run resumes.
"""

import argparse
import gzip
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

from rich.progress import track

import toolrail

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.constraint.walking import awkward_tokens, errors, text_of, walk, with_markers

SLACKS = (0, 3, 12, 60)


def verdict(row, vocabulary):
    try:
        constraint = toolrail.compile_schema(row["schema"], vocabulary)
    except toolrail.SchemaError:
        return "refused", ""
    rng = random.Random(row["id"])
    for slack in SLACKS:
        try:
            tokens = walk(constraint, rng, constraint.min_tokens + slack)
        except AssertionError as fault:
            return "stranded", str(fault)
        if tokens is None:
            return "unfinished", ""
        text = text_of(constraint, tokens).decode()
        try:
            if faults := errors(row["schema"], text):
                return "invalid", f"{faults[0]} in {text}"
        except re.error as fault:
            return "finished, but jsonschema can't read a pattern", str(fault)
    return "valid", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokenizer", help="by default, 1,500 awkward tokens")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results/walks.jsonl"))
    options = parser.parse_args()

    vocabulary = with_markers(awkward_tokens())
    if options.tokenizer:
        vocabulary = toolrail.Vocabulary.from_tokenizer(options.tokenizer)
    with gzip.open(options.data / "maskbench.jsonl.gz", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, list(lines)[:: options.every]))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("a+", encoding="utf-8", buffering=1) as log:
        log.seek(0)
        done = {name: result for name, *result in map(json.loads, log)}
        for row in track([row for row in rows if row["id"] not in done], "Walking"):
            done[row["id"]] = verdict(row, vocabulary)
            log.write(json.dumps([row["id"], *done[row["id"]]]) + "\n")
    counts = Counter(outcome for outcome, _ in done.values())
    print(*(f"{count:6,} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    sys.exit(bool(counts.keys() & {"stranded", "unfinished", "invalid"}))


if __name__ == "__main__":
    main()
