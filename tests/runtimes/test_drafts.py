import json
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from toolrail import Vocabulary, compile_regex, compile_tools
from toolrail.formats import get_format
from toolrail.runtimes.drafts import Drafter
from toolrail.runtimes.drafts.calls import CallReader
from toolrail.runtimes.drafts.chances import Chances
from toolrail.runtimes.drafts.message import Message
from toolrail.runtimes.drafts.parameters import parameters_of
from toolrail.runtimes.drafts.values import guess_values
from toolrail.schema import Tool

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), b""], end_tokens=[256])
FORMATS = ["hermes", "qwen_xml", "glm_4_7", "lfm2_pythonic", "gemma4", "kimi_k2", "deepseek_v4"]
ROOM = {
    "city": {"type": "string"},
    "day": {"type": "string"},
    "nights": {"type": "integer"},
    "discount": {"type": "number"},
    "view": {"type": "string", "enum": ["yard", "sea"]},
    "floors": {"type": "array", "items": {"type": "integer"}},
    "currency": {"type": "string", "description": "Defaults to EUR."},
}
BOOK = Tool("book_room", parameters={"properties": ROOM, "required": list(ROOM)})
REQUEST = b"Book two nights in Tromso from May 3rd, 2027, by the sea, at a 15% discount."


def drafted(pattern, prompt=b"0", lone_cost=None, batch_size=1, room=99):
    drafter = Drafter(VOCABULARY, lambda text: list(text.encode()), 24, 7, lone_cost)
    history = drafter.new_history()
    history.extend(prompt)
    matcher = compile_regex(pattern, VOCABULARY).matcher()
    tokens = drafter.draft(history, matcher, room, batch_size).tokens
    assert len(history) == len(prompt) and all(map(matcher.accept, tokens))
    return bytes(tokens)


def test_where_a_lone_token_is_cheap_only_long_drafts_pay():
    assert drafted("ab[st]+").startswith(b"a")
    assert drafted("ab[st]+", lone_cost=3) == b""
    assert drafted("abcdefghij[st]+", lone_cost=3).startswith(b"abcdefghi")


def test_a_draft_keeps_to_its_room():
    assert drafted("abcdefghij[st]+", room=4) == b"abcd"
    assert drafted("abcdefghij[st]+", room=0) == b""


def test_a_full_batch_gets_forced_text_but_no_gamble():
    pattern, prompt = "abc(left|right)s+", b"abcleft abcright"
    assert drafted(pattern, prompt, batch_size=64) in (b"ab", b"abc")


def test_chances_approach_the_rates_that_they_see():
    chances, candidates = Chances({}), {1: ["often"], 2: ["seldom"]}
    for chosen in [1, 1, 2, 1, 9, 1, 1, 9, 1, 1] * 200:
        chances.learn(candidates, chosen)
    assert [round(chance, 1) for chance in chances.of(candidates).values()] == [0.7, 0.1]


def progress_of(output):
    return CallReader([BOOK], Message(REQUEST)).read(output.encode())


@pytest.mark.parametrize("format", FORMATS)
def test_an_unfinished_call_is_read_in_each_kind_of_format(format):
    arguments = {"floors": [4, 5], "nights": 2, "view": "Tromso, Norway"}
    text = get_format(format).render_calls([("book_room", arguments, n) for n in range(2)])
    progress = progress_of(text[: text.rindex("way")])
    assert [[each.items for each in call.arguments.values()] for call in progress.calls] == [
        [[b"4", b"5"], [b"2"], [b"Tromso, Norway"]],
        [[b"4", b"5"], [b"2"], []],
    ]
    assert (progress.argument.parameter.key, progress.written) == (b"view", b"Tromso, Nor")
    assert text[text.rindex("way") + 3 :].encode().startswith(progress.closer or b'"')


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("city", b"Tromso"),
        ("day", b"2027-05-03"),
        ("nights", b"2"),
        ("discount", b"0.15"),
        ("view", b"sea"),
        ("currency", b"EUR"),
    ],
)
def test_values_are_guessed_as_a_call_would_spell_them(key, value):
    progress = progress_of(f"book_room({key}=")
    assert value in [guess.text for guess in guess_values(progress, progress.argument)]


def passes_to_write(drafter, output, tools):
    """With a token for each byte, and the request as the prompt."""
    matcher = compile_tools([BOOK], VOCABULARY, "hermes", "required").matcher()
    history, passes = drafter.new_history("", tools), 0
    history.extend(REQUEST)
    while output:
        draft = drafter.draft(history, matcher, 99, 1)
        right = [a == b for a, b in zip(draft.tokens, output, strict=False)]
        count = [*right, False].index(False) + 1
        written, output, passes = output[:count], output[count:], passes + 1
        assert all(map(matcher.accept, written))
        drafter.learn(draft, written)
        history.extend(written)
    return passes


def test_the_schema_saves_passes_and_teaches_nothing_of_the_text():
    values = ["Tromso", "2027-05-03", 2, 0.15, "sea", [], "EUR"]
    call = ("book_room", dict(zip(ROOM, values, strict=True)), 0)
    output = get_format("hermes").render_calls([call]).encode()
    blind, informed = (Drafter(VOCABULARY, lambda t: list(t.encode()), 48, 64) for _ in range(2))
    assert passes_to_write(informed, output, [BOOK]) < 0.7 * passes_to_write(blind, output, [])
    learnt = " ".join(informed._chances.weights.keys() - Chances().weights.keys()).lower()
    assert learnt and not any(word in learnt for word in ("trom", "book", "nigh", "2027", "eur"))


def test_an_escaped_quote_does_not_end_a_value():
    assert progress_of(r'book_room(city="say \"hi\" to').written == rb"say \"hi\" to"


def test_optional_values_and_references_are_seen_through():
    class Guest(BaseModel):
        nights: str
        view: Literal["yard", "sea"] | None

    class Booking(BaseModel):
        nights: int | None
        guests: list[Guest]

    found = parameters_of(Booking.model_json_schema())
    assert [each.type for each in found.values()] == ["integer", "object", "string"]
    assert list(found[b"view"].options) == [b"yard", b"sea"]
    assert parameters_of({"properties": {"a": {"type": ["null", "number"]}}})[b"a"].is_number


def test_any_schema_gives_parameters_or_none():
    lines = (Path(__file__).parents[1] / "cases/schemas.jsonl").read_text("utf-8").splitlines()
    odd = [None, True, 5, "\ud800", [[]], {"type": {}, "enum": [[], {}, None], "items": [1]}]
    odd += [dict.fromkeys(("description", "default", "anyOf", "required"), each) for each in odd]
    for schema in [*odd, *(json.loads(line)["schema"] for line in lines)]:
        assert b"key" in parameters_of({"properties": {"key": schema}, "required": schema})
    endless = {"properties": {}}
    endless["properties"]["again"] = endless
    assert list(parameters_of(endless)) == [b"again"]
