"""XML-style formats, with values that spell their own tags."""

import random
import re

import pytest

import toolrail
from tests.constraint.walking import BYTES, accepts, streamed, turn_with
from toolrail.formats import FORMATS, Tagged

each_format = pytest.mark.parametrize(
    "name", [name for name, format in FORMATS.items() if isinstance(format.args, Tagged)]
)
STRING = {"type": "string"}
TOOLS = [
    {"name": "f", "parameters": {"properties": {"a": STRING, "b": STRING}, "required": ["a"]}},
    {"name": "ping", "parameters": {"properties": {}}},
]


def tags_of(name, key="b"):
    """What a template writes before and after a string argument."""
    encoding = FORMATS[name].args
    label = "string" if encoding.types == "type_name" else "true"
    return encoding.arg.replace("$key", key).replace("$type", label).split("$value")


def calls_of(name, text):
    return [(call.name, call.arguments) for call in toolrail.parse(text, TOOLS, name).calls]


@each_format
def test_the_parse_is_what_the_masks_accepted(name):
    rng, constraint = random.Random(name), toolrail.compile_tools(TOOLS, BYTES, name)
    opener, closer = tags_of(name)
    pieces = [opener, closer, closer.strip(), opener.strip(), tags_of(name, "z")[0]]
    pieces += [*re.findall("<[^>]*>", FORMATS[name].call[0]), *"\n\n\n x", "\r\n", "<"]
    accepted = 0
    for _ in range(400):
        value = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        arguments = {"a": value, "b": "y"} if rng.random() < 0.3 else {"a": value}
        text = turn_with(name, "f", arguments)
        if not accepts(constraint, text):
            assert opener.strip()[:8] in value or closer.strip() in value
            continue
        accepted += 1
        turn = streamed(constraint, [*text.encode(), 256])
        assert toolrail.parse(text, TOOLS, name) == turn
        if closer.strip() not in value:
            assert turn.calls == [toolrail.Call("f", arguments)]
        for read in turn.calls[0].arguments.values():
            assert f"\n{opener}" not in read and f"\n{closer.strip()}\n" not in read
    assert accepted > 100


@each_format
@pytest.mark.parametrize("value", ["x", "", "two\nlines"])
def test_a_sloppy_or_missing_closer_does_not_swallow_the_next_argument(name, value):
    constraint, (_, closer) = toolrail.compile_tools(TOOLS, BYTES, name), tags_of(name)
    arguments, tag = {"a": value, "b": "y"}, closer.strip()
    new_line = "\n" * closer.endswith("\n")
    for sloppy in (closer.lstrip(), closer.replace(tag, f"{tag} "), f"{tag}\r\n", new_line):
        text = turn_with(name, "f", arguments).replace(closer, sloppy, 1)
        is_lost = not value and sloppy == new_line  # With neither, the value may have been dropped.
        assert calls_of(name, text) == [("f", arguments)] * (not is_lost), text
        if accepts(constraint, text):
            assert streamed(constraint, [*text.encode(), 256]).calls[0].arguments == arguments


@each_format
def test_the_tag_of_an_undeclared_key_is_text(name):
    arguments = {"a": f"Write\n{tags_of(name, 'z')[0]}to set z.", "b": "y"}
    assert calls_of(name, turn_with(name, "f", arguments)) == [("f", arguments)]


def test_an_unclosed_quote_does_not_swallow_the_next_argument():
    tools = [{"name": "f", "parameters": {"properties": {"a": {"type": "array"}, "b": STRING}}}]
    text = turn_with("qwen_xml", "f", {"a": "['x", "b": "y']"})
    assert not accepts(toolrail.compile_tools(tools, BYTES, "qwen_xml"), text)


@each_format
@pytest.mark.parametrize("spells_a_call", [False, True])
def test_a_call_that_is_cut_short_is_not_a_call(name, spells_a_call):
    value = FORMATS[name].render_calls([("ping", {}, 1)]) if spells_a_call else "x"
    arguments = {"a": value, "b": "y"}
    text, (_, closer) = turn_with(name, "f", arguments), tags_of(name)
    arguments_end = text.rindex(closer) + len(closer)
    for cut in range(arguments_end + 3):
        assert calls_of(name, text[:cut]) == [], text[:cut]
    assert calls_of(name, text) == [("f", arguments)]
