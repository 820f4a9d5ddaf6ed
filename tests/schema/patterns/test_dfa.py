"""The algebra, against Python's sets over all short texts."""

import itertools
import random
import weakref

import pytest
from cachetools import LRUCache

from toolrail.schema.patterns import (
    ANY,
    UnsupportedPattern,
    caching,
    from_lengths,
    from_words,
    full_language,
    without,
)

LONGEST = 6
TEXTS = {"".join(text) for n in range(LONGEST + 1) for text in itertools.product("ab😀", repeat=n)}
PATTERNS = ["", "[]", "a*", "(ab)*", "(a|b)*a.?", "(aaa)*|(bb)*", "a?😀+b", "[ab😀]*", "[^a]{2}b*"]


def dfa(pattern):
    return full_language(pattern).bounded


def members(automaton):
    return {text for text in TEXTS if automaton.matches(text)}


@pytest.mark.parametrize(("left", "right"), list(itertools.combinations(PATTERNS, 2)))
def test_operators_are_those_of_sets(left, right):
    a, b = dfa(left), dfa(right)
    assert members(a & b) == members(a) & members(b)
    assert members(a | b) == members(a) | members(b)
    assert members(a - b) == members(a) - members(b)
    assert members(~a) == TEXTS - members(a)
    # Equal languages are equal automata, however they were reached.
    assert ~(~a & ~b) == a | b == dfa(f"{left}|{right}")
    assert hash((a - b) | (a & b)) == hash(a)
    assert (a | ~a).is_universal
    assert (a & ~a).table == ()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_shortest_and_count_agree_with_enumeration(pattern):
    automaton = dfa(pattern) & dfa("[ab😀]*")
    sizes = [len(text) for text in members(automaton)]
    for low, high in itertools.product(range(LONGEST + 1), repeat=2):
        within = [size for size in sizes if low <= size <= high]
        assert automaton.shortest(low, high) == min(within, default=None)
        for limit in (1, 5, 10_000):
            assert automaton.count(limit, low, high) == min(len(within), limit)


def test_huge_bounds_are_not_unrolled():
    automaton = dfa("(a{7})*|(b{11})*")
    assert automaton.shortest(10**12) == 10**12 + 6
    assert automaton.shortest(10**12, 10**12 + 5) is None
    assert automaton.count(100, 77 * 10**9, 77 * 10**9 + 7) == 3
    assert automaton.count(10**9) == 10**9


def test_surrogates_are_not_characters():
    assert ANY.count(10**9, 1, 1) == 0x110000 - 0x800
    assert not (~from_words(["a"])).matches("\ud800")
    assert from_words(["a\ud800"]).is_empty


def test_constructors():
    rng = random.Random(0)
    short = sorted(text for text in TEXTS if len(text) < 5)
    for _ in range(40):
        words = rng.sample(short, rng.randint(0, 4))
        assert members(from_words(words)) == set(words)
        assert from_words(words).count(99) == len(words)
        clean = {text for text in TEXTS if not any(word in text for word in words)}
        assert members(without(*words)) == clean
    assert from_lengths(2, 3) == dfa("[^][^][^]?")
    assert from_lengths(0, None) == without() == ANY
    assert from_lengths(3, 2).is_empty
    assert weakref.ref(ANY)() is ANY


def test_many_words():
    words = [f"{number:x}-item-{number * 7919 % 10_007}" for number in range(5000)]
    others = ~from_words(words)
    assert not any(map(others.matches, words))
    assert others.matches(words[0] + "!")


def test_limits():
    with pytest.raises(UnsupportedPattern, match="states"):
        from_lengths(0, 10**9)
    with pytest.raises(UnsupportedPattern, match="states"):
        dfa("(a{499})*") & dfa("(a{503})*")


def test_the_cache_drops_its_oldest_entries(monkeypatch):
    monkeypatch.setattr(caching, "_entries", LRUCache(20_000, caching._entries.getsizeof))
    first = without("first")
    assert without("first") is first
    for number in range(100):
        without(str(number))
    assert without("first") is not first
