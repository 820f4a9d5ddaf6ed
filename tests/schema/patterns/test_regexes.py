import gzip
import json
import re

import pytest

from toolrail.schema.patterns import (
    PatternError,
    UnsupportedPattern,
    full_language,
    pattern_matches,
    search_language,
)


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("", ["", "anything"], []),
        (r"\S", ["x", " x "], ["", " \t\n", "\ufeff", "\x1c"]),
        (r"^\d+$", ["42"], ["٤٢", "42\n"]),
        (r"^\D$", ["a"], ["1", "٤"]),
        (r"^[^\W]$", ["a"], ["é"]),
        (r"^(\s|\S)*$", ["\ufeff\x1c\n"], []),
        (r"^.$", ["é", "😀"], ["\n", "\r", "\u2028", "\ud83d"]),
        (r"^(?!\d).$", ["a"], ["1", "٤"]),
        (r"\bLIMIT\b", ["(LIMIT)"], ["UNLIMITED", "éLIMIT"]),
        (r"^(?=.*\d)(?=.*[A-Z])(?!.*\s).{8,64}$", ["Passw0rd"], ["password1", "Pass w0rd", "Pw0"]),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", ["-1.5", ".5"], ["", "-", "+."]),
        (r"(?<=^|,)a(?<!ba)", ["a", "b,a"], ["ba"]),
        (r"^[\p{Lu}\p{Script=Greek}]\P{N}$", ["Éx", "λx"], ["éx", "É٤"]),
        (r"^\p{L}\w$", ["éa"], ["éé"]),
        (r"^(?<year>\d{4})\u{1F600}\cJ[^]$", ["2024😀\n\n"], ["2024😀\n"]),
        (r"^(?<x>\uD83D\uDE00)$", ["😀"], ["\ud83d\ude00"]),
        (r"^[\w-.]+\-\_{]$", ["a-.-_{]"], ["a,-_{]"]),
        (r"^[]a]+$", ["]a"], ["b"]),
        (r"\Aa{,2}\Z", ["", "aa"], ["aaa", "aa\n"]),
        (r"^(?i)k(?-i:b)$", ["Kb", "\u212ab"], ["KB"]),
        (r"(?sx) ^ a . # any character", ["a\n"], ["a"]),
        (r"(?m)^b$", ["a\nb\nc"], ["a\rb", "ab"]),
        (r"^\uD83D\uDE00?$", [], ["", "😀"]),
        ("[]", [], ["", "a"]),
    ],
)
def test_examples(pattern, accepted, rejected):
    assert search_language(pattern).exact
    assert [text for text in accepted + rejected if pattern_matches(pattern, text)] == accepted


@pytest.mark.parametrize(
    ("pattern", "lengths", "states"),
    [
        ("^[a-z]{1,2048}$", (1, 2048), 1),
        (r"^(\d{3,1000000})$", (3, 1_000_000), 1),
        ("^id-(ab|cd){2,}!$", (8, None), 7),
        ("^[0-9a-f]{64}$", (64, 64), 1),
        (r"^(?=.*\d)(?=.*[a-z]).{8,128}$", (8, 128), 4),
        (r"^(?=.{3,253}$)([a-z]+\.)*[a-z]+$", (3, 253), 2),
    ],
)
def test_an_anchored_count_becomes_lengths(pattern, lengths, states):
    language = search_language(pattern)
    assert (language.min_length, language.max_length) == lengths
    assert len(language.dfa.table) == states


def test_upper_holds_the_final_newline_that_python_allows_past_the_length():
    language = search_language("^a{1,3}$")
    assert not language.matches("aaa\n")
    assert language.upper.matches("aaa\n")
    assert not language.upper.matches("aaaa")
    assert language.bounded == full_language("a|aa|aaa").dfa


@pytest.mark.parametrize(
    ("pattern", "longest", "extra"),
    [
        ("^a+-[a-z]{1,2048}$", "a-" + "z" * 2048, "z"),
        (r"^(\S+\s*){1,500}$", "word " * 500, "word"),
        (r"^$|^(?:\S+\s+){0,199}\S+$", "é " * 199 + "é", " é"),
    ],
    ids=["plain", "ambiguous", "disputed"],
)
def test_long_counts_that_must_be_unrolled(pattern, longest, extra):
    language = search_language(pattern)
    assert language.exact
    assert language.matches(longest)
    assert not language.matches(longest + extra)


def test_counts_that_drift_apart_between_dialects_narrow_to_ascii_with_a_note():
    language = search_language(r"^(\w+\W+){0,300}$")
    assert "ASCII" in language.how
    assert language.matches("a b, c.")
    assert not language.matches("a é ")


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("(a", "isn't closed"),
        ("a)", "no opening"),
        ("[a", "isn't closed"),
        ("[z-a]", "out of order"),
        ("*.txt", "nothing to repeat"),
        ("a{3,2}", "below its minimum"),
        ("a\\", "ends in a backslash"),
        (r"\p{Nonsense}", "unknown Unicode property"),
        (r"\u{110000}", "beyond Unicode"),
        (r"\k<x>", "no group is named"),
        ("(?Q)", "unknown kind of group"),
        (["a"], "must be a string"),
    ],
)
def test_malformed_patterns_name_the_cause(pattern, reason):
    with pytest.raises(PatternError, match=reason) as raised:
        search_language(pattern)
    assert not isinstance(raised.value, UnsupportedPattern)


@pytest.mark.parametrize(
    "pattern",
    [
        "a.{40}$",
        "((){99999}){99999}",
        "(" * 5000 + ")" * 5000,
        "a" * 100_001,
        "a{" + "9" * 5000 + "}",
    ],
    ids=["exponential", "unrolled", "deep", "long", "digits"],
)
def test_blow_ups_are_refused(pattern):
    with pytest.raises(UnsupportedPattern):
        search_language(pattern)


@pytest.mark.parametrize("opener", ["(", "(?=a|", "(?:b|"])
def test_the_deepest_nesting_fits_the_stack(opener):
    assert pattern_matches(opener * 64 + "a" + ")+" * 64, "a")


def test_catastrophic_patterns_do_not_hang():
    assert not pattern_matches("^(a+)+$", "a" * 10_000 + "!")
    with pytest.raises(UnsupportedPattern, match="steps"):
        pattern_matches(r"^(a+)+\1$", "a" * 100 + "!")


def nodes_of(value):
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from nodes_of(child)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_maskbench_patterns_compile_and_agree_with_re(shared_data):
    patterns, refused = set(), set()
    with gzip.open(shared_data / "maskbench.jsonl.gz") as lines:
        rows = [json.loads(line) for line in lines if b'"pattern' in line]
    for row in rows:
        schemas = [node for node in nodes_of(row["schema"]) if isinstance(node, dict)]
        found = {node["pattern"] for node in schemas if isinstance(node.get("pattern"), str)}
        found |= {key for node in schemas for key in node.get("patternProperties", ())}
        texts = {node for node in nodes_of(row.get("tests")) if isinstance(node, str)}
        # Short and plain: `re` may backtrack for ever, and other tests cover the dialects.
        texts = [text for text in texts if re.fullmatch("[ -~]{1,16}", text)]
        patterns |= found
        for pattern in found:
            try:
                language = search_language(pattern)
            except UnsupportedPattern:
                refused.add(pattern)
                continue
            for text in texts if r"\p" not in pattern else ():
                assert language.matches(text) == bool(re.search(pattern, text)), (pattern, text)
    assert len(patterns) > 500
    assert all(r"\1" in pattern for pattern in refused)
