"""Calls as free models write them: recovered where there is one reading, and never otherwise."""

import json

import pytest

import toolrail
from tests.constraint.walking import cases
from toolrail import Call
from toolrail.constraint.recovery import Recovery
from toolrail.formats import FORMATS
from toolrail.schema import read_tools

REPORTED = cases("wild-turns.jsonl")
TOOLS = REPORTED[0]["tools"]
ARGUMENTS = {"city": "Ghent", "seats": 2}
TRAIN, NOTE = Call("find_train", ARGUMENTS), Call("save_note", {"title": "Plan"})
ARGS = '{"city": "Ghent", "seats": 2}'
JSON = f'{{"name": "find_train", "arguments": {ARGS}}}'
Q = '<|"|>'


def written(family, *calls):
    return FORMATS[family].render_calls([(call.name, call.arguments, 0) for call in calls])


def slip(family, old, new):
    text = written(family, TRAIN)
    assert old in text
    return family, text.replace(old, new, 1)


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["id"])
def test_reported_turns(case):
    turn = toolrail.parse(case["text"], case["tools"], case["family"], case["prompt_tail"])
    calls = [{"name": call.name, "arguments": call.arguments} for call in turn.calls]
    got = {"calls": calls, "content": turn.content, "reasoning": turn.reasoning}
    assert {key: got[key] for key in case["expect"]} == case["expect"]


@pytest.mark.parametrize("family", FORMATS)
def test_any_formats_call_is_found_without_knowing_the_format(family):
    body = 'It\'s "a",\n  {b: [1]} <i>\\n</i> '
    note = Call("save_note", {"title": "12", "body": body, "tags": ["x", "y"]})
    calls = [note, TRAIN] if FORMATS[family].section[1] else [note]
    found = Recovery(read_tools(TOOLS)).read(written(family, *calls))
    assert (found.calls, found.text.strip()) == (calls, "")


