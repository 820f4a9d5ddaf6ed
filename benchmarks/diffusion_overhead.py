"""What the constraint adds to the time of denoising, on BFCL requests.

python benchmarks/diffusion_overhead.py BFCL_FOLDER --model tuned --dtype bfloat16

Each request is decoded with the constraint and without, a step of each in turn, so that both meet
the same machine. Both take every step, even once their output is whole.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from rich.progress import track

import toolrail
from toolrail.chat.prompt import Prompter
from toolrail.evals.bfcl import read_items
from toolrail.evals.studies.subject import turn_request
from toolrail.runtimes.diffusion import MaskedModel
from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.sampling.denoising import Denoiser
from toolrail.sampling.schedules import SCHEDULES, Remasking


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def measure(model, prompt, automaton_position, temperature, options):
    """Seconds [free or constrained, whole or in the model, wall clock or CPU]."""
    seconds = np.zeros((2, 2, 2))

    def denoiser(side):
        def timed(prompt, canvas):
            started = clocks()
            logits = model(prompt, canvas)
            seconds[side, 1] += clocks() - started
            return logits

        remasking, rng = Remasking(options.steps, None, options.schedule), np.random.default_rng(0)
        canvas = [-1] * options.canvas
        return Denoiser(
            timed, prompt, canvas, [None, automaton_position][side], remasking, temperature, rng
        )

    denoisers = [denoiser(0), denoiser(1)]
    for step in range(options.steps):
        for side in (step % 2, 1 - step % 2):
            started = clocks()
            denoisers[side].step()
            seconds[side, 0] += clocks() - started
    return seconds


def report(name, runs, steps):
    runs = np.array(runs)
    resamples = np.random.default_rng(0).integers(len(runs), size=(2000, len(runs)))
    totals, resampled = runs.sum(0), runs[resamples].sum(1)
    print(f"{name}:")
    for clock, label in enumerate(("wall clock", "CPU")):
        (free, free_model), (valid, valid_model) = totals[..., clock] / len(runs) / steps * 1000
        ratios = resampled[:, 1, 0, clock] / resampled[:, 0, 0, clock] - 1
        low, high = np.percentile(ratios, [2.5, 97.5])
        print(
            f"  {label}: {free:.1f} ms a step free, {valid:.1f} constrained, "
            f"{valid / free - 1:+.1%} ({low:+.1%} to {high:+.1%}); "
            f"outside the model {free - free_model:.1f} and {valid - valid_model:.1f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--limit", type=int, default=10)
    parser.add_argument("--canvas", type=int, default=128)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--schedule", choices=SCHEDULES[:-1], default="confidence")
    parser.add_argument("--tool-choice", choices=["auto", "required"], default="auto")
    options = parser.parse_args()
    model = MaskedModel(options.model, device="cpu", dtype=options.dtype)
    prompter = Prompter(model.tokenizer, model.vocabulary, fallback_format="hermes")
    items = read_items(options.folder, ["simple_python", "multiple"], limit=options.limit)
    runs, builds = defaultdict(list), []
    model([], [None] * options.canvas)
    for item in track(items, description="", auto_refresh=False):
        body = item.request()
        prompt = prompter.prompt(turn_request(body).conversation)
        constraint = toolrail.compile_tools(
            body["tools"], model.vocabulary, prompter.format, options.tool_choice
        )
        started = clocks()
        automaton_position = AutomatonPosition.of(constraint, loose=True)  # As the server does.
        builds.append(
            [*clocks() - started, automaton_position.automaton.states, len(prompt.tokens)]
        )
        for name, temperature in (("Greedy", 0), ("Sampled", 1)):
            runs[name].append(
                measure(model, prompt.tokens, automaton_position, temperature, options)
            )
    for name, measured in runs.items():
        report(name, measured, options.steps)
    for label, values in zip(
        ("Automaton, seconds", "Automaton, CPU seconds", "States", "Prompt tokens"),
        np.transpose(builds),
        strict=True,
    ):
        print(f"{label}: median {np.median(values):.4g}, most {values.max():.4g}")


if __name__ == "__main__":
    main()
