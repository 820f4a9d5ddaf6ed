"""Numbers, strings and whitespace, each against an oracle of its own."""

import itertools
import json
import random
import re
from fractions import Fraction

import pytest

import toolrail
from tests.constraint.walking import BYTES, accepts, allowed


def compiled(**schema):
    return toolrail.compile_schema(schema, BYTES)


def is_prefix(constraint, data):
    return all(map(constraint.matcher().accept, data))


@pytest.mark.parametrize("seed", range(40))
def test_decimals_are_accepted_exactly_when_in_range(seed):
    rng = random.Random(seed)
    low, high = sorted(Fraction(rng.randint(-1500, 1500), rng.choice((1, 10, 100))) for _ in "ab")
    step = rng.choice([None, Fraction(1, 100), Fraction(1, 4), Fraction(3)])
    high += 3
    keywords = {"multipleOf": float(step)} if step else {}
    constraint = compiled(
        type="number", minimum=float(low), exclusiveMaximum=float(high), **keywords
    )
    near = [end + Fraction(shift, 100) for end in (low, high, 0) for shift in range(-30, 30)]
    for value in near + [Fraction(rng.randint(-6000, 6000), 4) for _ in range(100)]:
        valid = low <= value < high and (not step or value % step == 0)
        for text in (repr(float(value)), f"{float(value):.3f}", f"{float(value):.8e}"):
            assert accepts(constraint, text) == valid, text


def test_an_integer_prefix_is_allowed_exactly_when_a_value_starts_with_it():
    constraint = compiled(type="integer", minimum=-130, maximum=2050, multipleOf=35)
    texts = [str(value) for value in range(-130, 2051) if value % 35 == 0]
    for length in range(1, 5):
        for chars in itertools.product("-0123456789", repeat=length):
            prefix = "".join(chars)
            if not prefix.startswith("-0"):
                expected = any(text.startswith(prefix) for text in texts)
                assert is_prefix(constraint, prefix.encode()) == expected, prefix


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        *((text, True) for text in ("1.7976931348623157e308", "-5e-324", "1E+2", "12e3", "-0.0")),
        *((text, True) for text in ("18446744073709551615", "0.30000000000000004", "0e0")),
        *((text, False) for text in ("1.8e308", "1e-400", "01", "1.", ".5", "+1", "1e", "NaN")),
        ("9" * 40, False),
        ("0." + "0" * 60, False),
    ],
)
def test_number_syntax_and_range(text, valid):
    assert accepts(compiled(type="number"), text) == valid


def test_a_value_over_the_maximum_is_not_rescued_by_an_exponent():
    constraint = compiled(type="number", maximum=10)
    assert not is_prefix(constraint, b"75")
    assert accepts(constraint, "7.5e-1")


def test_strings_are_accepted_exactly_when_json_reads_them_within_the_length():
    constraint, rng = compiled(type="string", minLength=2, maxLength=3), random.Random(0)
    pieces = [
        b"a",
        b"\\",
        b"n",
        b'\\"',
        b"\n",
        b"\\u00e9",
        b"\\ud83e",
        b"\\uDDA9",
        b"\\x41",
        b"\\/",
    ]
    pieces += ["🦩".encode(), b"\xc3", b"\xa9", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
    for _ in range(5000):
        data = b'"' + b"".join(rng.choices(pieces, k=rng.randint(1, 4))) + b'"'
        try:
            valid = 2 <= len(json.loads(data.decode()).encode().decode()) <= 3
        except ValueError:
            valid = False
        assert is_prefix(constraint, [*data, 256]) == valid, data


def test_keys_are_compared_after_decoding():
    constraint = compiled(type="object", properties={"a": {"type": "integer"}})
    assert accepts(constraint, r'{"\u0061": 1, "b": "x"}')
    assert not accepts(constraint, r'{"\u0061": "x"}')
    assert not accepts(constraint, r'{"a": 1, "\u0061": 2}')
    assert not accepts(constraint, r'{"b": 1, "\u0062": 2}')


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "string", "format": "date"}, '"2024-02-29"'),
        ({"type": "string", "pattern": "^ORD-[0-9]{4}$"}, '"ORD-1002"'),
        ({"enum": ["on_call", "off duty"]}, '"off duty"'),
        ({"properties": {"id": {"const": 1}}, "additionalProperties": False}, '{"id":1}'),
    ],
)
def test_no_backslash_is_offered_where_only_plain_characters_can_follow(schema, text):
    constraint = compiled(**schema)
    matcher = constraint.matcher()
    for byte in text.encode():
        assert matcher.accept(byte)
        assert ord("\\") not in allowed(constraint, matcher)


