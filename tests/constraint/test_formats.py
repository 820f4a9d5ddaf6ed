"""Every format: real templates' turns, random walks, and the streaming parse."""

import functools
import json
import os
import random
from pathlib import Path

import pytest

import toolrail
from tests.constraint.walking import (
    BYTES,
    accepts,
    allowed,
    awkward_tokens,
    cases,
    errors,
    split,
    streamed,
    text_of,
    turn_with,
    walk,
    with_markers,
)
from toolrail.constraint import ChoiceAnswer, JsonAnswer, TurnReader, compile_turn
from toolrail.constraint.events import Arguments, CallEnd, Content
from toolrail.formats import FORMATS
from toolrail.schema import read_tools

each_format = pytest.mark.parametrize("name", FORMATS)
TAGGED = [name for name, format in FORMATS.items() if hasattr(format.args, "arg")]

SCHEMAS = {
    "edit": {
        "type": "object",
        "properties": {
            "path": {"type": "string", "pattern": "^[a-z/]+$", "maxLength": 6},
            "text": {"type": "string"},
            "line": {"anyOf": [{"type": "integer", "minimum": 10}, {"type": ["string", "null"]}]},
            "mode": {"enum": ["null", "a b", 1.5, False]},
            "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
            "more": {"type": "object", "minProperties": 1},
        },
        "required": ["path", "line"],
        "additionalProperties": False,
    },
    "edit.all": {"type": "object", "additionalProperties": True, "minProperties": 1},
    "ping": {"type": "object", "properties": {}, "additionalProperties": False},
}
TOOLS = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]


@functools.cache
def vocabulary_for(name):
    return with_markers(awkward_tokens(), FORMATS[name])


@pytest.mark.parametrize("row", cases("turns.jsonl"), ids=lambda row: row["family"])
def test_a_real_templates_turn_parses_and_streams(row):
    name, expect = row["family"], row["expect"]
    calls = [toolrail.Call(**call) for call in expect["calls"]]
    expected = toolrail.Turn(expect["reasoning"], expect["content"], calls)
    assert toolrail.parse(row["text"], row["tools"], name, row["prompt_tail"]) == expected

    vocabulary, rng = vocabulary_for(name), random.Random(0)
    constraint = toolrail.compile_tools(row["tools"], vocabulary, name, prompt=row["prompt_tail"])
    text = row["text"].removesuffix(row["end"]) + FORMATS[name].endings[0][0]
    for _ in range(3):
        tokens = [*split(vocabulary, text, rng), constraint.end_tokens[0]]
        matcher = constraint.matcher()
        assert all(
            token in allowed(constraint, matcher) and matcher.accept(token) for token in tokens
        )
        assert streamed(constraint, tokens) == expected


def check_walks(name, vocabulary, slacks):
    rng, format = random.Random(name), FORMATS[name]
    for choice in ("required", "auto"):
        for prompt in ("", *(format.reasoning or ())):
            constraint = toolrail.compile_tools(TOOLS, vocabulary, name, choice, prompt=prompt)
            for slack in slacks:
                tokens = walk(constraint, rng, constraint.min_tokens + slack)
                turn = streamed(constraint, tokens)
                assert (
                    toolrail.parse(text_of(constraint, tokens).decode(), TOOLS, name, prompt)
                    == turn
                )
                assert choice == "auto" or (turn.calls and not turn.content)
                for call in turn.calls:
                    assert not errors(SCHEMAS[call.name], call.arguments_json)


@each_format
def test_walks_give_only_valid_calls(name):
    check_walks(name, vocabulary_for(name), (0, 5, 40, 80, 120))


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        *((name, "deepseek") for name in ("deepseek_v3", "deepseek_v3_1", "deepseek_v4")),
        ("llama3_json", "llama3"),
        ("llama4_pythonic", "llama4"),
        ("harmony", "harmony"),
        ("mistral_array", "mistral-tekken"),
        ("mistral_array", "mistral-v3"),
    ],
)
def test_walks_on_a_vendors_vocabulary(name, folder):
    if "TOOLRAIL_TOKENIZERS" not in os.environ:
        pytest.skip("vendors' tokenizers are absent; point TOOLRAIL_TOKENIZERS at them")
    path = Path(os.environ["TOOLRAIL_TOKENIZERS"]) / folder
    check_walks(name, toolrail.Vocabulary.from_tokenizer(path), (0, 25, 50))


def test_walks_on_kimis_vocabulary(shared_data):
    check_walks(
        "kimi_k2", toolrail.Vocabulary.from_tokenizer(shared_data / "kimi-tokenizer"), (0, 30)
    )


