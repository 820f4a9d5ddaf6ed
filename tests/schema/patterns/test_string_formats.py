import contextlib
import datetime
import gzip
import ipaddress
import itertools
import json
import random
from bisect import bisect_right

import jsonschema
import pytest

from toolrail.schema.patterns import format_language, format_matches

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

EXAMPLES = {
    "date": (["2024-02-29", "2000-02-29"], ["1900-02-29", "2023-04-31", "0000-01-01", "2023-1-1"]),
    "time": (["23:59:59Z", "08:30:06.28-08:00"], ["24:00:00Z", "12:00:00", "12:00:00+24:00"]),
    "date-time": (["2024-02-29T12:00:00.5+01:00"], ["2024-02-29 12:00:00Z", "2024-02-29T12:00"]),
    "duration": (["P1Y2M3DT4H5M6S", "P2W", "PT36H"], ["P", "PT", "P1Y2W", "P2D1Y", "P1H"]),
    "email": (["jo.b+x@mail.example.org", '"a b"@[10.0.0.1]'], ["a..b@x.org", "a@-x.org", "a@"]),
    "idn-email": (["用户@例子.中国", "jo@example.org"], ["用户", "a b@example.org"]),
    "hostname": (["localhost", "a-1.example.org", "a" * 63], ["a" * 64, "a..b", "a_b", "a-"]),
    "idn-hostname": (["münchen.de", "пример.рф"], ["-é.fr", "a b"]),
    "ipv4": (["192.168.0.255"], ["256.0.0.1", "01.2.3.4", "1.2.3"]),
    "ipv6": (["::", "fe80::1", "::ffff:1.2.3.4"], [":::", "1::2::3", "12345::", "::1%eth0"]),
    "uri": (["https://u@[::1]:80/a%20b?c=d#e", "urn:a:b", "file:///x"], ["/a", "a:b c", "a:%x"]),
    "uri-reference": (["", "../a?b", "//host/a:b", "#x"], ["1:a", "a b", "é", "a#b#c"]),
    "iri": (["https://é.fr/東京"], ["東京", "a:\u202e"]),
    "iri-reference": (["../東京"], ["\\\\share"]),
    "uri-template": (["/a/{b}{?c,d*}{/e:3}"], ["/{a", "/{}", "/{a b}"]),
    "uuid": (["2EB8AA08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08aa9811eab4aa73b441d16380"]),
    "json-pointer": (["", "/a~1b//0"], ["a", "/~2", "/~"]),
    "relative-json-pointer": (["0#", "12/a"], ["01/a", "/a", "0##"]),
    "regex": ([r"^(a|[0-9a-f]{2,4})+\.\w*?$", r"[A-Za-z0-9._-]+"], ["(a", "[a", "a**", "a{3,2}"]),
}
NARROWED = {"regex", "hostname", "idn-email", "idn-hostname", "iri", "iri-reference"}


def random_member(language, rng):
    """Picks evenly among a state's classes, which reaches rare syntax often."""
    dfa = language.dfa
    spans = list(itertools.pairwise((*dfa.starts, 0x110000)))
    state, text = 0, ""
    while not (dfa.accepting[state] and rng.random() < 0.1):
        live = [class_ for class_, target in enumerate(dfa.table[state]) if target >= 0]
        if not live:
            break
        class_ = rng.choice(live)
        start, stop = rng.choice(
            [s for s, c in zip(spans, dfa.classes, strict=True) if c == class_]
        )
        point = rng.choice([start, stop - 1, rng.randrange(start, stop)])
        state = dfa.table[state][dfa.classes[bisect_right(dfa.starts, point) - 1]]
        text += chr(point)
    return text


def parses(parser, text):
    with contextlib.suppress(ValueError):
        parser(text)
        return True
    return False


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    valid, invalid = EXAMPLES[name]
    language = format_language(name)
    assert [text for text in valid + invalid if language.matches(text)] == valid
    assert [text for text in valid + invalid if format_matches(name, text)] == valid
    assert language.exact == (name not in NARROWED)
    assert (language.dfa - language.upper).is_empty


def test_unknown_formats_have_no_language():
    assert format_language("directory-path") is None
    assert format_matches("directory-path", "anything")


@pytest.mark.parametrize("name", EXAMPLES)
def test_members_pass_the_checkers_of_jsonschema(name):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    if name not in checker.checkers:
        pytest.skip(f"jsonschema lacks the optional package that checks {name}")
    language, rng = format_language(name), random.Random(0)
    texts = [text for _ in range(300) if language.matches(text := random_member(language, rng))]
    assert len(texts) > 100
    assert [text for text in texts if not checker.conforms(text, name)] == []


def test_dates_are_those_of_the_calendar():
    assert format_language("date").dfa.count(10**9) == datetime.date.max.toordinal()
    for year, month, day in itertools.product([1900, 2000, 2023, 2024], range(14), range(33)):
        text = f"{year}-{month:02}-{day:02}"
        assert format_matches("date", text) == parses(datetime.date.fromisoformat, text)


def test_every_layout_of_ipv6_groups():
    for size in range(1, 11):
        for groups in itertools.product(["", "a1"], repeat=size):
            for text in (":".join(groups), ":".join([*groups, "1.2.3.4"])):
                assert format_matches("ipv6", text) == parses(ipaddress.IPv6Address, text), text


def test_official_suite(shared_data):
    lines = (
        (shared_data / "json-schema-test-suite" / "draft2020-12.jsonl").read_bytes().splitlines()
    )
    valid = accepted = 0
    for group in map(json.loads, lines):
        name = group["schema"].get("format") if isinstance(group["schema"], dict) else None
        if name not in EXAMPLES or "optional" not in group["file"]:
            continue
        language = format_language(name)
        for test in group["tests"]:
            text = test["data"]
            if isinstance(text, str) and test["valid"]:
                assert language.upper.matches(text), (name, text)
                valid += 1
                accepted += language.matches(text)
            elif isinstance(text, str):
                assert not language.matches(text), (name, text)
                assert not format_matches(name, text), (name, text)
    assert accepted > 0.75 * valid > 0


def formatted_strings(schema, value):
    """Strings with the format that plainly applies to them."""
    if not isinstance(schema, dict) or "$ref" in schema:
        return
    if isinstance(value, str) and schema.get("format") in tuple(EXAMPLES):
        yield schema["format"], value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from formatted_strings(schema.get("properties", {}).get(key), item)
    elif isinstance(value, list):
        for item in value:
            yield from formatted_strings(schema.get("items"), item)


def test_valid_values_in_maskbench_are_accepted(shared_data):
    with gzip.open(shared_data / "maskbench.jsonl.gz") as lines:
        rows = [json.loads(line) for line in lines if b'"format"' in line]
    values = {
        found
        for row in rows
        for test in row.get("tests", ())
        if test["valid"]
        for found in formatted_strings(row["schema"], test["data"])
    }
    assert len(values) > 100
    assert [(name, text) for name, text in values if not format_language(name).matches(text)] == []
