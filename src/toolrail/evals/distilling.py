"""Distilling an HMM from a model's own answers, for the pgcd sampler."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from toolrail.chat.errors import RequestError
from toolrail.errors import RunError, SchemaError
from toolrail.evals.runner import Runner, content_keys, say
from toolrail.evals.studies.subject import Model, Subject, turn_request
from toolrail.files import Json
from toolrail.runtimes.interface import Job, Sampling
from toolrail.sampling import hmm
from toolrail.sampling.training import first_guess, improved

FILE = "hmm.safetensors"


@dataclass(frozen=True, slots=True)
class Distillation:
    samples: int
    max_tokens: int
    states: int = 128
    rounds: int = 20


def distil(model: Model, bodies: Sequence[Json], settings: Distillation, runner: Runner) -> Path:
    """Sample unmasked answers to the chat requests, and fit an HMM to them. Both stages resume."""
    # Answers to one request are adjacent, so that they share its prompt's cache.
    seeds = sorted(range(settings.samples), key=lambda seed: seed % len(bodies))
    tasks = [
        {"body": bodies[seed % len(bodies)], "seed": seed, "max_tokens": settings.max_tokens}
        for seed in seeds
    ]
    outcomes = runner.run(tasks, model.source, model.worker(_answer))
    answers = [outcome for outcome in outcomes if "error" not in outcome]
    if refusals := [outcome["error"] for outcome in outcomes if "error" in outcome]:
        if not answers:
            raise RunError(f"no request could be answered: {refusals[0]}")
        say(f"{len(refusals)} samples are left out; the first because: {refusals[0]}")
    path = runner.out / FILE
    try:
        _fit([answer["tokens"] for answer in answers], answers[0]["vocabulary"], settings, path)
    except OSError as fault:
        raise RunError(f"can't write {path}: {fault.strerror or fault}") from None
    return path


async def _answer(subject: Subject, task: Json) -> Json:
    try:
        body = {**task["body"], "max_tokens": task["max_tokens"], "max_completion_tokens": None}
        plan = await asyncio.to_thread(subject.planner.plan, turn_request(body))
    except (RequestError, SchemaError) as error:
        return {"error": str(error)}
    job = Job(plan.prompt, plan.mode.max_tokens, plan.mode.end_tokens, Sampling(seed=task["seed"]))
    async with aclosing(subject.runtime.generate(job)) as steps:
        tokens = [step.token async for step in steps]
    return {"tokens": tokens, "vocabulary": len(subject.planner.vocabulary)}


def _fit(sequences: list[list[int]], size: int, settings: Distillation, path: Path) -> None:
    """The file is a usable model after every round, and says what it was fitted to."""
    [data] = content_keys([[sequences, settings.states]])
    fitted, done = None, 0
    with suppress(ValueError):
        earlier, metadata = hmm.read(path)
        if metadata.get("data") == data and int(metadata["rounds"]) <= settings.rounds:
            fitted, done = earlier, int(metadata["rounds"])
    fitted = fitted or first_guess(sequences, size, settings.states)
    for number in range(done + 1, settings.rounds + 1):
        fitted, likelihood = improved(fitted, sequences)
        hmm.write(path, fitted, {"data": data, "rounds": str(number)})
        say(f"Round {number}/{settings.rounds}: {-likelihood:.3f} nats a token")
