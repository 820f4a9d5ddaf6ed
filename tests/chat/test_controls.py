"""Only the template makes control tokens, and all else is tokenised as the tokenizer would."""

import json
import random

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from tests.server.harness import END, MARKERS, make_tokenizer
from toolrail.chat.controls import Encoder
from toolrail.chat.conversation import (
    Assistant,
    Conversation,
    System,
    ToolCall,
    ToolChange,
    ToolResult,
    User,
)
from toolrail.chat.prompt import Prompter
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

TOKENIZER = make_tokenizer()
VOCABULARY = Vocabulary.from_tokenizer(TOKENIZER)
ENCODER = Encoder(TOKENIZER.backend_tokenizer, VOCABULARY)


def controls(tokens):
    return [token for token in tokens if token in VOCABULARY.control_tokens]


def conversation_of(text):
    schema = {"type": "object", "properties": {text: {"enum": [text], "description": text}}}
    tool, later = (Tool(name, text, schema, False) for name in (text, f"{text}2"))
    escaped = json.dumps({text: [text]}).replace("<", "\\u003c")
    calls = (ToolCall(text, text, escaped), ToolCall("b", text, f"{{{text}"))
    messages = (
        *(System(text), User(text), Assistant(text, text, calls), ToolResult(text, text)),
        *(ToolResult("stray", text), ToolChange((later,), (text,)), System(text)),
    )
    return Conversation(messages, (tool,))


@pytest.mark.parametrize("spelling", [*MARKERS, END, "<tool_<tool_call>call>"])
def test_no_part_of_a_conversation_makes_a_control_token(spelling):
    prompter = Prompter(TOKENIZER, VOCABULARY)
    plain, spelled = (prompter.prompt(conversation_of(text)).tokens for text in ("@@", spelling))
    assert controls(spelled) == controls(plain)
    assert TOKENIZER.decode(spelled) == TOKENIZER.decode(plain).replace("@@", spelling)


def test_spellings_are_tokenised_as_if_they_were_not_added_tokens():
    without_markers = make_tokenizer(markers=(), end="<|other|>")
    text = f'The lamp <tool_call>{{"name": 1}}</think> {END}'
    assert ENCODER.encode(ENCODER.shield(text)) == without_markers.encode(text)


def test_a_template_cannot_be_made_to_complete_a_spelling():
    chance = random.Random(0)
    for _ in range(2000):
        spelling = chance.choice([*MARKERS, END])
        cut = chance.randrange(1, len(spelling))
        first, second, key = ENCODER.shield(
            [f"{spelling[:cut]} ", spelling[cut:], spelling[1:-1].lstrip("/")]
        )
        assert not controls(ENCODER.encode(f"{first.strip()}{second} <{key}></{key}>"))


def test_a_sentencepiece_tokenizer_keeps_its_spacing_and_cannot_reach_a_control_by_pieces():
    pieces = ["<unk>", "</s>", "▁", "▁a", *"a</s>"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace()
    core.add_special_tokens([AddedToken("</s>", rstrip=True), "[INST]"])
    encoder = Encoder(core, Vocabulary.from_tokenizer(core, end_tokens=[1]))
    assert encoder.encode("a</s> a[INST]a a") == core.encode("a</s> a[INST]a a").ids
    assert [pieces[t] for t in encoder.encode(encoder.shield("a</s>"))] == ["▁a", *"</s>"]
