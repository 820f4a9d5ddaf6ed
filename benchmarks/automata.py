"""How many of BFCL's tool sets have a token automaton, how large it is, and how long it takes.

python benchmarks/automata.py BFCL_FOLDER --limit 200
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from rich.progress import track

import toolrail
from toolrail.evals.bfcl import read_items
from toolrail.sampling import token_automaton

FIGURES = ("CPU seconds", "states", "edges", "classes")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    vocabulary = toolrail.Vocabulary.from_tokenizer(options.tokenizer)
    items = [item for item in read_items(options.folder, limit=options.limit) if item.functions]
    rows, notes = [], Counter()
    for item in track(items, description=""):
        try:
            constraint = toolrail.compile_tools(item.request()["tools"], vocabulary)
            started = time.process_time()
            automaton = token_automaton(constraint)
        except toolrail.SchemaError as error:
            print(f"{item.id}: {error}")
            continue
        seconds = time.process_time() - started
        rows.append((seconds, automaton.states, len(automaton.sources), automaton.classes))
        notes.update(note.how for note in automaton.notes)
    print(f"Built {len(rows)} of {len(items)}.")
    for name, (median, most) in zip(FIGURES, np.percentile(rows, [50, 100], axis=0).T, strict=True):
        print(f"{name}: median {median:g}, most {most:g}")
    for how, count in notes.most_common():
        print(f"{count}: {how}")


if __name__ == "__main__":
    main()
