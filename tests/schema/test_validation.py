import json

import pytest

from toolrail.errors import SchemaError
from toolrail.schema.validation import Validator

LETTERS = {"patternProperties": {"^\\p{L}+$": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid", "cause"),
    [
        ({"multipleOf": 0.01}, "19.99", "19.991", "multiple"),
        ({"multipleOf": 0.01}, "1e300", "1e-300", "multiple"),
        ({"type": "integer"}, "1.0", "1.5", "integer"),
        ({"format": "date"}, '"2024-02-29"', '"2023-02-29"', "date"),
        ({"pattern": "^(a+)-\\1$"}, '"aa-aa"', '"aa-a"', "must match"),
        ({"uniqueItems": True}, "[[1], [true]]", "[[1], [true], [1.0]]", "unique"),
        ({"uniqueItems": True}, "[{}, []]", '[{"a":1,"b":2}, {"b":2,"a":1}]', "unique"),
        (LETTERS, '{"é": 1, "1": "a"}', '{"é": "a"}', "integer"),
        ({**LETTERS, "unevaluatedProperties": False}, '{"é": 1}', '{"1": 1}', "Unevaluated"),
        (
            {**LETTERS, "additionalProperties": False},
            '{"é": 1}',
            '{"1": 1}',
            "/1 is not an argument",
        ),
        ({}, '{"a": 1}', '{"a": 1, "\\u0061": 2}', "same key twice"),
        ({}, "1", "NaN", "not valid JSON"),
        ({}, "1", "1e99999999999", "not valid JSON"),
        ({}, "[]", "[", "not valid JSON"),
    ],
)
def test_verdicts(schema, valid, invalid, cause):
    validator = Validator(schema)
    assert not validator.violations(valid)
    (found,) = validator.violations(invalid)
    assert cause in f"{found.pointer} {found.rule}"


def test_an_error_says_where():
    validator = Validator({"properties": {"rows": {"items": {"type": "null"}}}}, tool="t")
    (found,) = validator.violations('{"rows": [null, 1]}')
    assert (found.pointer, found.keyword, found.value) == ("/rows/1", "type", 1)


def test_remote_references_are_refused():
    with pytest.raises(SchemaError, match="never fetched"):
        Validator({"$ref": "https://example.com/schema"})


def test_agrees_with_the_official_suite(shared_data):
    path = shared_data / "json-schema-test-suite" / "draft2020-12.jsonl"
    checked = 0
    for group in map(json.loads, path.read_bytes().splitlines()):
        # These need formats left unasserted, or a metaschema from elsewhere.
        if group["file"].startswith(("optional", "format", "vocabulary")):
            continue
        try:
            validator = Validator(group["schema"])
        except SchemaError as error:
            assert "never fetched" in error.reason
            continue
        for test in group["tests"]:
            checked += 1
            valid = not validator.violations(json.dumps(test["data"]))
            assert valid == test["valid"], (group["description"], test["description"])
    assert checked > 1000
