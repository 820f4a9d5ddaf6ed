"""Random schemas against `jsonschema`, and random damage against the promise of clear errors."""

import contextlib
import json
import random
from decimal import Decimal

import pytest

from tests.schema.fuzzing import THEMES, judge, random_schema, random_value
from tests.schema.oracle import assert_invariants, member
from toolrail import SchemaError, Vocabulary, compile_schema
from toolrail.schema import build_shape
from toolrail.schema.keywords import READERS
from toolrail.schema.validation import Validator

JUNK = [
    *(None, True, False, 0, -1, 1.5, 2**63, 10**400, 1e308, 5e-324, Decimal("1e-999")),
    *(float("nan"), float("inf"), "", "#", "#/x", "(", "\ud800", "http://[", "5", "string", b"x"),
    *([], [[]], [None], [{}], ["a", 1], ["\ud800"], {}, {"a": None}, {"a": 1}, {1: 2}, {"a": []}),
]
KEYWORDS = [*READERS, "$id", "id", "$anchor", "$dynamicAnchor", "$schema", "$defs", "nullable"]


def sample(seed):
    rng = random.Random(seed)
    theme = rng.choice([*THEMES, "object", "array"])
    schema = random_schema(rng, theme)
    values = [random_value(rng, 2, theme if rng.random() < 0.9 else None) for _ in range(25)]
    return schema, values


def validators_agree_on(value):
    """Drafts differ on whether 1.0 is an integer, and dialects on a final newline."""
    return "1.0" not in json.dumps(value) and "\\n" not in json.dumps(value)


@pytest.mark.parametrize("relax", [False, True])
@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_shapes_differ_from_jsonschema_only_as_their_notes_say(first, relax):
    compared = 0
    for seed in range(first, first + 250):
        schema, values = sample(seed)
        try:
            shape, notes, _ = build_shape(schema, relax=relax)
            labels = list(map(judge(schema), values))
        except (SchemaError, TypeError):  # `jsonschema` trips over `items: true` in old drafts.
            continue
        assert_invariants(shape)
        wider = any(note.kind == "unenforced" for note in notes)
        narrower = any(note.kind == "narrowed" or "is enforced" in note.how for note in notes)
        validator = Validator(schema)
        for value, valid in zip(values, labels, strict=True):
            compared += 1
            assert valid or wider or not member(shape, value), (seed, value)
            if not narrower and validators_agree_on(value):
                assert member(shape, value) or not valid, (seed, value)
                if wider:
                    assert (not validator.violations(json.dumps(value))) == valid, (seed, value)
    assert compared > 3000


def test_the_matcher_accepts_exactly_the_members_of_a_shape():
    vocabulary = Vocabulary([bytes([byte]) for byte in range(256)] + [b""], end_tokens=[256])
    accepted = 0
    for seed in range(1000, 1400):
        schema, values = sample(seed)
        with contextlib.suppress(SchemaError):
            shape, constraint = build_shape(schema).shape, compile_schema(schema, vocabulary)
            for value in values:
                found = all(map(constraint.matcher().accept, [*json.dumps(value).encode(), 256]))
                assert found == member(shape, value), (seed, value)
                accepted += found
    assert accepted > 2000


def test_closing_objects_never_admits_an_invalid_value():
    accepted = 0
    for seed in range(500):
        rng = random.Random(seed)
        schema = random_schema(rng, "object")
        with contextlib.suppress(SchemaError, TypeError):
            shape, is_valid = build_shape(schema, tool="tool").shape, judge(schema)
            for value in (random_value(rng, 2, "object") for _ in range(25)):
                accepted += member(shape, value)
                assert is_valid(value) or not member(shape, value), (seed, value)
    assert accepted > 1000


def damaged(seed):
    rng = random.Random(seed)
    schema = sample(seed)[0]
    parts = [schema]
    for part in parts:
        children = part.values() if isinstance(part, dict) else part
        parts += [child for child in children if isinstance(child, dict | list)]
    for part in rng.choices([part for part in parts if isinstance(part, dict)], k=2):
        part[rng.choice([*part] if part and rng.random() < 0.4 else KEYWORDS)] = rng.choice(JUNK)
    return schema


def test_a_malformed_schema_raises_nothing_but_schema_error():
    built = 0
    for seed in range(2000):
        schema, tool = damaged(seed), "tool" if seed % 2 else None
        with contextlib.suppress(SchemaError):
            assert_invariants(build_shape(schema, tool=tool, relax=seed % 3 == 0).shape)
            Validator(schema, tool=tool).violations('{"a": [1, "b", 0.5]}')
            built += 1
    assert 100 < built < 1900
