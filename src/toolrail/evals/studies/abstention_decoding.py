"""The abstention study's conditions. Within a prompt they differ in the mask and the stop alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from toolrail.constraint import Constraint, compile_regex
from toolrail.evals.studies.subject import Subject, turn_request
from toolrail.files import Json
from toolrail.runtimes.interface import Job, Sampling
from toolrail.sampling.automaton_position import AutomatonPosition

# Reasoning would use up the tokens, and its first line break would be the stop.
_NO_REASONING = {"reasoning_effort": "none"}
NATIVE_TOKENS = 64
"""The choice to call is made early, and words that follow it tell nothing."""


async def run_trial(subject: Subject, task: Json) -> Json:
    """What the model writes to one request, in each condition."""
    body, sampling = task["body"] | _NO_REASONING, task["sampling"]
    if "tools" in body:
        body |= sampling | {"max_tokens": min(sampling["max_tokens"], NATIVE_TOKENS)}
        free, default = [await subject.answer(body, masked=masked) for masked in (False, True)]
        return {"free": free.model_dump(), "default": default.model_dump()}
    prompt = subject.planner.prompt(turn_request(body)).tokens
    labels = "|".join(map(re.escape, task["labels"]))
    enum = compile_regex(f"(?:{labels})\\n?", subject.planner.vocabulary)
    return {
        "free": await _text(subject, prompt, sampling, enum, masked=False),
        "enum": await _text(subject, prompt, sampling, enum, masked=True),
        "format": subject.planner.prompter.format.name,
    }


async def _text(
    subject: Subject, prompt: Sequence[int], sampling: Json, enum: Constraint, *, masked: bool
) -> str:
    chances = Sampling(temperature=sampling["temperature"], seed=sampling["seed"])
    matcher, ends = enum.matcher() if masked else None, frozenset(enum.end_tokens)
    job = Job(prompt, sampling["max_tokens"], ends, chances, matcher)
    if masked and subject.planner.canvas:
        job = replace(job, automaton_position=replace(AutomatonPosition.of(enum), closes=False))
    spellings = subject.planner.vocabulary.token_bytes
    async with aclosing(subject.runtime.generate(job)) as steps:
        written = [spellings[step.token] async for step in steps if step.token not in ends]
    return b"".join(written).decode(errors="replace")
