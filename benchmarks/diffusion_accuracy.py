"""Validity and accuracy of a diffusion model's calls on BFCL, with the constraint and without.

python benchmarks/diffusion_accuracy.py BFCL_FOLDER --model tuned --out results -- --canvas 48

As in Mosaic, the unconstrained decoder commits by entropy, unless --free-schedule names another,
and `required` is constrained at every step. `auto` takes the server's own path. Flags after -- go
to the runtime, and the same command resumes.
"""

import argparse
import sys
from pathlib import Path

from toolrail.evals.bfcl import read_items
from toolrail.evals.runner import Runner
from toolrail.evals.studies.conditions import Trial, masked
from toolrail.evals.studies.design import Design
from toolrail.evals.studies.quality import study_quality
from toolrail.evals.studies.subject import Model


async def forced(trial):
    fields = {"tool_choice": "required", "toolrail": {"on_budget": "close"}}
    return await trial.subject.answer(trial.body | fields, at_once=True)


CONDITIONS = {"unconstrained": Trial.unconstrained, "required": forced, "auto": masked}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--temperature", type=float, nargs="+", default=[0, 1])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=[*CONDITIONS])
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    flags = ["--free-schedule", "entropy", *sys.argv[split + 1 :]]
    model = Model(options.model, "diffusion", None, flags)
    items = read_items(options.folder, ["simple_python", "multiple"], limit=options.limit)
    conditions = {name: CONDITIONS[name] for name in options.conditions}
    for temperature in options.temperature:
        out, design = options.out / f"temperature-{temperature:g}", Design(temperature, 256, 1)
        report = study_quality(model, items, design, Runner(out, 1), conditions=conditions)
        report.write(out)
        for name in conditions:
            answers = [result["answers"][name] for result in report.results if "answers" in result]
            valid = sum(answer["valid"] is True for answer in answers)
            invalid = sum(answer["valid"] is False for answer in answers)
            right = sum(answer["mistake"] is None for answer in answers)
            print(
                f"Temperature {temperature:g}, {name}: of {len(items)}, {valid} valid calls, "
                f"{invalid} with an invalid call or call-like text, "
                f"{len(items) - valid - invalid} cut or without a call; {right} right"
            )


if __name__ == "__main__":
    main()
