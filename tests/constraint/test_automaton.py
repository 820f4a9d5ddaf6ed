"""The token automaton against the matcher, `re` and `jsonschema`."""

import itertools
import json
import random
import re
from decimal import Decimal
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import toolrail
from tests.constraint.test_formats import turn_with
from toolrail import SchemaError, Vocabulary
from toolrail.constraint.automaton import token_automaton
from toolrail.formats import FORMATS

MERGES = ['{"', '":', '": ', '", "', '"}', "12", "0.", "true", "ab", "é", "},", '"]', "\\u00"]
TOKENS = [bytes([byte]) for byte in range(256)] + [merge.encode() for merge in MERGES]
TOKENS += [b"<tool_call>", b"</tool_call>", b""]
END = len(TOKENS) - 1
BYTES = Vocabulary(TOKENS, end_tokens=[END], control_tokens=[END - 2, END - 1])


def closed(required=(), **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def accepts(automaton, tokens):
    state = 0
    for token in tokens:
        state = automaton.successors(state)[automaton.class_of[token]]
        if state < 0:
            return False
    return state == automaton.states - 1


def spells(automaton, text):
    return accepts(automaton, [*text.encode(), END])


def walk(automaton, rng, budget):
    """Chooses among edges, not tokens, so that rare ways out of a state are taken often."""
    state, tokens = 0, []
    while automaton.distance[state]:
        targets = automaton.successors(state)[automaton.class_of]
        fitting = [t for t in np.unique(targets) if t >= 0 and automaton.distance[t] < budget]
        state, budget = rng.choice(fitting), budget - 1
        tokens.append(int(rng.choice(np.flatnonzero(targets == state))))
    return tokens


def valid_walks(constraint, count):
    automaton, rng = token_automaton(constraint), random.Random(0)
    for _ in range(count):
        tokens = walk(automaton, rng, automaton.min_tokens + rng.choice([0, 5, 60]))
        text, matcher = b"".join(TOKENS[token] for token in tokens), constraint.matcher()
        assert all(map(matcher.accept, tokens)) and matcher.finished, text
        yield text.decode()


@pytest.mark.parametrize("pattern", ["ab|ba", "(a|ab)(b|ba)*", "a{2,3}b?", "[^a]*a", "é+|b", ""])
def test_a_regex_is_exact_under_every_tokenisation(pattern):
    tokens = [b"a", b"b", b"ab", b"ab", b"bab", b"\xc3", b"\xa9", b""]
    automaton = token_automaton(toolrail.compile_regex(pattern, Vocabulary(tokens, [7])))
    assert not automaton.notes
    for length in range(5):
        for output in itertools.product(range(7), repeat=length):
            text = b"".join(tokens[token] for token in output).decode(errors="replace")
            expected = "\ufffd" not in text and bool(re.fullmatch(pattern, text))
            assert accepts(automaton, [*output, 7]) == expected, text


def test_a_regex_tells_characters_apart_by_their_last_byte():
    automaton = token_automaton(toolrail.compile_regex("[à-é一-丁😀]x|[^à-é一-丁😀]y", BYTES))
    for char in "aßàéê\u0800一丁丂\ud7ff\ue000😀😁\U0010ffff":
        inside = char in "àé一丁😀"
        assert spells(automaton, char + "x") == inside != spells(automaton, char + "y")


def test_a_schema_is_exact_over_a_small_vocabulary():
    tokens = [*(piece.encode() for piece in ['{"a":', '"b":', "{", "}", ",", " ", "1", "7"]), b""]
    schema = closed(["a"], a={"type": "integer", "minimum": 0, "maximum": 15}, b={"const": 7})
    constraint = toolrail.compile_schema(schema, Vocabulary(tokens, [8]))
    automaton = token_automaton(constraint)
    assert not automaton.notes
    for length in range(6):
        for output in itertools.product(range(8), repeat=length):
            expected = all(map(constraint.matcher().accept, [*output, 8]))
            assert accepts(automaton, [*output, 8]) == expected


def test_equal_tokens_share_a_class_and_distances_count_tokens():
    tokens = [b"a", b"b", b"c", b"cccc", b"z", b""]
    automaton = token_automaton(toolrail.compile_regex("[ab]c{5}", Vocabulary(tokens, [5])))
    assert automaton.class_of[0] == automaton.class_of[1]
    assert (automaton.classes, automaton.min_tokens) == (5, 4)
    assert accepts(automaton, [0, 2, 3, 5, 5, 5])


NUMBERS = [
    {"type": "number"},
    {"type": "integer", "minimum": -17, "maximum": 1203},
    {"type": "number", "exclusiveMinimum": 0.25, "maximum": 12.5},
    {"type": "integer", "multipleOf": 7},
    {"type": "number", "multipleOf": 0.25, "maximum": 110},
    {"type": "number", "multipleOf": 20},
    {"type": "number", "not": {"multipleOf": 3}},
    {"enum": [1.5, 120, -3]},
]


@pytest.mark.parametrize("schema", NUMBERS, ids=json.dumps)
def test_merging_digits_changes_no_verdict(schema):
    constraint = toolrail.compile_schema(schema, BYTES)
    automaton = token_automaton(constraint)
    wholes = [*range(-20, 30), *range(105, 125), 1199, 1203, 1204, 1210, 70007]
    for whole, fraction in itertools.product(wholes, ["", ".0", ".2", ".25", ".251", ".5", ".500"]):
        text = f"{whole}{fraction}"
        expected = all(map(constraint.matcher().accept, [*text.encode(), END]))
        assert spells(automaton, text) == expected, text


WIDE = closed(["k2", "k5"], **{f"k{index}": {"type": "boolean"} for index in range(9)})
TREE = {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}
UNIQUE = {"type": "array", "uniqueItems": True}
NARROWED = [
    (WIDE, "properties", '{"k2": true, "k3": false, "k5": true}', '{"k5": true, "k2": true}'),
    ({"type": "object"}, "additionalProperties", '{"é": [1, "x"]}', '{"a": 1, "": 2}'),
    (TREE, "$ref", "[[[null]], []]", "[[[[[[]]]]]]"),
    ({**UNIQUE, "items": {"type": "string"}}, "uniqueItems", '["a"]', '["a", "b"]'),
    ({"type": "array", "items": {"const": 1}, "maxItems": 999}, "maxItems", "[1,1]", str([1] * 99)),
    ({"type": "string", "maxLength": 9999}, "maxLength", '"é\\n"', json.dumps("a" * 999)),
    ({"type": "number"}, "type", "-6.02e23", "1" * 20),
    ({"type": "array"}, "", '["a\\""]', '["\\u0061"]'),
]


@pytest.mark.parametrize(("schema", "keyword", "kept", "lost"), NARROWED)
def test_what_is_narrowed_is_noted(schema, keyword, kept, lost):
    constraint = toolrail.compile_schema(schema, BYTES)
    automaton = token_automaton(constraint)
    assert spells(automaton, kept)
    assert all(map(constraint.matcher().accept, [*lost.encode(), END]))
    assert not spells(automaton, lost)
    assert keyword in {note.keyword for note in automaton.notes}


def test_small_objects_keep_any_order_and_listed_items_stay_unique():
    tags = {**UNIQUE, "items": {"enum": ["x", "y", "z\x01"]}}
    automaton = token_automaton(toolrail.compile_schema(closed("ab", a=tags, b={}), BYTES))
    assert spells(automaton, '{"a":["z\\u0001","x"],"b":null}')
    assert not spells(automaton, '{"a": ["x", "x"], "b": null}')
    automaton = token_automaton(toolrail.compile_schema(closed("ab", a=tags, b=NUMBERS[0]), BYTES))
    assert spells(automaton, '{"b": 1, "a": ["y", "x"]}')


@pytest.mark.parametrize(
    "schema",
    [
        *NUMBERS,
        *(schema for schema, *_ in NARROWED),
        {**WIDE, "dependentRequired": {"k7": ["k0"], "k1": ["k8"]}},
        {**WIDE, "properties": {**WIDE["properties"], "": {"type": "null"}}},
        {**WIDE, "minProperties": 4, "maxProperties": 6},
        {"properties": {"é": {"type": "null"}}, "type": "object", "minProperties": 2},
        {**UNIQUE, "items": {"type": "integer", "minimum": 1, "maximum": 4}, "minItems": 3},
        {**UNIQUE, "items": {"type": ["string", "boolean", "number"]}},
        {"type": "array", "items": {"type": "boolean"}, "contains": {"const": True}},
    ],
    ids=json.dumps,
)
def test_every_output_is_valid(schema):
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    for text in valid_walks(toolrail.compile_schema(schema, BYTES), 60):
        jsonschema.Draft202012Validator(exact).validate(json.loads(text, parse_float=Decimal))


TOOLS = [
    {"name": "find", "parameters": closed(["q"], q={"type": "string"}, n={"type": "integer"})},
    {"name": "stop", "parameters": closed()},
]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_keeps_its_templates_calls(format):
    constraint = toolrail.compile_tools(TOOLS, BYTES, format, "required")
    for text in valid_walks(constraint, 10):
        assert toolrail.parse(text, TOOLS, format).calls
    text = turn_with(format, "find", {"n": 3, "q": "a b"})
    assert all(map(constraint.matcher().accept, [*text.encode(), END]))
    assert spells(token_automaton(constraint), text)


def test_awkward_schemas_give_only_outputs_that_the_matcher_takes():
    lines = (Path(__file__).parents[1] / "cases/schemas.jsonl").read_text().splitlines()[::3]
    built = 0
    for case in map(json.loads, lines):
        try:
            constraint = toolrail.compile_schema(case["schema"], BYTES)
            token_automaton(constraint)
        except SchemaError:
            continue
        built += bool(list(valid_walks(constraint, 8)))
    assert built > len(lines) * 0.6


def test_refusals_name_their_cause():
    with pytest.raises(SchemaError, match="more than 50 states"):
        token_automaton(toolrail.compile_regex("a{60}", BYTES), max_states=50)
    with pytest.raises(SchemaError, match="unique arrays"):
        pairs = {**UNIQUE, "items": {"type": "string"}, "minItems": 2}
        token_automaton(toolrail.compile_schema(pairs, BYTES))
    with pytest.raises(SchemaError, match="no output"):
        token_automaton(toolrail.compile_regex("ab", Vocabulary([b"a", b""], [1])))
