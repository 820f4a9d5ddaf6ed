"""Policies, notes, errors and limits."""

import json
from decimal import Decimal

import pytest

from tests.schema.oracle import assert_invariants, member, reachable
from toolrail.errors import SchemaError
from toolrail.schema import Spelling, build_shape
from toolrail.schema.patterns import without

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
UNIQUE_ROWS = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}


def assert_means(schema, valid, invalid, **options):
    shape, notes, _ = build_shape(schema, **options)
    assert_invariants(shape)
    assert [value for value in valid if not member(shape, value)] == []
    assert [value for value in invalid if member(shape, value)] == []
    return [(note.kind, note.pointer, note.keyword) for note in notes]


def having(**properties):
    return {"type": "object", "properties": properties}


class TestToolParameters:
    def test_an_object_that_names_keys_is_closed(self):
        schema = having(a=having(b=INTEGER), free={"type": "object"})
        extras = [{"z": 1}, {"a": {"z": 1}}]
        assert assert_means(schema, [{"free": {"z": 1}}], extras, tool="t") == []
        assert_means(schema, extras, [])

    @pytest.mark.parametrize("others", [True, {}, INTEGER])
    def test_unless_it_says_otherwise(self, others):
        assert_means({**having(a=STRING), "additionalProperties": others}, [{"z": 1}], [], tool="t")

    def test_keys_named_by_any_branch_stay(self):
        schema = {"anyOf": [{**having(a=INTEGER), "required": ["a"]}, {"required": ["b"]}]}
        assert_means(schema, [{"a": 1, "b": 2}, {"b": 2}], [{"a": 1, "z": 2}, {}], tool="t")

    def test_conditions_keep_their_standard_meaning(self):
        condition = {"if": having(a={"const": 1}), "then": {"required": ["c"]}}
        schema = {**having(a=INTEGER, b=INTEGER), **condition}
        assert_means(schema, [{"a": 1, "b": 1, "c": 1}], [{"a": 1, "b": 1}], tool="t")

    def test_a_forbidden_key_does_not_close_a_free_object(self):
        schema = having(m={"type": "object", "not": {"required": ["x"]}})
        assert_means(schema, [{"m": {"y": 1}}], [{"m": {"x": 1}}], tool="t")

    def test_no_parameters_means_no_arguments(self):
        assert_means({}, [{}], [{"a": 1}, 1], tool="t")

    @pytest.mark.parametrize("inner", [STRING, {"enum": ["a"]}, {"allOf": [STRING]}])
    def test_nullable(self, inner):
        schema = having(a={**inner, "nullable": True})
        assert_means(schema, [{"a": None}, {"a": "a"}], [{"a": 1}], tool="t")
        assert_means(schema, [{"a": "a"}], [{"a": None}])


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "dict"}, {}, []),
        ({"type": "STRING"}, "a", 1),
        ({"type": ["float", None]}, None, "a"),
        ({"type": "integer", "maximum": "5"}, 5, 6),
        ({"required": "a"}, {"a": 1}, {}),
        ({"properties": {"a": "string"}}, {"a": ""}, {"a": 1}),
        ({"properties": {"a": None}, "type": "object"}, {"a": 1}, 1),
        ({"additionalProperties": "false"}, {}, {"a": 1}),
        ({"items": [INTEGER], "additionalItems": False}, [1], [1, 1]),
        ({"anyOf": INTEGER}, 1, "a"),
        ({"maximum": 1, "exclusiveMaximum": True}, 0.5, 1),
        ({"type": "string", "max_length": 1}, "abc", 1),
        ({"type": "string", "format": "colour"}, "abc", 1),
        ({"divisibleBy": 2}, 4, 3),
        ({"type": "object", "properties": {"a": {"b": STRING}}}, {"a": {"b": 1}}, 1),
        ({"$ref": "#/definitions/a", "$defs": {"a": INTEGER}}, 1, "a"),
        ({"$schema": DRAFT_4, "const": 1}, 1, 2),
        (having(a={"type": "integer", "enum": ["1"]}), {}, {"a": 1}),
    ],
)
def test_sloppy_forms_are_read_with_a_note(schema, valid, invalid):
    assert {kind for kind, _, _ in assert_means(schema, [valid], [invalid])} == {"interpreted"}


def test_keywords_beside_a_reference():
    schema = having(a={"$ref": "#/definitions/n", "maximum": 1}) | {"definitions": {"n": INTEGER}}
    assert_means(schema, [{"a": 1}], [{"a": 2}])
    assert_means({"$schema": DRAFT_7, **schema}, [{"a": 2}], [{"a": "x"}])
    assert_means({"$schema": DRAFT_7, **schema}, [{"a": 1}], [{"a": 2}], tool="t")