@each_format
def test_masks_equal_stepping_every_token(name):
    vocabulary = vocabulary_for(name)
    constraint = toolrail.compile_tools(TOOLS, vocabulary, name)
    arguments = {"path": "a/b", "line": "7 <", "tags": ["a", "é"], "more": {"k": [None]}}
    for budget in (None, 400):
        matcher = constraint.matcher(budget)
        for token in split(vocabulary, turn_with(name, "edit", arguments), random.Random(0)):
            stepped = [other for other in range(len(vocabulary)) if matcher.fork().accept(other)]
            assert list(allowed(constraint, matcher)) == stepped
            assert matcher.accept(token)


@each_format
def test_arguments_keep_their_schema_and_their_value(name):
    for row in cases("schemas.jsonl"):
        check_instances(name, row)


def check_instances(name, row):
    tools = [{"name": "f", "parameters": row["schema"]}]
    constraint = toolrail.compile_tools(tools, BYTES, name, "required")
    # Where only the schema gives types, 7 and "7" are the same text.
    types_by_schema = getattr(FORMATS[name].args, "types", None) == "schema"
    for arguments in row["valid"]:
        text = turn_with(name, "f", arguments)
        if name == "glm_4_7" and "</arg_value>" in json.dumps(arguments):
            assert not accepts(constraint, text)
            continue
        assert accepts(constraint, text), text
        (call,) = toolrail.parse(text, tools, name).calls
        if call.arguments != arguments:
            assert types_by_schema and not errors(row["schema"], call.arguments_json)
            assert all(call.arguments[key] in (v, _as_number(v)) for key, v in arguments.items())
    for arguments in filter(lambda value: isinstance(value, dict), row["invalid"]):
        text = turn_with(name, "f", arguments)
        if accepts(constraint, text):
            assert types_by_schema
            assert toolrail.parse(text, tools, name).calls[0].arguments != arguments


def _as_number(value):
    return float(value) if isinstance(value, str) and value.replace(".", "").isdigit() else value


@pytest.mark.parametrize("name", [*TAGGED, "gemma4"])
@pytest.mark.parametrize(
    "text", ["", " ", "\n", "\n\n a\t\n", "<", "</", '"x"', "null", "&amp;\\n"]
)
def test_raw_strings_keep_every_character(name, text):
    arguments = {"path": "a", "line": None, "text": text}
    turn = turn_with(name, "edit", arguments)
    constraint = toolrail.compile_tools(TOOLS, BYTES, name)
    assert streamed(constraint, [*turn.encode(), 256]).calls[0].arguments == arguments
    assert toolrail.parse(turn, [], name).calls[0].arguments["text"] in (text, None)


@pytest.mark.parametrize(
    ("text", "value"), [("12", 12), ("7", "7"), ("null", None), ("1.50", "1.50")]
)
def test_a_raw_value_takes_its_type_from_the_whole_schema(text, value):
    turn = turn_with("minimax_m2", "edit", {"path": "a", "line": text})
    assert toolrail.parse(turn, TOOLS, "minimax_m2").calls[0].arguments["line"] == value


def test_a_value_that_a_format_cannot_write_is_noted():
    schema = {"properties": {"a": {"enum": ["x", "x</arg_value>"]}}}
    constraint = toolrail.compile_tools([{"name": "f", "parameters": schema}], BYTES, "glm_4_7")
    assert [(note.pointer, note.kind) for note in constraint.notes] == [
        ("/properties/a", "narrowed")
    ]


@each_format
@pytest.mark.parametrize(
    ("answer", "text"), [(JsonAnswer({"type": "array"}), "[1]"), (ChoiceAnswer((" a", "b")), " a")]
)
def test_a_turn_with_an_answer_is_a_call_or_that_answer(name, answer, text):
    format = FORMATS[name]
    constraint = compile_turn(read_tools(TOOLS), BYTES, format, choice="auto", answer=answer)
    opener, closer = format.content or ("", "")
    said = opener + text + closer + format.endings[0][0]
    assert streamed(constraint, [*said.encode(), 256]) == toolrail.Turn(None, text, [])
    assert accepts(constraint, turn_with(name, "ping", {}))
    assert not accepts(constraint, said.replace(text, "Hello"))


def test_control_tokens_are_only_markup():
    vocabulary = vocabulary_for("hermes")
    constraint = toolrail.compile_tools(TOOLS, vocabulary)
    matcher = constraint.matcher()
    start = '<tool_call>\n{"name": "edit", "arguments": {"text": "'
    assert all(map(matcher.accept, split(vocabulary, start, random.Random(0))))
    assert not vocabulary.control_tokens & set(allowed(constraint, matcher))
    assert all(
        matcher.accept(vocabulary.token_bytes.index(bytes([byte]))) for byte in b"</tool_call>"
    )


