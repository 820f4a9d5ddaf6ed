"""The samplers study: local masks against GCD and P-GCD, as proposals of one particle filter."""

from __future__ import annotations

import asyncio
import itertools
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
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
from toolrail.sampling.model import Floats, Predictor
from toolrail.sampling.prefixes import Prefix
from toolrail.sampling.smc import run_particles

SAMPLES_PER_PROMPT = 8
_DESIGN = 2
"""Raised when the budgets or proposals change, so that a journal's older runs aren't resumed."""


def study_samplers(
    model: Model,
    task: str,
    problems: Sequence[Problem],
    limit: int,
    particles: Sequence[int],
    distillation: Distillation,
    runner: Runner,
) -> RunReport:
    """Asks the first `limit` problems. The HMM learns from the model's answers to the last."""
    asked, others = problems[:limit], problems[limit:]
    if not others:
        raise RunError(f"--limit must leave some of the {len(problems)} problems to train the HMM")
    taught = [other.body for other in others[-(distillation.samples // SAMPLES_PER_PROMPT or 1) :]]
    hmm = HMM.load(distil(model, taught, distillation, Runner(runner.out / "hmm", 16)))
    counts = sorted(set(particles))
    tasks = [
        {"id": problem.id, "body": problem.body, "particles": counts, "design": _DESIGN}
        for problem in asked
    ]
    source = {**model.source, "hmm": zlib.crc32(hmm.transitions.tobytes())}
    work = partial(_trial, {problem.id: problem for problem in asked}, hmm)
    outcomes = runner.run(tasks, source, model.worker(work))
    results = [{"id": each.id, **outcome} for each, outcome in zip(asked, outcomes, strict=True)]
    if not (run := [result for result in results if "error" not in result]):
        raise RunError(f"no problem could be run: {results[0]['error']}")
    summary = {
        "study": "samplers",
        "task": task,
        **model.source,
        "items": len(run),
        "items_not_run": len(results) - len(run),
        **summarise(run, counts),
    }
    subject = f"{model.name} on {len(run)} {task} problems, at temperature 1"
    return RunReport(
        "Samplers study", subject, summary, results, headline(summary), sections(summary)
    )


async def _trial(problems: Mapping[str, Problem], hmm: HMM, subject: Subject, task: Json) -> Json:
    try:
        prompt = subject.planner.prompt(turn_request(task["body"])).tokens
        setting = problems[task["id"]].setting(subject.planner)
        starts = {proposal: _timed_start(setting, proposal, hmm) for proposal in PROPOSALS}
    except (RequestError, SchemaError, BudgetError) as error:
        return {"error": str(error)}
    await subject.prefill(prompt)
    runs = []
    for count, proposal in itertools.product(task["particles"], PROPOSALS):
        start, preparing = starts[proposal]
        rng = np.random.default_rng([zlib.crc32(task["id"].encode()), count])
        started = _clocks()
        run = await asyncio.to_thread(_run, subject, prompt, setting, start, count, rng)
        run["seconds"], run["cpu_seconds"] = (preparing + _clocks() - started).tolist()
        runs.append({"proposal": proposal, "particles": count, **run})
    return {"budget": setting.budget, "runs": runs}


def _clocks() -> Floats:
    """Wall time; and CPU time, which other jobs on the machine disturb less."""
    return np.array([time.perf_counter(), time.process_time()])


def _timed_start(setting: Setting, proposal: str, hmm: HMM) -> tuple[Prefix, Floats]:
    """Every run is charged for this, as a request with new tools would be."""
    started, guide = _clocks(), hmm if proposal == "pgcd" else None
    start = start_of(setting.constraint, setting.budget, budgeted=proposal != "local", hmm=guide)
    return start, _clocks() - started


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
        return {"valid": False, "right": False, **cost}
    chosen = population.choose(rng)
    text = b"".join(spellings[token] for token in chosen.tokens[:-1]).decode()
    return {
        "valid": True,
        "right": setting.is_right(text),
        "text": text,
        "logprob": chosen.logprob,
        "log_total": population.log_mean_weight,
        **cost,
    }
