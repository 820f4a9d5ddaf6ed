"""Schemas that between them reach every part of the matcher."""

from tests.constraint.walking import cases


def _unique(items, **bounds):
    return {"type": "array", "items": items, "uniqueItems": True, **bounds}


def _object(**keywords):
    return {"type": "object", **keywords}


_NULLS = {key: {"type": "null"} for key in ("a", "ab", "b", "é")}

SCHEMAS = {
    "anything": {},
    "open-object": _object(properties={"a": {"type": "integer"}, "ab": {"const": "a"}, "x": False}),
    "few-keys": _object(propertyNames={"pattern": "^[ab]{1,2}$"}, minProperties=5),
    "short-keys": _object(propertyNames={"maxLength": 1}, additionalProperties={"const": 1}),
    "filler-keys": _object(minProperties=3, maxProperties=4, required=["a"]),
    "key-regions": _object(
        patternProperties={"^a": {"type": "null"}, "b$": {"type": ["null", "boolean"]}},
        additionalProperties={"type": "integer"},
    ),
    "counted-keys": _object(
        properties=_NULLS, additionalProperties=False, minProperties=2, maxProperties=3
    ),
    "implied-keys": _object(
        properties=_NULLS, additionalProperties=False, dependentRequired={"ab": ["a"], "b": ["é"]}
    ),
    "unique-strings": _unique({"type": "string", "maxLength": 2}, minItems=3),
    "unique-exhausted": _unique({"type": "string", "pattern": "^[ab]?$"}),
    "unique-integers": _unique({"type": "integer", "minimum": -2, "maximum": 12}, minItems=14),
    "unique-mixed": _unique({"enum": [None, True, 1, 1.5, 0, "1", "a", "ab"]}, minItems=4),
    "unique-numbers": _unique({"type": "number"}, minItems=2),
    "contains": {"type": "array", "contains": {"const": 1}, "minContains": 2, "maxItems": 4},
    "contains-at-most": {"items": {"enum": [1, 2]}, "contains": {"const": 1}, "maxContains": 1},
    "tuple": {"type": "array", "prefixItems": [{"type": "string"}, {"const": 2}], "minItems": 3},
    "lengths": {"type": "string", "minLength": 3, "maxLength": 6},
    "even-length": {"type": "string", "pattern": "^(ab|é.)+$", "minLength": 5, "maxLength": 7},
    "astral": {"type": "string", "pattern": "^[🦩-🦫]+\\n$"},
    "email-like": {
        "type": "string",
        "pattern": "^[a-z0-9._]+@[a-z]+\\.[a-z]{2,3}$",
        "maxLength": 9,
    },
    "date": {"type": "string", "format": "date"},
    "narrow-range": {"type": "number", "exclusiveMinimum": 0.12, "exclusiveMaximum": 0.121},
    "huge": {"type": "number", "minimum": 1e100},
    "cents": {"type": "number", "multipleOf": 0.05, "minimum": -1.2, "maximum": 110},
    "not-whole": {"type": "number", "not": {"multipleOf": 1}, "maximum": 12},
    "sevens": {"type": "integer", "multipleOf": 7, "minimum": 100, "maximum": 1200},
    "endless-tree": _object(properties={"a": {"$ref": "#"}}, minProperties=1),
    "ambiguous": {
        "anyOf": [
            {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
            {"type": "array", "items": {"$ref": "#"}, "minItems": 2},
            _object(properties={"a": {"type": "string"}}, required=["a"]),
            _object(properties={"a": {"type": "integer"}}, additionalProperties={"$ref": "#"}),
        ]
    },
    **{row["id"]: row["schema"] for row in cases("schemas.jsonl") if "dialect" not in row},
}
