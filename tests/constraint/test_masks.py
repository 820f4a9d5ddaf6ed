"""Masks equal brute force, and whatever they lead to is valid."""

import json
import random

import pytest

import toolrail
from tests.constraint.schemas import SCHEMAS
from tests.constraint.walking import (
    allowed,
    awkward_tokens,
    cases,
    errors,
    split,
    text_of,
    walk,
    with_markers,
)

VOCABULARY = with_markers(awkward_tokens())
each_schema = pytest.mark.parametrize("name", SCHEMAS)


def brute_force_check(constraint):
    def check(matcher, options, tokens):
        size = len(constraint._vocabulary)
        stepped = {token for token in range(size) if matcher.fork().accept(token)}
        wrong = [constraint._vocabulary.token_bytes[token] for token in stepped ^ set(options)]
        assert not wrong, f"after {text_of(constraint, tokens)!r}"

    return check


@each_schema
def test_masks_equal_stepping_every_token(name):
    constraint, rng = toolrail.compile_schema(SCHEMAS[name], VOCABULARY), random.Random(name)
    for _ in range(3):
        walk(constraint, rng, limit=25, check=brute_force_check(constraint))


@each_schema
def test_budgeted_masks_equal_stepping_every_token(name):
    constraint, rng = toolrail.compile_schema(SCHEMAS[name], VOCABULARY), random.Random(name)
    for slack in (2, 20):
        assert walk(
            constraint, rng, constraint.min_tokens + slack, check=brute_force_check(constraint)
        )


@each_schema
@pytest.mark.parametrize("key_order", ["any", "declared"])
def test_walks_never_dead_end_and_are_valid(name, key_order):
    constraint = toolrail.compile_schema(SCHEMAS[name], VOCABULARY, key_order=key_order)
    rng = random.Random(name)
    budgets = [None] * 6 + [constraint.min_tokens + slack for slack in (0, 1, 3, 8, 30)]
    for budget in budgets:
        tokens = walk(constraint, rng, budget, limit=120)
        assert tokens or budget is None
        if tokens:
            assert not errors(SCHEMAS[name], text_of(constraint, tokens))


@pytest.mark.parametrize(
    "row",
    [row for row in cases("schemas.jsonl") if "nullable" not in row["id"]],  # That is for tools.
    ids=lambda row: row["id"],
)
def test_valid_documents_pass_under_any_tokenisation(row):
    constraint, rng = toolrail.compile_schema(row["schema"], VOCABULARY), random.Random(0)
    styles = [{}, {"indent": 2}, {"indent": "\t"}, {"separators": ",:", "ensure_ascii": False}]
    for document in row["valid"]:
        for style in styles:
            matcher = constraint.matcher()
            text = json.dumps(document, **style)
            for token in [*split(VOCABULARY, text, rng), *constraint.end_tokens]:
                assert token in allowed(constraint, matcher), text
                assert matcher.accept(token)


@pytest.mark.model
def test_masks_equal_stepping_on_a_real_vocabulary():
    vocabulary = toolrail.Vocabulary.from_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    for name in ("open-object", "email-like", "cents", "unique-strings"):
        constraint = toolrail.compile_schema(SCHEMAS[name], vocabulary)
        budget = constraint.min_tokens + 16
        tokens = walk(constraint, random.Random(name), budget, check=brute_force_check(constraint))
        assert not errors(SCHEMAS[name], text_of(constraint, tokens))
