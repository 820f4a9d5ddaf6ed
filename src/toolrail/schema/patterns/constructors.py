"""Automata that need no regular expression."""

from __future__ import annotations

from collections.abc import Iterable

from toolrail.schema.patterns.caching import cached
from toolrail.schema.patterns.charsets import Alphabet, divide, span
from toolrail.schema.patterns.dfa import ANY, Dfa
from toolrail.schema.patterns.limits import Work, check_states
from toolrail.schema.patterns.minimize import Edges

__all__ = ["ANY", "from_lengths", "from_words", "without"]


def from_words(words: Iterable[str]) -> Dfa:
    """Exactly these texts. One with a lone surrogate is no text, and is left out."""
    distinct = set(words)
    alphabet, class_of = _alphabet_of(distinct)
    work = Work()
    children: dict[tuple[int, str], int] = {}
    edges: list[Edges] = [{}]
    accepting = [False]
    for word in distinct:
        state = 0
        for char in word:
            child = children.setdefault((state, char), len(edges))
            if child == len(edges):
                work.spend(20)
                edges.append({})
                accepting.append(False)
                if class_of[char]:
                    edges[state][child] = class_of[char]
            state = child
        accepting[state] = True
    return Dfa.from_edges(alphabet, edges, accepting)


@cached
def without(*substrings: str) -> Dfa:
    """The texts that contain none of the substrings."""
    if "" in substrings:
        return ~ANY
    alphabet, class_of = _alphabet_of(substrings)
    others = alphabet.scalars - sum(class_of.values())
    prefixes = {substring[:length] for substring in substrings for length in range(len(substring))}

    def moves(tail: str) -> Iterable[tuple[str, int]]:
        """A state is the longest tail of the text that could still grow into a substring."""
        yield "", others
        for char, classes in class_of.items():
            text = tail + char
            if classes and not text.endswith(substrings):
                while text and text not in prefixes:
                    text = text[1:]
                yield text, classes

    return Dfa.explore(alphabet, "", moves, lambda _: True)


@cached
def from_lengths(min_length: int, max_length: int | None) -> Dfa:
    """The texts within the bounds, at the price of one state a character."""
    last = min_length if max_length is None else max_length
    check_states(last + 1)
    alphabet, _ = _alphabet_of(())
    edges = [{length + 1: alphabet.scalars} for length in range(last)]
    edges.append({last: alphabet.scalars} if max_length is None else {})
    return Dfa.from_edges(alphabet, edges, [length >= min_length for length in range(last + 1)])


def _alphabet_of(words: Iterable[str]) -> tuple[Alphabet, dict[str, int]]:
    sets = {char: span(ord(char), ord(char)) for char in set("".join(words))}
    alphabet, members = divide(sets.values(), Work())
    return alphabet, {char: members[chars] for char, chars in sets.items()}
