"""The short way to a plain schema's shape gives what the general one does."""

import dataclasses
import gzip
import json
import random

import pytest

from toolrail.schema.building import build_any_shape
from toolrail.schema.plain import plain_shape
from toolrail.schema.shapes import ANY_VALUE, Shape

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
BOUNDS = {
    **dict.fromkeys(("integer", "number"), ("minimum", "maximum")),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
}
KEYS = ["a", "b", "type", "id", "é"]
# Each of these is either read specially or noted, so the short way must see it and stand back.
ODDITIES = [
    *({"type": name} for name in ("dict", "STRING", "any", [], ["string", "string"], None, 3)),
    *({"enum": words} for words in ([], [1], ["a", None], ["\ud800"], "a", ["a"])),
    *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (3, 4, 7)),
    *({"$ref": target} for target in ("#", "#/$defs/none", "#/$defs/one", 1)),
    *({"required": keys} for keys in (True, "a", ["other"], ["a", "a"], None)),
    *({"properties": named} for named in (None, [], {"a": True}, {"a": "string"}, {"\ud800": {}})),
    *({"additionalProperties": others} for others in (None, "false", {}, 0)),
    *({"items": items} for items in ([{}], False, None)),
    *({key: 1} for key in ("nullable", "x-nullable", "max_length", "ge", "uniqueItems", "other")),
    *({"minimum": bound} for bound in (1e400, 1e30, 0.1234567890123456e-20, "1", True, None)),
    *({key: count} for key in ("minItems", "maxLength") for count in (-1, 1.0, "1", 10**12, None)),
    {"ref": "#/$defs/one"},
    *({"id": "http://a/b"}, {"$id": "b"}, {"const": "a"}, {"anyOf": []}, {"anyOf": [{}]}),
    {"example": {"type": "string"}},
]


def random_schema(rng, depth=0, kinds=TYPES):
    def inner():
        return random_schema(rng, depth + 1, TYPES if depth < 2 else TYPES[:5])

    types = rng.sample(kinds, 2 if rng.random() < 0.15 and len(kinds) > 1 else 1)
    schema = {"type": types if len(types) > 1 else types[0]}
    for kind, keys in BOUNDS.items():
        bounds = [0, 1, 2, 5, *([-0.5, 1.5] if "minimum" in keys else [])]
        schema |= {key: rng.choice(bounds) for key in keys if kind in types and rng.random() < 0.2}
    if "array" in types and rng.random() < 0.8:
        schema["items"] = inner()
    if "object" in types and rng.random() < 0.9:
        schema["properties"] = {key: inner() for key in rng.sample(KEYS, rng.randrange(4))}
        schema["required"] = [key for key in schema["properties"] if rng.random() < 0.5]
        if rng.random() < 0.5:
            schema["additionalProperties"] = rng.choice([True, False, inner()])
    if depth and (chance := rng.random()) < 0.3:
        others = [{}, {"enum": ["b", "a", "bc"]}, {"$ref": "#/$defs/one"}]
        is_union = chance < 0.1 and depth < 3
        schema = {"anyOf": tagged(rng, schema, inner())} if is_union else rng.choice(others)
    return schema | (rng.choice(ODDITIES) if rng.random() < 0.08 else {"title": "T"})


def tagged(rng, *branches):
    """The general way drops a branch that another covers, which changes no value."""
    for branch in branches:
        if "object" in str(branch.get("type")):
            tag = {"tag": {"enum": [str(rng.random())]}}
            branch |= {"properties": (branch.get("properties") or {}) | tag, "required": ["tag"]}
    return list(branches)


def described(value):
    if isinstance(value, Shape) and is_anything(value):
        return "anything"
    if dataclasses.is_dataclass(value):
        return {f.name: described(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return [(key, described(each)) for key, each in value.items()]
    return list(map(described, value)) if isinstance(value, tuple) else value


def is_anything(shape):
    """The general way makes a new shape for some schemas that allow all values."""
    if shape is ANY_VALUE or not (shape.null and shape.true and shape.arrays and shape.objects):
        return shape is ANY_VALUE
    parts = ("false", "numbers", "strings", "arrays", "objects")
    return all(described(getattr(shape, k)) == described(getattr(ANY_VALUE, k)) for k in parts)


def is_checked(schema, tool):
    """Whether it is plain."""
    if (shape := plain_shape(schema, is_tool=bool(tool))) is None:
        return False
    general = build_any_shape(schema, tool=tool)
    assert general.notes == (), schema
    assert described(shape) == described(general.shape), schema
    return True


@pytest.mark.parametrize("tool", [None, "tool"])
def test_both_ways_agree(tool):
    rng, plain = random.Random(0), 0
    for _ in range(3000):
        schema = random_schema(rng, kinds=["object"]) | {"$defs": {"one": random_schema(rng, 2)}}
        plain += is_checked(schema, tool)
    assert 1200 < plain < 2700


def test_both_ways_agree_on_maskbench(shared_data):
    with gzip.open(shared_data / "maskbench.jsonl.gz") as lines:
        schemas = [json.loads(line)["schema"] for line in lines]
    assert sum(is_checked(schema, tool) for schema in schemas for tool in (None, "tool")) > 2000


def test_what_would_take_long_is_left_to_the_general_way():
    doubling = {"type": "string"}
    for _ in range(25):
        doubling = {"type": "object", "properties": {"a": doubling, "b": doubling}}
    ambiguous = {"type": "string"}
    for _ in range(6):
        branch = {"type": "object", "properties": {"a": ambiguous}}
        ambiguous = {"anyOf": [branch, {**branch, "required": ["a"]}] * 2}
    assert [plain_shape(each, is_tool=False) for each in (doubling, ambiguous)] == [None, None]