def test_a_reference_by_the_name_of_the_root():
    name = "https://example.com/a.json"
    schema = {
        "id": name,
        "items": {"$ref": f"{name}#/definitions/n"},
        "definitions": {"n": INTEGER},
    }
    assert assert_means(schema, [[1]], [["a"]]) == []


@pytest.mark.parametrize("relax", [False, True])
@pytest.mark.parametrize("size", [2, 5, 12])
def test_overlapping_branches_keep_their_ordinary_values(size, relax):
    """Pydantic doesn't require a tag that has a default, so its branches aren't disjoint."""
    branches, valid = [], []
    for n in range(size):
        own = dict.fromkeys([f"a{n}", f"b{n}", f"c{n}"], INTEGER)
        branches.append({**having(tag={"const": n}, **own), "required": [f"a{n}", f"b{n}"]})
        valid += [{"tag": n, f"a{n}": 1, f"b{n}": 1}, dict.fromkeys(own, 1)]
    invalid = [] if relax else [valid[1] | valid[3]]
    assert_means({"oneOf": branches}, valid, invalid, tool="t", relax=relax)


def test_recursive_references_of_2019():
    tree = {"$id": "tree", "$recursiveAnchor": True, **having(child={"$recursiveRef": "#"})}
    schema = {
        "$schema": "https://json-schema.org/draft/2019-09/schema",
        "$id": "https://example.com/named",
        "$recursiveAnchor": True,
        "$ref": "tree",
        "required": ["name"],
        "$defs": {"tree": tree},
    }
    assert_means(schema, [{"name": 1, "child": {"name": 2}}], [{"name": 1, "child": {}}])


class TestNumbers:
    def test_an_exclusive_bound_is_one_that_doubles_can_tell(self):
        (numbers,) = build_shape({"exclusiveMinimum": 0.1, "exclusiveMaximum": 1}).shape.numbers
        assert (float(numbers.low), float(numbers.high)) == (0.10000000000000002, 1 - 2**-53)

    def test_steps_are_decimal(self):
        assert_means({"multipleOf": 0.01}, [19.99], [19.991])
        assert_means({"type": "integer", "multipleOf": 1.5}, [3, -6], [1.5, 4])

    def test_wide_bounds(self):
        schema = {"type": "integer", "minimum": -(2**63), "exclusiveMaximum": 2**64}
        assert_means(schema, [-(2**63), 2**64 - 1], [-(2**63) - 1, 2**64])
        assert_means({"type": "integer", "maximum": 1.7976931348623157e308}, [10**20], [])

    def test_long_bounds_round_inwards(self):
        bound = Decimal("0." + "3" * 60)
        (numbers,) = build_shape({"minimum": bound.copy_negate(), "maximum": bound}).shape.numbers
        assert bound.copy_negate() < numbers.low < numbers.high < bound

    def test_booleans_are_not_numbers(self):
        assert_means({"enum": [1, [0]]}, [1, 1.0, [0]], [True, [False]])
        assert_means({"not": {"const": True}}, [1], [True])


class TestUniqueItems:
    def test_items_of_any_type_are_narrowed(self):
        notes = assert_means({"uniqueItems": True}, [[1, True, "1"], [{}]], [[1, 1.0], [{}, {}]])
        assert notes == [("narrowed", "", "uniqueItems")]

    def test_validating_is_preferred_to_narrowing(self):
        notes = assert_means({"uniqueItems": True}, [[{}, []]], [], relax=True)
        assert notes == [("unenforced", "", "uniqueItems")]

    def test_a_few_listed_containers_are_exact(self):
        schema = {"items": {"enum": [[1], {"a": 1}]}, "uniqueItems": True}
        assert assert_means(schema, [[{"a": 1}, [1]]], [[[1], [1]]]) == []

    def test_one_item_needs_nothing(self):
        assert assert_means({**UNIQUE_ROWS, "maxItems": 1}, [[{}]], [[{}, {"a": 1}]]) == []


def test_a_format_that_cannot_write_some_text():
    spelling = Spelling(top_key=without(">"), top_string=without("</"))
    schema = having(**{"a>": STRING, "s": STRING, "e": {"enum": ["</", "x"]}, "any": {}})
    valid, invalid = [{"any": ["</"]}, {"e": "x"}], [{"a>": ""}, {"s": "</"}, {"any": "</"}]
    notes = assert_means(schema, valid, invalid, tool="t", spelling=spelling)
    assert notes == [("narrowed", "", "properties"), ("narrowed", "/properties/e", "enum")]