@pytest.mark.parametrize(
    "keywords", [{"pattern": '^[a0é/"\n🦩-]$'}, {"enum": list('a0é/"\n🦩-')}], ids=str
)
def test_a_constrained_string_escapes_only_what_encoders_do(keywords):
    constraint = compiled(type="string", **keywords)
    spelled, unfinished = set(), [b'"\\']
    while unfinished:
        prefix, matcher = unfinished.pop(), constraint.matcher()
        assert all(map(matcher.accept, prefix))
        following = [int(byte) for byte in allowed(constraint, matcher)]
        assert following, prefix
        if following == [256]:
            spelled.add(json.loads(prefix))
        else:
            unfinished += [prefix + bytes([byte]) for byte in following]
    assert spelled == set('é/"\n🦩')


@pytest.mark.parametrize("seed", range(20))
def test_a_unique_number_may_begin_exactly_when_an_unused_one_does(seed):
    rng = random.Random(seed)
    high, step = rng.choice((9, 30, 100, 125)), rng.choice((1, 1, 3))
    values = list(range(-12, high + 1, step))
    items = {"type": "integer", "minimum": -12, "maximum": high, "multipleOf": step}
    unused = rng.sample(values, 3)
    constraint = compiled(type="array", items=items, uniqueItems=True)
    matcher = constraint.matcher()
    assert all(map(matcher.accept, f"{[v for v in values if v not in unused]}"[:-1].encode()))
    for prefix in map(str, range(-20, 140)):
        expected = any(str(value).startswith(prefix) for value in unused)
        assert all(map(matcher.fork().accept, f",{prefix}".encode())) == expected, prefix


def test_unique_numbers_are_compared_by_value():
    constraint = compiled(type="array", items={"type": "number"}, uniqueItems=True)
    assert accepts(constraint, "[1, 10, -1, 0]")
    assert not any(accepts(constraint, text) for text in ("[1, 1.0]", "[10, 1e1]", "[0, -0.0]"))


def test_a_comma_needs_a_key_that_can_follow():
    constraint = compiled(type="object", properties={"a": {}}, additionalProperties=False)
    assert not is_prefix(constraint, b'{"a": 1,')


def test_declared_order():
    schema = {"properties": {"z": {}, "m": {}, "a": {}}, "required": ["m"]}
    constraint = toolrail.compile_schema(schema, BYTES, key_order="declared")
    for length in range(5):
        for keys in itertools.permutations("zmax", length):
            expected = "m" in keys and list(keys) == [key for key in "zmax" if key in keys]
            assert accepts(constraint, json.dumps(dict.fromkeys(keys))) == expected, keys


@pytest.mark.parametrize("run", [b" ", b"\n", b"\t", b"\r\n", b" \n"])
def test_whitespace_cannot_run_away(run):
    assert not is_prefix(compiled(type="array"), b"[\n" + run * 200)


@pytest.mark.parametrize("pattern", ["ab|ba", "(a|bb)*a", "a{2,3}b?", "(?!aa)[ab]{0,3}", ""])
def test_a_regex_allows_the_prefixes_of_its_matches(pattern):
    constraint = toolrail.compile_regex(pattern, BYTES)
    texts = ["".join(chars) for n in range(8) for chars in itertools.product("ab", repeat=n)]
    matches = {text for text in texts if re.fullmatch(pattern, text)}
    for prefix in {text[:n] for text in matches for n in range(5)}:
        matcher = constraint.matcher()
        assert all(map(matcher.accept, prefix.encode()))
        following = {
            ord(text[len(prefix)]) for text in matches - {prefix} if text.startswith(prefix)
        }
        assert set(allowed(constraint, matcher)) == following | (
            {256} if prefix in matches else set()
        )
