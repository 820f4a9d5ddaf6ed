"""Tool parameters as generators write them."""

import json
from pathlib import Path

import pytest
import regex

from tests.schema.oracle import assert_invariants, member
from toolrail.errors import SchemaError
from toolrail.schema import build_shape
from toolrail.schema.quirks import with_plain_root
from toolrail.schema.validation import Validator

LINES = (Path(__file__).parents[1] / "cases" / "tool-schemas.jsonl").read_text().splitlines()
STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
DAY = r"^\d{4}-\d\d-\d\d"
MISSING = {"$ref": "#/$defs/Missing"}


def assert_means(parameters, valid, invalid):
    """Masks and the validator agree. Returns the notes."""
    shape, notes, _ = build_shape(parameters, tool="t")
    assert_invariants(shape)
    validator = Validator(parameters, tool="t")
    for values, expected in ((valid, True), (invalid, False)):
        for value in values:
            assert member(shape, value) == expected, value
            assert (not validator.violations(json.dumps(value))) == expected, value
    return notes


def assert_argument_means(schema, valid, invalid):
    parameters = {"properties": {"v": schema}, "required": ["v"], "$defs": {"Count": INTEGER}}
    return assert_means(parameters, [{"v": v} for v in valid], [{"v": v} for v in invalid])


def text(pattern, format=None):
    return {"type": "string", "pattern": pattern} | ({"format": format} if format else {})


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["id"])
def test_case(case):
    assert_means(case["parameters"], case["valid"], case["invalid"])


@pytest.mark.parametrize("layout", ["[[:%s:]]", "[^[:%s:]]", "[[:^%s:]]", "[.[:%s:]-]"])
def test_posix_classes_are_those_of_the_regex_package(layout):
    names = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
    for name in names.split():
        pattern = f"^{layout % name}$"
        shape = build_shape({"properties": {"v": text(pattern)}}, tool="t").shape
        for char in map(chr, [*range(128), 0xE9]):
            assert member(shape, {"v": char}) == bool(regex.match(pattern, char, regex.ASCII))


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (text(r"^[[:upper:]]{2}\[[[:digit:]_]+\]$"), ["AB[1_]"], ["ab[1]"]),
        (text("/^ab$/gi"), ["aB"], ["/ab/gi"]),
        (text(r"/\.csv$/"), ["a.csv"], ["a.csv/"]),
        (text(r"/^[[:digit:]]\/a/"), ["1/ab"], ["x/a"]),
        ({"patternProperties": {"/^a/": INTEGER}}, [{"ab": 1}], [{"ab": "x"}]),
        (text(DAY + r" \d\d:\d\d$", "date-time"), ["2031-02-28 08:30"], ["2031-02-30 08:30"]),
        (text(DAY + "$", "date-time"), ["2031-02-28"], ["2031-02-28T08:30:00Z"]),
        (text(r"^\d\d:\d\d(:\d\d)?$", "time"), ["08:30", "08:30:00"], ["25:00", "08:30:00Z"]),
        (text(r"^PT(\d+H)?(\d+S)?$", "duration"), ["PT1H30S"], ["PT"]),
        (text(r"^\d\d/\d\d$", "date"), ["01/02"], ["2031-01-02"]),
        (text("^[0-9a-f]{32}$", "uuid"), ["a" * 32], ["a"]),
        ({"type": "NUMBER", "format": "enum", "enum": ["0.5", "-2"]}, [0.5, -2], ["0.5", 1]),
        ({"type": ["integer", "null"], "enum": ["1", None]}, [1, None], ["1"]),
        ({"type": "boolean", "enum": ["True"]}, [True], [False]),
        ({"type": "string", "enum": [1, 2.5]}, ["1", "2.5"], [1]),
        ({"type": "integer", "const": "7"}, [7], [8]),
        ({"type": "array", "enum": ["a"]}, [[], ["a"]], [["b"], "a"]),
        ({"type": ["array", "null"], "items": INTEGER, "enum": ["1"]}, [[1], None], [[2]]),
        ({"type": "array", "items": {"enum": [1, 2]}, "enum": [2, 3]}, [[2]], [[1], [3]]),
        ({"type": "List[str]", "enum": ["a"]}, [["a"]], [["b"]]),
        ({"type": "typing.Dict[str, List[int]]"}, [{"a": [1]}], [{"a": ["x"]}]),
        ({"type": "Optional[int]", "minimum": 1}, [1, None], [0, "1"]),
        ({"type": "int | list[Item]"}, [1, [{}]], ["a"]),
        ({"type": "Tuple[int, str]"}, [[1, "a"]], [[1], ["a", 1]]),
        ({"type": "tuple[int, ...]"}, [[1, 2, 3]], [["a"]]),
        ({"type": "Literal['a', 1]"}, ["a", 1], ["b"]),
        ({"type": ["string[]", None]}, [["a"], None], [[1]]),
        ({"type": "Array<number>"}, [[1]], [["a"]]),
        ({"type": "str, optional"}, ["a"], [1]),
        ({"type": "<class 'int'>"}, [1], ["a"]),
        ({"type": "Type.STRING"}, ["a"], [1]),
        ({"type": "Address", "properties": {"a": INTEGER}}, [{"a": 1}], [1]),
        ({"type": "OBJECT", "any_of": [STRING, {"type": "OBJECT"}]}, ["a", {}], [1]),
        ({"type": "object", "anyOf": [STRING, NULL]}, ["a", None], [{}]),
        ({"type_": "ARRAY", "max_items": "1", "any_of": None, "one_of": []}, [[1]], [[1, 2], 1]),
        ({"type": "integer", "gt": 0, "multiple_of": 2, "x-nullable": True}, [2, None], [0, 1]),
        ({"type": "string", "_format": "date"}, ["a"], [1]),
        ({"ref": "#/defs/Count"}, [1], ["a"]),
        ({"$ref": "#/components/schemas/Count"}, [1], ["a"]),
        ({"anyOf": [MISSING, NULL]}, [None], [1]),
        ({"properties": {"a": {"$ref": "filter.json"}}}, [{}], [{"a": 1}]),
        ({"properties": {"a": {"not": MISSING}}}, [{}], []),
    ],
)
def test_quirks_are_read_as_meant_with_a_note(schema, valid, invalid):
    assert assert_argument_means(schema, valid, invalid)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (text("/api/"), ["/api/a"], ["api"]),
        (text("/v1$|/v1/"), ["/v1"], ["v1"]),
        (text("^[[:a]+$"), ["[:a"], ["b"]),
        (text(r"^\[[:alpha:]\]$"), ["[p]"], ["[b]"]),
        (text("^2031.*Z$", "date-time"), ["2031-01-02T08:30:00Z"], ["2031-01-02T08:30Z"]),
        (text("^2031", "date-time"), ["2031-01-02T08:30:00Z"], ["2031-01-02T08:30:00"]),
        (text(DAY + "$", "date"), ["2031-02-28"], ["2031-02-30"]),
        ({"type": "integer", "enum": ["1", 2]}, [2], [1]),
        ({"type": "array", "enum": [["a"], "b"]}, [["a"]], [["b"]]),
        ({"type": "object", "anyOf": [{"required": ["a"]}, STRING]}, [{"a": 1}], ["a"]),
    ],
)
def test_what_has_a_sensible_standard_meaning_keeps_it(schema, valid, invalid):
    assert assert_argument_means(schema, valid, invalid) == ()


