"""Seeded random patterns, judged by Python's `re` and by node's RegExp."""

import itertools
import json
import os
import random
import re
import shutil
import subprocess

import pytest

from toolrail.schema.patterns import (
    PatternError,
    UnsupportedPattern,
    backtracking,
    full_language,
    pattern_matches,
    search_language,
)
from toolrail.schema.patterns.parser import parse
from toolrail.schema.patterns.tree import Dialect

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SEED = int(os.environ.get("TOOLRAIL_SEED", "0"))

ATOMS = [*"aab1 .é", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\n", r"\u0661"]
ATOMS += ["[ab]", "[^a]", "[a-z]", r"[^\w]", r"[\s\d]", r"[^\S\n]"]
ASSERTIONS = ["^", "$", r"\b", r"\B"]
QUANTIFIERS = ["*", "+", "?", "*?", "+?", "{2}", "{2,}", "{0,2}", "{1,3}?", "{0,5}", "{1,7}"]
# Each kind of character on which the dialects differ, among ordinary ones.
CHARS = "aaabb11 -\n\ré١\ufeff\x1c"

SYNTAX = r"""
    a b A k 1 - , ( ( ) ) ) [ [ ] ] [^ { } {1} {,2} {1,} {,} {2,1} * + ? | | ^ $ . \ \d \W \s
    \b \B \A \Z \1 \2 \0 \01 \141 \8 \x61 \x6 \u0061 \U00000061 \u{61} \cA \c \a \- \] \. \p{L} \p
    \N{DASH} \ud83d\ude00 \ud83d (?: (?= (?! (?<= (?<! (?P<n> (?<n> (?P=n) \k<n> (?# (?> (?i) (?s)
    (?m) (?x) (?a) (?i: (?-i: (?u: (? # a-z A-Z é ı
"""

NODE_SCRIPT = """
const cases = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(cases.map(([pattern, texts]) => {
  const regex = new RegExp(pattern, "u");
  return texts.map((text) => regex.test(text));
})));
"""


def random_pattern(rng, depth=2):
    items = []
    for _ in range(rng.randint(1, 3)):
        roll = rng.random()
        if roll < 0.15:
            items.append(rng.choice(ASSERTIONS))
        elif roll < 0.25 and depth:
            items.append(f"(?{rng.choice('=!')}{random_pattern(rng, depth - 1)})")
        elif roll < 0.32:
            body = rng.choice(["", "^", "(?<!b)"]) + "".join(
                rng.choices(ATOMS, k=rng.randint(1, 2))
            )
            items.append(f"(?<{rng.choice('=!')}{body})")
        else:
            grouped = roll < 0.55 and depth
            atom = f"({random_pattern(rng, depth - 1)})" if grouped else rng.choice(ATOMS)
            items.append(atom + (rng.choice(QUANTIFIERS) if rng.random() < 0.5 else ""))
    alternative = f"|{random_pattern(rng, depth - 1)}" if depth and rng.random() < 0.25 else ""
    return "".join(items) + alternative


def random_texts(rng, chars, count=50):
    alphabets = (rng.sample(chars, rng.choice([1, 2, 3, 6])) for _ in range(count))
    return ["", *("".join(rng.choices(few, k=rng.randint(1, 8))) for few in alphabets)]


def random_cases(count):
    rng = random.Random(SEED)
    for _ in range(count):
        pattern = random_pattern(rng)
        sized = f"^(?={rng.choice(ATOMS)}{rng.choice(QUANTIFIERS)}$){pattern}"
        yield rng.choice([pattern, f"^(?:{pattern})$", sized]), random_texts(rng, CHARS)


def ask_node(cases):
    if shutil.which("node") is None:
        pytest.skip("node isn't installed")
    command = ["node", "-e", NODE_SCRIPT]
    return json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))


def test_language_is_what_both_engines_accept_and_upper_what_either_does():
    cases, judged = list(random_cases(400)), 0
    for (pattern, texts), verdicts in zip(cases, ask_node(cases), strict=True):
        try:
            language = search_language(pattern)
            upper = language.upper
        except UnsupportedPattern:
            continue
        judged += 1
        for text, ecma in zip(texts, verdicts, strict=True):
            python = re.search(pattern, text) is not None
            assert upper.matches(text) == (ecma or python), (pattern, text)
            if language.matches(text):
                assert ecma and python, (pattern, text)
            elif language.exact and not {"\ufeff", "\x1c"} & set(text):
                assert not (ecma and python), (pattern, text)
    assert judged > 0.98 * len(cases)


def test_backtracking_agrees_with_each_engine():
    cases = list(random_cases(60))
    for (pattern, texts), verdicts in zip(cases, ask_node(cases), strict=True):
        tree = parse(pattern)
        for text, ecma in zip(texts, verdicts, strict=True):
            if len(text) < 6:
                python = re.search(pattern, text) is not None
                assert backtracking.search(tree, Dialect.ECMA, text) == ecma, (pattern, text)
                assert backtracking.search(tree, Dialect.PYTHON, text) == python, (pattern, text)


def test_full_match_agrees_with_re_where_dialects_do():
    rng = random.Random(SEED)
    texts = [
        "".join(chars) for size in range(1, 5) for chars in itertools.product("ab1 ", repeat=size)
    ]
    for _ in range(200):
        pattern = random_pattern(rng, depth=1)
        language, compiled = full_language(pattern), re.compile(pattern)
        for text in texts:
            assert language.matches(text) == bool(compiled.fullmatch(text)), (pattern, text)


def test_random_syntax_is_refused_cleanly_or_read_no_wider_than_re():
    rng = random.Random(SEED)
    compared, pieces = 0, [*SYNTAX.split(), " ", "\n"]
    for _ in range(4000):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        try:
            compiled = re.compile(pattern)
        except re.error:
            compiled = None
        try:
            language = search_language(pattern)
        except UnsupportedPattern:
            continue
        except PatternError:
            assert compiled is None, pattern
            continue
        if compiled:
            compared += 1
            for text in random_texts(rng, [*"aAbkKK1 \n-]{,}\a\x01éÉıIi😀", *pattern], 15):
                python = compiled.search(text) is not None
                assert language.matches(text) <= python <= language.upper.matches(text), (
                    pattern,
                    text,
                )
    assert compared > 500


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(a|b)\1$",
        r"(?P<x>[ab]+)1(?P=x)$",
        r"^(?:(a)|b)\1?1",
        r"^(?=(a+?))\1b",
        r"(?i)^(.)\1",
        r"^a*+a|^b++1",
        r"^(?>ab|a)b",
        r"(?<=\ba)b",
    ],
)
def test_patterns_without_an_automaton_still_validate(pattern):
    with pytest.raises(UnsupportedPattern):
        search_language(pattern)
    for size in range(5):
        for text in map("".join, itertools.product("abA1", repeat=size)):
            assert pattern_matches(pattern, text) == bool(re.search(pattern, text)), text
