"""What the constraint does for diffusion models: on calls, Sudoku and Countdown.

python benchmarks/diffusion/run.py BFCL_FOLDER --out results/diffusion

It trains a model for each task, and then decodes held-out items at two tokens a step, as Mosaic
does. The measure is the share of right answers. The same command resumes.
"""

import argparse
import itertools
import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from calls import calls_task
from problems import Task
from puzzles import puzzle_task

from toolrail.evals.blocks import percent, signed
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import fields, paired, rate
from toolrail.files import Json, write_atomically

TRAINING_STEPS = {"sudoku": 200, "countdown": 2000, "calls": 600}
PUZZLES_ASKED = 400
DECODERS = {
    "free, entropy": (False, "entropy"),
    "free, probability": (False, "probability"),
    "constrained, marginal": (True, "confidence"),
    "constrained, probability": (True, "probability"),
}
TEMPERATURES = {"greedy": 0.0, "sampled": 1.0}
ARMS = [", ".join(arm) for arm in itertools.product(DECODERS, TEMPERATURES)]
COMPARISONS = {
    "over the paper's baseline": ("free, entropy, sampled", "constrained, marginal, sampled"),
    "over greedy": ("constrained, marginal, greedy", "constrained, marginal, sampled"),
    "over the stronger baseline": ("free, probability, sampled", "constrained, marginal, sampled"),
    **{
        f"probability over marginal, {name}": (
            f"constrained, marginal, {name}",
            f"constrained, probability, {name}",
        )
        for name in TEMPERATURES
    },
}


def measure(name: str, task: Task, arms: Sequence[str], limit: int | None, out: Path) -> Json:
    problems = {problem.id: problem for problem in task.problems[:limit]}
    jobs = [{"id": id, "arm": arm} for id in problems for arm in arms]

    async def work(job: Json) -> Json:
        decoder, _, temperature = job["arm"].rpartition(", ")
        return task.decode(problems[job["id"]], *DECODERS[decoder], TEMPERATURES[temperature])

    source = {"task": name, "training": TRAINING_STEPS[name]}
    outcomes = Runner(out, 1).run(jobs, source, nullcontext(work))
    by_arm = {arm: outcomes[at :: len(arms)] for at, arm in enumerate(arms)}
    scores = {
        arm: {id: float(each["right"]) for id, each in zip(problems, found, strict=True)}
        for arm, found in by_arm.items()
    }
    return {
        "items": len(problems),
        "arms": {
            arm: fields(**{key: rate(each[key] for each in found) for key in ("valid", "right")})
            for arm, found in by_arm.items()
        },
        "comparisons": {
            key: paired(scores[a], scores[b])
            for key, (a, b) in COMPARISONS.items()
            if {a, b} <= {*arms}
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="BFCL's folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--task", action="append", choices=TRAINING_STEPS)
    parser.add_argument("--limit", type=int, help="items of each task")
    parser.add_argument("--arm", action="append", choices=ARMS, help="these write no summary")
    options = parser.parse_args()
    for name in options.task or TRAINING_STEPS:
        out, steps = options.out / name, TRAINING_STEPS[name]
        out.mkdir(parents=True, exist_ok=True)
        if name == "calls":
            task = calls_task(options.folder, out, steps)
        else:
            task = puzzle_task(name, out, steps, PUZZLES_ASKED)
        summary = measure(name, task, options.arm or ARMS, options.limit, out)
        if not options.arm:
            write_atomically(out / "summary.json", json.dumps(summary, indent=2))
        print(f"{name}, {summary['items']} items")
        for arm, found in summary["arms"].items():
            print(f"  {arm}: {percent(found, 'right')} right, {percent(found, 'valid')} valid")
        for comparison, found in summary["comparisons"].items():
            print(f"  {comparison}: {signed(found)}")


if __name__ == "__main__":
    main()
