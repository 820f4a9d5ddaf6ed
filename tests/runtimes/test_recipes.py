"""What crosses into vLLM's engine core, and the grammar made of it there. Needs no vLLM."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from toolrail.chat.conversation import CustomTool, Grammar
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer, TurnReader
from toolrail.formats import FORMATS
from toolrail.generation.grammar_spans import GrammarSpanReader, placeholder_tool
from toolrail.generation.sources import TurnSource, rebuild_matcher
from toolrail.runtimes.interface import Recipe
from toolrail.runtimes.remote.envelope import open_envelope, seal
from toolrail.runtimes.script import Script
from toolrail.runtimes.vllm import grammar as vllm
from toolrail.runtimes.vllm.extra_args import envelope_in
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), b""], [256])
WORDS = 9
PROPERTIES = {"z": {"const": 10**30}, "a": {"enum": ["é", 1.5, None]}, "s": {"type": "string"}}
TOOLS = [Tool("f", "Unused.", {"properties": PROPERTIES, "required": ["z", "a"]}), Tool("g")]
HERMES = TurnSource(FORMATS["hermes"], TOOLS, choice="required", reasoning=False)


def crossed(recipe):
    return open_envelope(seal(recipe, BYTES), BYTES, rebuild_matcher)


def allowed(matcher):
    matcher.fill_mask(mask := np.zeros(WORDS, np.int32))
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def assert_same_walk(original, copy):
    chance = random.Random(0)
    while not original.finished:
        assert allowed(copy) == (tokens := allowed(original))
        assert original.accept(token := chance.choice(tokens)) and copy.accept(token)
    assert copy.finished


@pytest.mark.parametrize(
    "source",
    [
        *(replace(HERMES, format=format) for format in FORMATS.values()),
        replace(HERMES, key_order="declared", parallel=False),
        replace(HERMES, prompt="<think>\n", reasoning=True),
        replace(HERMES, choice="auto", answer=JsonAnswer({"type": "array"})),
        replace(HERMES, choice="none", answer=RegexAnswer("a+b")),
        replace(HERMES, choice="none", answer=ChoiceAnswer(("yes", "no"))),
    ],
    ids=lambda source: source.format.name,
)
def test_a_recipe_makes_the_same_matcher(source):
    constraint = source.compile(BYTES)
    matcher, accepted = constraint.matcher(budget := constraint.min_tokens + 60), []
    for _ in range(2):
        accepted.append(allowed(matcher)[0])
        matcher.accept(accepted[-1])
    assert_same_walk(matcher, crossed(Recipe(source, budget, accepted)))


def test_a_grammar_crosses_too_and_takes_drafts():
    pytest.importorskip("llguidance")
    tool = CustomTool("spell", grammar=Grammar("regex", "ab{3}"))
    source = replace(
        HERMES, tools=[placeholder_tool(tool)], grammars={"spell": tool.grammar}, parallel=False
    )
    copy = crossed(Recipe(source))
    start = list(b'<tool_call>\n{"name": "spell", "arguments": {"input": "abbb')
    assert vllm.Grammar(copy, BYTES).validate_tokens([*start, *b"b"]) == start
    assert_same_walk(
        GrammarSpanReader(TurnReader(source.compile(BYTES)), source.spans(BYTES)), copy
    )


def test_a_recipe_that_does_not_fit_is_refused():
    envelope = seal(Recipe(HERMES), BYTES)
    with pytest.raises(ValueError, match="different tokenizers"):
        open_envelope(envelope, Vocabulary([b"a", b""], [1]), rebuild_matcher)
    with pytest.raises(ValueError, match="different versions"):
        open_envelope(envelope.replace(b'"version": 1', b'"version": 0'), BYTES, rebuild_matcher)
    with pytest.raises(ValueError, match="refuses the tokens"):
        crossed(Recipe(HERMES, accepted=list(b"prose")))


@pytest.mark.parametrize("value", ['{"version": 1}', [123, 125], {"version": 1}, 1, None])
def test_nothing_that_json_can_hold_is_an_envelope(value):
    assert envelope_in(SimpleNamespace(extra_args={"toolrail": value})) is None


def test_a_refused_draft_leaves_the_grammar_where_it_was():
    grammar = vllm.Grammar(Script([1, 2, 3]), BYTES)
    assert grammar.validate_tokens([1, 2, -1, 3]) == [1, 2]
    assert not grammar.accept_tokens("id", [1, 9])
    assert grammar.accept_tokens("id", [1, 2, 3]) and grammar.is_terminated()
    assert grammar.validate_tokens([3]) == []
    grammar.reset()
    assert grammar.validate_tokens([1]) == [1]


@pytest.mark.parametrize("words", [WORDS - 1, WORDS, WORDS + 3])
def test_a_row_of_any_width_is_filled_whole(words):
    bitmask = torch.full((3, words), -1, dtype=torch.int32)
    vllm.Grammar(Script([33]), BYTES).fill_bitmask(bitmask, 1)
    assert bitmask.tolist() == [[-1] * words, [0, 2, *[0] * (words - 2)], [-1] * words]


def test_a_matcher_that_breaks_fails_its_request_and_not_the_engine():
    class Breaks(Script):
        def fill_mask(self, mask):
            raise MemoryError

    grammar = vllm.Grammar(Breaks([1]), BYTES)
    grammar.fill_bitmask(bitmask := torch.zeros((1, WORDS), dtype=torch.int32), 0)
    assert bitmask.any()
    assert not grammar.accept_tokens("id", [1])
