"""Random schemas through the whole engine. TOOLRAIL_FUZZ_SEEDS runs more of them."""

import json
import os
import random

import pytest

import toolrail
from tests.constraint.test_masks import brute_force_check
from tests.constraint.walking import awkward_tokens, errors, text_of, walk, with_markers
from tests.schema.fuzzing import THEMES, random_schema

VOCABULARY = with_markers(awkward_tokens(600))


def without_boolean_items(schema):
    """The same schema, spelled so that jsonschema's older validators can read it."""
    text = json.dumps(schema).replace('"items": true', '"items": {}')
    return json.loads(text.replace('"items": false', '"items": {"not": {}}'))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOOLRAIL_FUZZ_SEEDS", 6))))
def test_budgeted_walks_over_random_schemas_are_valid(seed):
    rng, walked = random.Random(seed), 0
    for _ in range(60):
        theme = rng.choice(list(THEMES))
        schema = {"type": theme, **random_schema(rng, theme)}
        key_order = rng.choice(["any", "declared"])
        try:
            constraint = toolrail.compile_schema(schema, VOCABULARY, key_order=key_order)
        except toolrail.SchemaError:
            continue
        walked += 1
        for slack in (0, 4, 15, 40):
            check = brute_force_check(constraint) if slack == 15 else None
            tokens = walk(constraint, rng, constraint.min_tokens + slack, check=check)
            assert tokens, json.dumps(schema)
            assert not errors(without_boolean_items(schema), text_of(constraint, tokens)), schema
    assert walked > 20
