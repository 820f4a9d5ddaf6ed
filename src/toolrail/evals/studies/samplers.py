"""The samplers study: local masks against GCD and P-GCD, as proposals of one particle filter."""

from __future__ import annotations

import asyncio
import math
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from toolrail.chat.errors import RequestError
from toolrail.errors import BudgetError, RunError, SchemaError
from toolrail.evals.distilling import Distillation, distil
from toolrail.evals.report import RunReport
from toolrail.evals.runner import Runner
from toolrail.evals.studies.sampler_problems import Problem, Setting
from toolrail.evals.studies.sampler_sections import PROPOSALS, headline, sections, summarise
from toolrail.evals.studies.subject import Model, Subject, turn_request
from toolrail.files import Json
from toolrail.runtimes.interface import ShowsLogits
from toolrail.sampling import HMM
from toolrail.sampling.methods import start_of
from toolrail.sampling.model import Floats, Predictor, log_sum
from toolrail.sampling.prefixes import Prefix
from toolrail.sampling.product import Position
from toolrail.sampling.smc import run_particles

SAMPLES_PER_PROMPT = 16
REFERENCES = ("gcd", "pgcd_undiscounted")
"""They share a reference's particles, as either alone would favour its own kind."""
_DESIGN = 4
"""Raised when the budgets or proposals change, so that a journal's older runs aren't resumed."""


@dataclass(frozen=True, slots=True)
class Sizes:
    problems: int
    budget: int
    particles: Sequence[int]
    referenced: int
    """So many problems also get runs with `reference_particles`, which stand for the truth."""
    reference_particles: int


def study_samplers(
    model: Model,
    task: str,
    problems: Sequence[Problem],
    sizes: Sizes,
    distillation: Distillation,
    runner: Runner,
) -> RunReport:
    """Asks the first problems. The HMM learns from the model's answers to the last."""
    budget, asked, others = sizes.budget, problems[: sizes.problems], problems[sizes.problems :]
    if not others:
        raise RunError(f"--limit must leave some of the {len(problems)} problems to train the HMM")
    taught = [other.body for other in others[-(distillation.samples // SAMPLES_PER_PROMPT or 1) :]]
    hmm = HMM.load(distil(model, taught, distillation, Runner(runner.out / "hmm", 64)))
    counts = sorted(set(sizes.particles))
    shared = {"budget": budget, "design": _DESIGN}
    compared = [(proposal, count) for count in counts for proposal in PROPOSALS]
    tasks = [{"id": each.id, "body": each.body, "runs": compared, **shared} for each in asked]
    share = math.ceil(sizes.reference_particles / len(REFERENCES))
    reference = {"runs": [(proposal, share) for proposal in REFERENCES], "is_reference": True}
    tasks += [each | reference for each in tasks[: sizes.referenced]]
    source = {**model.source, "hmm": zlib.crc32(hmm.transitions.tobytes())}
    work = partial(_trial, {problem.id: problem for problem in asked}, hmm)
    outcomes = runner.run(tasks, source, model.worker(work))
    results = [{"id": each.id, **outcome} for each, outcome in zip(asked, outcomes, strict=False)]
    for result, outcome in zip(results, outcomes[len(asked) :], strict=False):
        if totals := [run["log_total"] for run in outcome.get("runs", ()) if run["valid"]]:
            result["reference"] = log_sum(np.array(totals)) - math.log(len(REFERENCES))
    if not (run := [result for result in results if "error" not in result]):
        raise RunError(f"no problem could be run: {results[0]['error']}")
    summary = {
        "study": "samplers",
        "task": task,
        **model.source,
        "budget": budget,
        "items": len(run),
        "items_not_run": len(results) - len(run),
        **summarise(run, counts),
    }
    subject = f"{model.name} on {len(run)} {task} problems, in {budget} tokens at temperature 1"
    return RunReport(
        "Samplers study", subject, summary, results, headline(summary), sections(summary)
    )


async def _trial(problems: Mapping[str, Problem], hmm: HMM, subject: Subject, task: Json) -> Json:
    try:
        prompt = subject.planner.prompt(turn_request(task["body"])).tokens
        setting = problems[task["id"]].setting(subject.planner)
        starts = _timed_starts(setting, task["budget"], hmm)
    except (RequestError, SchemaError, BudgetError) as error:
        return {"error": str(error)}
    await subject.prefill(prompt)
    runs = []
    for proposal, count in task["runs"]:
        start, preparing = starts[proposal]
        seed = [zlib.crc32(task["id"].encode()), count, "is_reference" in task]
        rng = np.random.default_rng(seed)
        started = _clocks()
        run = await asyncio.to_thread(_run, subject, prompt, setting, start, count, rng)
        run["seconds"], run["cpu_seconds"] = (preparing + _clocks() - started).tolist()
        runs.append({"proposal": proposal, "particles": count, **run})
    return {"runs": runs}


def _clocks() -> Floats:
    """Wall time; and CPU time, which other jobs on the machine disturb less."""
    return np.array([time.perf_counter(), time.process_time()])


def _timed_starts(setting: Setting, budget: int, hmm: HMM) -> dict[str, tuple[Prefix, Floats]]:
    """Every run is charged for its start, as a request with new tools would be."""

    def timed(budgeted: bool, guide: HMM | None) -> tuple[Prefix, Floats]:
        started = _clocks()
        start = start_of(setting.constraint, budget, budgeted=budgeted, hmm=guide)
        return start, _clocks() - started

    starts = {"local": timed(False, None), "gcd": timed(True, None), "pgcd": timed(True, hmm)}
    guided, cost = starts["pgcd"]
    assert isinstance(guided.lookahead, Position)
    undiscounted = replace(guided, lookahead=replace(guided.lookahead, discounts=False))
    return {**starts, "pgcd_undiscounted": (undiscounted, cost)}


def _run(
    subject: Subject,
    prompt: Sequence[int],
    setting: Setting,
    start: Prefix,
    count: int,
    rng: np.random.Generator,
) -> Json:
    assert isinstance(subject.runtime, ShowsLogits)
    spellings = subject.planner.vocabulary.token_bytes
    with closing(subject.runtime.branches(prompt, matcher=start.reader.matcher)) as model:
        predictor = Predictor(model, prompt, len(spellings))
        population = run_particles(predictor, start, count, rng).without_cut()
    cost = {"predictions": predictor.predictions}
    if population.log_mean_weight == -np.inf:
        return {"valid": False, "score": 0.0, **cost}
    chosen = population.choose(rng)
    text = b"".join(spellings[token] for token in chosen.tokens[:-1]).decode()
    return {
        "valid": True,
        "score": float(setting.score(text)),
        "text": text,
        "logprob": chosen.logprob,
        "log_total": population.log_mean_weight,
        **cost,
    }