@pytest.mark.parametrize(
    ("family", "text"),
    [
        *[
            ("hermes", text)
            for text in (
                JSON,
                f"[{JSON}]",
                f"```\n{JSON}\n```",
                f"```xml\n<tool_call>\n{JSON}\n</tool_call>\n```",
                f"<tool_call>\n```json\n{JSON}\n```\n</tool_call>",
                f"<tools>\n{JSON}\n</tools>",
                f"<tool_call>\n<tool_call>\n{JSON}\n</tool_call>",
                f"<tool_call>\n{JSON}\n</tool_call>\n</tool_call>",
                f"<tool_call>\n{JSON}\n<tool_call>",
                f"<tool_call>\n{{{JSON}}}\n</tool_call>",
                f"<tool_call>\n[{JSON}]\n</tool_call>",
                f'{{"type": "function", "function": {JSON}}}',
                f"<tool_call>find_train\n{ARGS}</tool_call>",
                '<tool_call>{"name": "find_train", "city": "Ghent", "seats": 2}</tool_call>',
                "[find_train(city='Ghent', seats=2)]",
                written("qwen_xml", TRAIN),
            )
        ],
        slip("hermes", "<tool_call>\n", ""),
        slip("hermes", "}}", "}}}"),
        slip("hermes", "}}", "}"),
        slip("hermes", "2}", "2,}"),
        slip("hermes", '"find_train",', '"find_train"'),
        slip("hermes", '"find_train"', '"functions.find_train"'),
        slip("hermes", '"arguments": ', ""),
        slip("hermes", JSON, JSON.replace('"', "'")),
        slip("hermes", ARGS, json.dumps(str(ARGUMENTS))),
        ("qwen_xml", written("hermes", TRAIN)),
        slip("qwen_xml", "</function>\n", ""),
        slip("qwen_xml", "<function=", "<parameter="),
        slip("qwen_xml", "<function=find_train>", "<function=find_train"),
        slip("qwen_xml", "<function=find_train>", '<function="find_train">'),
        slip("qwen_xml", "<parameter=seats>", '<parameter name="seats">'),
        slip("qwen_xml", "<parameter=city>", '<parameter="city">'),
        slip("qwen_xml", "<parameter=city>\nGhent\n</parameter>", "<city>\nGhent\n</city>"),
        slip("qwen_xml", "2\n</parameter>", "2\n</seats>"),
        slip("qwen_xml", "</parameter>", "</parameter>\n</parameter>"),
        slip("qwen_xml", "</parameter>", "</parameter"),
        slip("qwen_xml", "</parameter>", "<parameter>"),
        slip("qwen_xml", "2\n</parameter>", "2\n</parameter"),
        slip("glm_4_7", "<tool_call>", ""),
        slip("glm_4_7", "</arg_key>", ""),
        slip("glm_4_7", "</arg_value>", ""),
        slip("glm_4_7", "2</arg_value>", "2"),
        slip("glm_4_7", "<arg_key>seats", "seats"),
        slip("glm_4_5", "<arg_value>", ""),
        slip("minimax_m2", "<minimax:tool_call>\n", ""),
        slip("minimax_m2", "</parameter>", ""),
        slip("deepseek_v4", "tool_calls>", "toolcalls>"),
        slip("deepseek_v4", ' string="true"', ""),
        slip("deepseek_v3_2", "</｜DSML｜parameter>", ""),
        ("deepseek_v3_2", written("deepseek_v3_2", TRAIN).replace("｜DSML｜", "")),
        slip("deepseek_v3_1", "<｜tool▁calls▁begin｜>", ""),
        slip("kimi_k2", "<|tool_calls_section_begin|>", ""),
        slip("kimi_k2", "functions.find_train:0", "find_train"),
        slip("mistral_v13", "[ARGS]", ""),
        ("llama3_json", f"<function=find_train>{ARGS}</function>"),
        ("harmony", f"<|channel|>analysis to=functions.find_train code<|message|>{ARGS}<|call|>"),
        slip("harmony", "commentary", "commentary<|channel|>commentary"),
        slip("gemma4", "<|tool_call>", ""),
        slip("gemma4", "call:", ""),
        slip("gemma4", f"{Q}Ghent", "Ghent"),
        slip("gemma4", f"{Q}Ghent{Q}", "'Ghent'"),
        slip("gemma4", f"{Q}Ghent{Q}", "Ghent"),
        slip("gemma4", "city", f"{Q}city{Q}"),
        slip("gemma4", "2}", "2"),
        ("gemma4", f"<|tool_call>call:find_train{{seats:2,city:{Q}Ghent}}<tool_call|>"),
        ("gemma4", '<|tool_call>call:find_train(city="Ghent", seats=2)<tool_call|>'),
    ],
)
def test_a_slip_with_one_reading_is_recovered(family, text):
    turn = toolrail.parse(text, TOOLS, family)
    assert (turn.calls, turn.content) == ([TRAIN], None)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        *[
            ("hermes", text)
            for text in (
                f"Send this: {JSON}",
                f"{JSON}\nis what I would send.",
                JSON.replace("find_train", "find_bus"),
                '{"name": "find_train"}',
                '{"name": "find_train", "parameters": {"type": "object", "properties": {}}}',
                f"It is written so:\n```\n<tool_call>\n{JSON}\n</tool_call>\n```\nShall I?",
                f"It is written so:\n~~~\n<tool_call>\n{JSON}\n</tool_call>\n~~~\nShall I?",
                f"Write `<tool_call>{JSON}</tool_call>` for that.",
                "I would run find_train(city='Ghent')",
                '<tool_call>{"name": "find_train", "arguments": {"city": "Ghent"}, "seats": 2}',
                '<tool_call>{"name": "find_train", "arguments": {"city": "Ghent"}}, "seats": 2}',
            )
        ],
        slip("hermes", "Ghent", 'G "h" t'),
        slip("hermes", "Ghent", r"C:\Users\new"),
        slip("hermes", ' "seats": 2}}', ""),
        ("qwen_xml", "<function=find_train>\n<parameter=city>\nGhent\n</parameter>\n"),
        ("qwen_xml", "<function=find_bus>\n<parameter=city>\nGhent\n</parameter>\n</function>"),
        ("qwen_xml", "Use <function=save_note><parameter=title>x</parameter></function> to save."),
        slip("qwen_xml", "</parameter>\n<parameter=seats>", "<parameter=city>"),
        slip("qwen_xml", "<parameter=seats>\n2\n", "<parameter=seats=2"),
        slip("qwen_xml", "<parameter=seats>", "</function>\n<parameter=seats>"),
        slip("glm_4_7", "<arg_value>2</arg_value>", ""),
        slip("hermes", "Ghent", r"\U0001F686"),
        ("hermes", JSON.replace(ARGS, json.dumps('{"city": "Ghent", "city": "Liège"}'))),
        slip("gemma4", f"Ghent{Q}", "Ghent"),
    ],
)
def test_an_example_or_a_slip_with_two_readings_stays_text(family, text):
    assert toolrail.parse(text, TOOLS, family) == toolrail.Turn(None, text.strip(), [])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("family", "broken"),
    [
        slip("qwen_xml", "2\n</parameter>", "2"),
        slip("hermes", "}}", "}"),
        slip("gemma4", ":2", "=2"),
    ],
)
def test_a_recovered_call_keeps_its_place_and_has_a_note(family, broken, order):
    text = "\n".join(["Well.", *[written(family, NOTE), broken][::order]])
    turn = toolrail.parse(text, TOOLS, family)
    assert (turn.calls, turn.content) == ([NOTE, TRAIN][::order], "Well.")
    assert [note.tool for note in turn.notes] == ["find_train"]
    assert TRAIN not in toolrail.parse(text, TOOLS, family, recover=False).calls


@pytest.mark.parametrize("family", ["qwen_xml", "glm_4_7", "minimax_m2", "kimi_k2"])
def test_only_reasoning_that_never_closes_yields_a_call(family):
    whole = written(family, TRAIN)
    for call in (whole, whole.partition(">")[2]):
        assert toolrail.parse(f"<think>Hm.\n{call}", TOOLS, family).calls == [TRAIN]
        turn = toolrail.parse(f"<think>Hm.\n{call}\n</think>No.", TOOLS, family)
        assert (turn.calls, turn.content) == ([], "No.")


def test_a_broken_header_after_harmonys_reasoning_is_no_reasoning():
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    call = f"<|channel|>analysis to=functions.find_train <|constrain|>json<|message|>{ARGS}"
    assert toolrail.parse(thought + call, TOOLS, "harmony") == toolrail.Turn("Hm.", None, [TRAIN])


@pytest.mark.parametrize("family", [name for name, f in FORMATS.items() if f.reasoning])
def test_no_format_makes_a_call_that_was_only_rehearsed(family):
    format = FORMATS[family]
    opener, closer = format.reasoning
    text = f"{opener}Hm. {written(family, TRAIN)} No.{closer}{(format.content or [''])[0]}Where?"
    assert toolrail.parse(text, TOOLS, family).calls == []
