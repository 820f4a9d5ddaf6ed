"""What the runtimes with masks in another process share, over a scripted engine."""

import logging
import threading
from dataclasses import replace

import pytest

from tests.runtimes import tiny
from tests.server.harness import ScriptedRuntime, call_text, default_model
from toolrail.formats import get_format
from toolrail.generation.sources import TurnSource, rebuild_matcher
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.interface import Job, Recipe
from toolrail.runtimes.remote.drafts import EngineDrafts
from toolrail.runtimes.remote.envelope import open_envelope, seal
from toolrail.runtimes.remote.runtime import RemoteRuntime
from toolrail.schema import Tool

PLAIN = TurnSource(get_format("hermes"))
PARAMETERS = {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]}
LAMP = TurnSource(PLAIN.format, [Tool("switch_lamp", None, PARAMETERS)], choice="auto")
encode = default_model()[1].encoder.encode
PROMPT = encode("<|im_start|>user\nLight the Green Hall.<|im_end|>\n<|im_start|>assistant\n")
TURN = encode(call_text("switch_lamp", {"room": "Green Hall"}) + "<|im_end|>")


class Remote(RemoteRuntime):
    def __init__(self, script, applies_masks=True):
        vocabulary = default_model()[0]
        super().__init__(vocabulary, 1000, len(vocabulary), lambda: None)
        self.engine = ScriptedRuntime(script, vocabulary)
        self._applies_masks = applies_masks

    def _steps(self, job):
        envelope = job.matcher and self._applies_masks and seal(job.recipe, self._vocabulary)
        matcher = open_envelope(envelope, self._vocabulary, rebuild_matcher) if envelope else None
        return self.engine.generate(replace(job, matcher=matcher))

    async def _scores(self, job, tokens):
        raise NotImplementedError

    def plain_turn(self):
        vocabulary, prompter = default_model()
        prompt = prompter.encoder.encode(self.engine.turn_start)
        job = Job(prompt, 50, frozenset(vocabulary.end_tokens), recipe=Recipe(PLAIN))
        steps = tiny.run(self, replace(job, matcher=PLAIN.compile(vocabulary).matcher()))
        return self.engine.text(tiny.tokens(steps[:-1]))


def test_a_plain_turn_is_not_masked():
    runtime = Remote("The weather is fine.")
    assert runtime.plain_turn() == "The weather is fine."
    assert [job.matcher for job in runtime.engine.jobs] == [None]


def test_masks_join_a_plain_turn_at_stray_markup():
    runtime = Remote("The weather<tool_call>")
    text = runtime.plain_turn()
    assert text.startswith("The weather") and "<tool_call>" not in text
    assert [job.matcher is None for job in runtime.engine.jobs] == [True, False]


def test_a_token_that_the_masks_forbid_is_never_passed_on():
    with pytest.raises(RuntimeError, match="which the mask forbids"):
        Remote("The weather<tool_call>", applies_masks=False).plain_turn()


def engine_drafts(before_opening=lambda: None, **envelopes):
    vocabulary = default_model()[0]

    def open(envelope):
        before_opening()
        return open_envelope(envelope, vocabulary, rebuild_matcher)

    drafts = EngineDrafts(Drafter(vocabulary, encode, 8, 16), open, logging.getLogger("toolrail"))
    for id, envelope in {"call": seal(Recipe(LAMP), vocabulary), **envelopes}.items():
        drafts.add(id, envelope, PROMPT, salt=id)
    return drafts


def steps_to_write(drafts, beside=()):
    """The engine keeps a draft as far as it is right, and adds one token of its own."""
    output, steps = drafts.requests["call"].output, 0
    output.append(TURN[0])
    while len(output) < len(TURN):
        draft = drafts.propose([*beside, "call"], 1, 8).get("call", [])
        assert all(map(LAMP.compile(default_model()[0]).matcher().accept, [*output, *draft]))
        rest = TURN[len(output) :]
        right = [a == b for a, b in zip(draft, rest, strict=False)]
        output += rest[: 1 + [*right, False].index(False)]
        steps += 1
    return steps


def test_drafts_save_most_of_a_calls_steps_whatever_other_requests_do():
    sealed = seal(Recipe(LAMP), default_model()[0])
    drafts = engine_drafts(broken=b"{}", refused=sealed, unknown=sealed)
    drafts.requests["unknown"].prepared.result()  # They are prepared in order.
    history, _ = drafts.requests["call"].prepared.result()
    assert [each.parameters for each in history.calls.tools.values()] == [LAMP.tools[0].parameters]
    drafts.requests["refused"].output += encode("<tool_call>Hello")
    drafts.requests["unknown"].output.append(10**6)
    others = ("broken", "refused", "unknown")
    assert not any(drafts.propose([id], 1, 8).get(id) for id in others)
    assert steps_to_write(drafts, others) < len(TURN) / 2


def test_a_slow_schema_costs_its_request_the_drafts_and_holds_nobody_up():
    compiled = threading.Event()
    try:
        drafts = engine_drafts(compiled.wait)
        drafts._pass_started -= 3600  # The engine was idle.
        assert steps_to_write(drafts) == len(TURN) - 1
    finally:
        compiled.set()
