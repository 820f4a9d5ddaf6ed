import itertools
import json
import random
import re

import pytest

import toolrail
from tests.constraint.walking import (
    BYTES,
    allowed,
    awkward_tokens,
    errors,
    text_of,
    walk,
    with_markers,
)

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
}


def outputs(constraint, matcher, tokens=()):
    if matcher.finished:
        yield tokens
    for token in allowed(constraint, matcher):
        fork = matcher.fork()
        assert fork.accept(token)
        yield from outputs(constraint, fork, (*tokens, int(token)))


@pytest.mark.parametrize("pattern", ["ab|ba", "a*b{3}", "(ab)+|c{5}", "a{4}|cb", "[ab]*abc"])
@pytest.mark.parametrize("tokens", [("a", "b", "c"), ("a", "b", "ab", "bbb", "ccccc", "bc", "aa")])
def test_a_small_vocabulary_gives_exactly_the_outputs_that_fit(pattern, tokens):
    end = len(tokens)
    vocabulary = toolrail.Vocabulary([*(token.encode() for token in tokens), b""], [end])
    constraint = toolrail.compile_regex(pattern, vocabulary)
    for budget in range(1, 6):
        expected = {
            (*ids, end)
            for length in range(budget)
            for ids in itertools.product(range(end), repeat=length)
            if re.fullmatch(pattern, "".join(tokens[i] for i in ids))
        }
        if expected:
            assert set(outputs(constraint, constraint.matcher(budget))) == expected
        else:
            with pytest.raises(toolrail.BudgetError, match=f"needs {constraint.min_tokens}"):
                constraint.matcher(budget)


def test_min_tokens_counts_tokens_and_not_bytes():
    shortest = '{"age":0,"name":""}'
    assert toolrail.compile_schema(PERSON, BYTES).min_tokens == len(shortest) + 1
    words = [b'{"', b"age", b'":', b',"', b"name", b'":"', b'"}']
    vocabulary = toolrail.Vocabulary([*BYTES.token_bytes, *words], [256])
    assert toolrail.compile_schema(PERSON, vocabulary).min_tokens == len(words) + 2


def test_masks_are_untouched_until_the_budget_binds():
    constraint = toolrail.compile_schema(PERSON, BYTES)
    text = json.dumps({"name": "x" * 30, "age": 5}).encode()
    free, bound = constraint.matcher(), constraint.matcher(len(text) + 1)
    first_difference = None
    for position, byte in enumerate(text):
        if first_difference is None and len(allowed(constraint, bound)) < len(
            allowed(constraint, free)
        ):
            first_difference = position
        assert free.accept(byte) and bound.accept(byte)
    assert first_difference > 30
    assert bound.accept(256)


def test_rollback_gives_the_budget_back():
    matcher = toolrail.compile_regex("a*", BYTES).matcher(3)
    assert [matcher.accept(ord("a")) for _ in range(3)] == [True, True, False]
    matcher.rollback(1)
    assert matcher.accept(ord("a"))


def test_a_vocabulary_that_cannot_spell_any_output_says_so():
    constraint = toolrail.compile_regex("abc", toolrail.Vocabulary([b"a", b"b", b""], [2]))
    with pytest.raises(toolrail.BudgetError, match="vocabulary"):
        constraint.matcher(10)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "^([a-z][0-9])+$", "minLength": 3000},
        {"type": "array", "minItems": 25, "items": {"type": "integer"}, "uniqueItems": True},
        {"type": "object", "minProperties": 25},
    ],
)
def test_large_minimums_finish_within_their_least_budget(schema):
    constraint = toolrail.compile_schema(schema, with_markers(awkward_tokens(400)))
    tokens = walk(constraint, random.Random(0), constraint.min_tokens + 1)
    assert not errors(schema, text_of(constraint, tokens))


def test_more_readings_than_are_kept_still_finish_validly():
    branches = [
        {"type": "array", "items": {"$ref": "#"}, "minItems": n, "maxItems": n} for n in range(7)
    ]
    schema = {"anyOf": branches}
    constraint = toolrail.compile_schema(schema, BYTES)
    assert [note.kind for note in constraint.notes] == ["narrowed"]
    matcher, tokens = constraint.matcher(16), [*b"[[[[["]
    assert all(map(matcher.accept, tokens))
    while not matcher.finished:
        tokens.append(int(max(allowed(constraint, matcher), key=lambda token: token == ord("["))))
        assert matcher.accept(tokens[-1])
    assert len(tokens) <= 16
    assert not errors(schema, text_of(constraint, tokens))
