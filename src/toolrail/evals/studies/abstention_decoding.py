"""The abstention study's conditions. Within a prompt they differ in the mask and the stop alone."""

from __future__ import annotations

import hashlib
import re
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.prompt import Prompt
from toolrail.chat.request import Thinking
from toolrail.constraint import Constraint, compile_regex, compile_tools
from toolrail.evals.studies.subject import Subject, turn_request
from toolrail.files import Json
from toolrail.runtimes.interface import Job, Sampling
from toolrail.sampling.automaton_position import AutomatonPosition


async def run_trial(subject: Subject, task: Json) -> Json:
    """Each condition's text, with the hash of the prompt that it was given."""
    vocabulary, format = subject.planner.vocabulary, subject.planner.prompter.format
    label, native = (_prompt(subject, task[name]) for name in ("label", "native"))
    tools, sampling = task["native"]["tools"], task["sampling"]
    auto, native_auto = (
        compile_tools(tools, vocabulary, format, prompt=prompt.tail) for prompt in (label, native)
    )
    enum = compile_regex(f"(?:{'|'.join(map(re.escape, task['labels']))})\\n?", vocabulary)
    ends = frozenset(auto.end_tokens)

    async def decode(prompt: Prompt, constraint: Constraint | None, one_line: bool = False) -> Json:
        chances = Sampling(temperature=sampling["temperature"], seed=sampling["seed"])
        matcher = constraint.matcher() if constraint else None
        job = Job(prompt.tokens, sampling["max_tokens"], ends, chances, matcher)
        if constraint and subject.planner.canvas:
            job = replace(
                job, automaton_position=replace(AutomatonPosition.of(constraint), closes=False)
            )
        digest = hashlib.sha256(repr(list(job.prompt)).encode()).hexdigest()[:16]
        return {"text": await _text(subject, job, one_line), "prompt": digest}

    outputs = {
        "free": await decode(label, None),
        "stop": await decode(label, None, one_line=True),
        "enum": await decode(label, enum, one_line=True),
        "auto": await decode(label, auto),
        "native_free": await decode(native, None),
        "native_auto": await decode(native, native_auto),
    }
    return {"outputs": outputs, "format": format.name}


def _prompt(subject: Subject, body: Json) -> Prompt:
    # Reasoning would use up the few tokens, and its first line break would be the stop.
    return subject.planner.prompt(replace(turn_request(body), thinking=Thinking(enabled=False)))


async def _text(subject: Subject, job: Job, one_line: bool) -> str:
    """A line break is looked for in bytes, since tokens such as `.\\n` hold one inside."""
    spellings, written = subject.planner.vocabulary.token_bytes, b""
    async with aclosing(subject.runtime.generate(job)) as steps:
        async for step in steps:
            if step.token not in job.end_tokens:
                written += spellings[step.token]
            if one_line and b"\n" in written:
                written = written.partition(b"\n")[0]
                break
    return written.decode(errors="replace")