def test_lone_surrogates_are_left_out():
    notes = assert_means({"enum": ["\ud800", "a"]}, ["a"], ["\ud800"])
    assert notes == [("narrowed", "", "enum")]


def test_readings_that_multiply_with_depth_are_noted():
    schema = {"anyOf": [having(next={"$ref": "#"}, tag={"const": n}) for n in range(2)]}
    assert assert_means(schema, [{"next": {"tag": 1}}], []) == [("narrowed", "", "anyOf")]


@pytest.mark.parametrize(
    ("inner", "keyword", "cause"),
    [
        (UNIQUE_ROWS, "uniqueItems", "can't enforce"),
        ({"pattern": "(a+)\\1"}, "pattern", "can't enforce"),
        ({"pattern": "("}, "pattern", ""),
        ({"type": "colour"}, "type", "'colour'"),
        ({"minLength": -1}, "minLength", "whole number"),
        ({"multipleOf": 0}, "multipleOf", "above zero"),
        ({"$ref": "#/nowhere"}, "$ref", "names nothing"),
        ({"$ref": "https://example.com/a"}, "$ref", "never fetched"),
        ({"$ref": "#/properties/a~1b"}, "$ref", "leads back"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum", "no value"),
        ({"type": "integer", "minimum": 1e40}, "minimum", "digits"),
        ({"type": "string", "minLength": 10**9}, "minLength", "limited"),
        ({"type": "array", "minItems": 10**9}, "minItems", "limit"),
    ],
)
def test_errors_name_tool_pointer_and_keyword(inner, keyword, cause):
    with pytest.raises(SchemaError, match=cause or None) as caught:
        build_shape({"properties": {"a/b": inner}, "required": ["a/b"]}, tool="t")
    error = caught.value
    assert (error.tool, error.pointer, error.keyword) == ("t", "/properties/a~1b", keyword)


def test_endless_recursion_has_no_value():
    with pytest.raises(SchemaError, match="no value"):
        build_shape({**having(next={"$ref": "#"}), "required": ["next"]})


def test_the_schema_is_left_as_it_was():
    schema = having(a={"type": "dict", "required": True, "nullable": True}) | {"required": ["b"]}
    before = json.dumps(schema)
    build_shape(schema, tool="t")
    assert json.dumps(schema) == before


def nested(depth, wrap):
    schema = INTEGER
    for _ in range(depth):
        schema = wrap(schema)
    return schema


class TestSize:
    def test_depth_needs_no_recursion(self):
        schema = nested(1000, lambda inner: {"anyOf": [having(a=inner), {"type": "null"}]})
        assert (
            sum(shape.null and not shape.true for shape in reachable(build_shape(schema).shape))
            == 1000
        )

    def test_long_tagged_unions_stay_exact(self):
        branches = [{**having(tag={"const": n}), "required": ["tag"]} for n in range(1000)]
        shape, notes, _ = build_shape({"oneOf": branches})
        assert (len(shape.objects), notes) == (1000, ())

    def test_titled_constants_become_one_list(self):
        shape = build_shape({"oneOf": [{"const": f"c{n}", "title": ""} for n in range(5000)]}).shape
        assert [len(each.words) for each in shape.strings] == [5000]

    def test_shared_definitions_are_expanded_once(self):
        twice = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(200)}
        assert_means({"$ref": "#/$defs/0", "$defs": {**twice, "200": INTEGER}}, [1], ["a"])

    def test_too_many_alternatives_are_left_to_validation(self):
        pairs = [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(30)]
        with pytest.raises(SchemaError, match="too many alternatives"):
            build_shape({"allOf": pairs})
        valid = {f"b{n}": 1 for n in range(30)}
        notes = assert_means({"allOf": pairs}, [valid], [], relax=True)
        assert {kind for kind, _, _ in notes} == {"unenforced"}

    @pytest.mark.parametrize(
        "make",
        [
            lambda: nested(10_000, lambda inner: {"items": inner}),
            lambda: nested(2_000, lambda inner: {"not": inner}),
            lambda: {"not": {"prefixItems": [INTEGER] * 50_000}},
            lambda: {"const": nested(10_000, lambda inner: [inner])},
            lambda: {"const": nested(60, lambda inner: [inner, inner])},
            lambda: nested(60, lambda inner: {"type": "array", "items": inner, "minItems": 2}),
        ],
    )
    def test_past_a_limit(self, make):
        with pytest.raises(SchemaError, match="limit"):
            build_shape(make())