@pytest.mark.parametrize("name", ["a", "type", "description", "items", "properties", "max_length"])
def test_a_bare_map_may_name_a_keyword(name):
    assert assert_means({name: INTEGER, "b": "str"}, [{name: 1, "b": ""}], [{name: ""}, {"b": 1}])


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object", "a": INTEGER, "required": ["a"]},
        {"a": {"type": "integer", "required": True}},
        {"type": "string", "properties": {"a": INTEGER}, "required": ["a"]},
        {"type": "function", "allOf": [{"properties": {"a": INTEGER}, "required": ["a"]}]},
        {"Type": "Object", "Properties": {"a": {"Type": "Integer"}}, "Required": ["a"]},
    ],
)
def test_sloppy_roots(parameters):
    assert assert_means(parameters, [{"a": 1}], [{}, {"a": ""}])


@pytest.mark.parametrize(
    "parameters", [{"a": INTEGER}, {"type": "x", "properties": {"a": INTEGER}}]
)
def test_a_model_is_shown_the_root_as_meant(parameters):
    assert with_plain_root(parameters) == {"type": "object", "properties": {"a": INTEGER}}


def test_a_missing_definition_is_never_negated_into_a_value():
    with pytest.raises(SchemaError, match="names nothing"):
        build_shape({"properties": {"a": {"not": MISSING}}, "required": ["a"]}, tool="t")


def test_an_array_is_no_bare_map():
    with pytest.raises(SchemaError, match="must be an object"):
        build_shape({"type": "array", "items": INTEGER}, tool="t")