@each_format
def test_arguments_stream_promptly_and_a_cut_call_never_ends(name):
    turn = turn_with(name, "edit", {"path": "a", "line": None, "text": "some words here"})
    reader = TurnReader(toolrail.compile_tools(TOOLS, BYTES, name))
    events = [event for byte in turn[: turn.index(" here")].encode() for event in reader.feed(byte)]
    assert "".join(e.text for e in events if isinstance(e, Arguments)).endswith('"some words')
    assert reader.in_call and not any(isinstance(e, CallEnd | Content) for e in events)


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.reasoning])
def test_reasoning_can_be_closed_on_demand(name):
    vocabulary, (opener, _) = vocabulary_for(name), FORMATS[name].reasoning
    reader = TurnReader(toolrail.compile_tools(TOOLS, vocabulary, name, prompt=opener))
    reader.feed(vocabulary.token_bytes.index(b"a"))
    assert reader.in_reasoning
    for token in reader.reasoning_closer():
        reader.feed(token)
    assert not reader.in_reasoning


def test_a_call_may_open_inside_reasoning():
    constraint = toolrail.compile_tools(TOOLS, BYTES, "kimi_k2", prompt="<think>")
    text = "Ping it." + turn_with("kimi_k2", "ping", {})
    expected = toolrail.Turn("Ping it.", None, [toolrail.Call("ping", {})])
    assert streamed(constraint, [*text.encode(), 256]) == expected


def test_forced_text_uses_the_templates_spacing():
    matcher = toolrail.compile_tools(TOOLS, BYTES).matcher()
    assert matcher._forced() == b""
    assert all(map(matcher.accept, b'<tool_call>\n{"name": "p'))
    assert matcher._forced() == b'ing", "arguments": {}}\n</tool_call>'


def test_a_format_of_ones_own():
    format = toolrail.Format(
        "acme",
        section=("<calls>", "; ", "</calls>"),
        call="<run $name>$args</run>",
        args={"arg": "<set $key>$value</set>"},
    )
    text = "On it. <calls><run edit><set line>12</set><set path>a</set></run></calls>"
    assert accepts(toolrail.compile_tools(TOOLS, BYTES, format), text)
    assert toolrail.parse(text, TOOLS, format).calls[0].arguments == {"line": 12, "path": "a"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"call": "<a>$name</a>"}, r"\$args"),
        ({"call": "$name $args"}, "begin with markup"),
        ({"call": "<a>$name$args", "args": "yaml"}, "args must be"),
        ({"call": "<a>$name$args", "args": {"arg": "$key=$value"}}, "markup around"),
        ({"call": "<a>$name$args", "reasoning": ["<think>"]}, "reasoning"),
    ],
)
def test_a_bad_format_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        toolrail.Format("bad", **fields)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("llama4_pythonic", text) for text in ("[Link](x)", "So [ping(z=1)]", "So [ping()] ok")),
        ("llama3_json", '{"parameters": {"z": 1}, "name": "ping"}'),
        ("llama3_json", 'So {"name":"edit","parameters":{}}'),
    ],
)
def test_what_an_unmarked_format_allows_as_text_also_parses_as_text(name, text):
    expected = toolrail.Turn(None, text, [])
    assert streamed(toolrail.compile_tools(TOOLS, BYTES, name), [*text.encode(), 256]) == expected
    assert toolrail.parse(text, TOOLS, name, recover=False) == expected


@pytest.mark.parametrize("text", ["[ping(z=1)]", "[ ping(z=1)]", "[9(a=1)]", " [é()]"])
def test_an_unmarked_call_at_the_start_must_be_valid(text):
    assert not accepts(toolrail.compile_tools(TOOLS, BYTES, "llama4_pythonic"), text)


def test_a_cdata_section_is_not_part_of_its_string():
    text = turn_with("minicpm5", "edit", {"path": "a", "line": "x"}).replace(
        ">x<", "><![CDATA[12]]><"
    )
    constraint = toolrail.compile_tools(TOOLS, BYTES, "minicpm5")
    for turn in streamed(constraint, [*text.encode(), 256]), toolrail.parse(text, [], "minicpm5"):
        assert turn.calls[0].arguments["line"] == "12"


def test_qwen_may_write_containers_as_python():
    arguments = {"path": "a", "line": None, "tags": ["it's", "b"], "more": {"on": False}}
    members = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    text = f"<tool_call>\n<function=edit>\n{members}</function>\n</tool_call>"
    assert accepts(toolrail.compile_tools(TOOLS, BYTES, "qwen_xml"), text)
    for tools in (TOOLS, []):
        assert toolrail.parse(text, tools, "qwen_xml").calls[0].arguments == arguments
