"""`parse` on text that no constraint watched over."""

import json
import random
from decimal import Decimal

import pytest

import toolrail
from tests.constraint.walking import cases, exact, turn_with
from toolrail import Call, Turn
from toolrail.formats import FORMATS

SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "s": {"type": "string"}},
    "required": ["a"],
}
TOOLS = [{"name": "f", "parameters": SCHEMA}]
GOOD = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
CALL = Call("f", {"a": 1})


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>'),
        ("hermes", '<tool_call> { "arguments" : {"a":1} , "name" : "f" } </tool_call>\n<|im_end|>'),
        ("hermes", '<tool_call>\r\n{"name": "f", "parameters": {"a": 1}}\r\n</tool_call>\r\n'),
        ("hermes", GOOD.removesuffix("\n</tool_call>")),
        ("hermes", GOOD.removesuffix("call>")),
        ("smollm2", '<tool_call>[\n  {"name": "f", "arguments": {"a": 1}}\n]'),
        (
            "kimi_k2",
            "<|tool_calls_section_begin|>\n<|tool_call_begin|> functions.f:0 "
            '<|tool_call_argument_begin|> {"a": 1} <|tool_call_end|>',
        ),
        ("qwen_xml", "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>"),
        ("qwen_xml", "<tool_call><function=f><parameter=a>1</parameter></function></tool_call>"),
        (
            "glm_4_7",
            "</think><tool_call>f\n<arg_key>a</arg_key>\n<arg_value>1</arg_value></tool_call>",
        ),
        ("llama3_json", r'{"name": "f", "parameters": {"\u0061": 1}}'),
        ("llama4_pythonic", "<|python_start|>[ f(a = 1) ]<|python_end|>"),
        ("llama3_json", '<|python_tag|>{"name":"f","parameters":{"a":1}}'),
        ("mistral_array", '[TOOL_CALLS] [{"name": "f", "arguments": {"a": 1}}]'),
    ],
)
def test_sloppy_calls_are_read(format, text):
    assert toolrail.parse(text, TOOLS, format) == Turn(None, None, [CALL])


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("hermes", '<tool_call>\n{"name": "f", "arguments": {"a": 1'),
        ("hermes", '<tool_call>\n{"name": "f"'),
        ("hermes", '<tool_call>{"name": "f", "arguments": "not json"}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": 1, "a": 2}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": ' + "[" * 5000 + "]" * 5000 + "}}"),
        ("hermes", "Write <tool_call> to call."),
        ("hermes", "<tool_call>" * 400),
        ("glm_4_7", "<tool_call>f"),
        ("glm_4_7", "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>"),
        ("llama4_pythonic", "[f(a=1"),
        ("llama4_pythonic", "[note] Use [dict(a=1)] here."),
        ("llama3_json", '{"name": "Ada", "age": 36}'),
        ("harmony", "No channel at all."),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_be_read_stays_visible(format, text):
    assert toolrail.parse(text, TOOLS, format) == Turn(None, text, [])


def test_calls_around_a_broken_one_survive():
    turn = toolrail.parse(f"One. {GOOD}<tool_call>oops</tool_call> Two. {GOOD} Three.", TOOLS)
    assert turn.calls == [CALL, CALL]
    assert turn.content.split() == ["One.", "<tool_call>oops</tool_call>", "Two.", "Three."]


def test_calls_are_not_validated():
    text = '<tool_call>{"name": "g", "arguments": {"b": "x\ny", "n": 1e999999}}</tool_call>'
    assert toolrail.parse(text, TOOLS).calls == [Call("g", {"b": "x\ny", "n": float("inf")})]


@pytest.mark.parametrize("name", FORMATS)
def test_numbers_of_any_length_keep_every_digit(name):
    rng, format = random.Random(name), FORMATS[name]
    for length in (17, 27, 28, 400):
        digits = "".join(rng.choices("123456789", k=length))
        for number in (digits, f"-0.{digits}", f"{digits}.{digits}e-7"):
            arguments = {"a": 777, "s": "x", "list": [777, {"k": 777}]}
            text = turn_with(name, "f", arguments).replace("777", number)
            expected = exact(json.dumps(arguments).replace("777", number))
            assert exact(toolrail.parse(text, TOOLS, format).calls[0].arguments_json) == expected


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": {"b": ["é\n", N]}}</tool_call>'),
        (
            "glm_4_7",
            "<tool_call>f<arg_key>b</arg_key><arg_value>['é\\n',\nN]</arg_value></tool_call>",
        ),
    ],
)
def test_mending_a_sloppy_string_changes_no_number(format, text):
    number = "-0." + "123456789" * 5
    (call,) = toolrail.parse(text.replace("N", number), TOOLS, format).calls
    assert exact(call.arguments_json) == {"b": ["é\n", Decimal(number)]}


def test_an_invalid_tagged_call_is_still_typed_by_its_schema():
    pairs = {"a": "many", "s": "12", "other": "[1]"}
    members = "".join(f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in pairs.items())
    turn = toolrail.parse(f"<tool_call>f{members}</tool_call>", TOOLS, "glm_4_7")
    assert turn.calls == [Call("f", {"a": "many", "s": "12", "other": [1]})]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Still thinking", Turn("Still thinking", None, [])),
        ("Use <tool_call> now.</think>Hi", Turn("Use <tool_call> now.", "Hi", [])),
        (f"Hm.{GOOD}", Turn("Hm.", None, [CALL])),
        (f"Hm.{GOOD}</think>Hi", Turn(f"Hm.{GOOD}", "Hi", [])),
    ],
)
def test_open_reasoning(text, expected):
    assert toolrail.parse(text, TOOLS, prompt="assistant\n<think>\n") == expected


def test_damaged_turns_never_crash_and_never_vanish():
    rng = random.Random(0)
    for row in cases("turns.jsonl") * 6:
        text = row["text"].removesuffix(row["end"])
        cut, resume = sorted(rng.randrange(len(text) + 1) for _ in range(2))
        filler = rng.choice(["", '"', "\\", "<", "\ud800", "\0", text[resume:]])
        damaged = text[:cut] + "§" + filler + text[rng.choice((cut, resume, len(text))) :]
        assert "§" in repr(toolrail.parse(damaged, row["tools"], row["family"], row["prompt_tail"]))
