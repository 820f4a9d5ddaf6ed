"""Tools that a model could easily take for each other."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from toolrail.schema.tools import Tool
from toolrail.tune.analysis.similarity import Neighbours, without_boilerplate, words
from toolrail.turn.spelling import words_of

SHARED_PHRASES = 0.8
SHARED_WORDS = 0.5
"""Of two descriptions, where one tool's name is the other's with a word or two more."""
_LONGEST_NAME = 16
_SYNONYMS = {
    word: group[0]
    for group in map(str.split, ("get fetch read retrieve", "search find lookup", "delete remove"))
    for word in group
}


class Lookalike(NamedTuple):
    tools: tuple[str, str]
    why: str


def lookalikes(tools: Sequence[Tool]) -> list[Lookalike]:
    """Each tool is paired with one other at most, so the list stays short."""
    tools = list({tool.name: tool for tool in tools}.values())
    names = [_meanings(words_of(tool.name) or [tool.name]) for tool in tools]
    texts = without_boilerplate([it.description or " ".join(words_of(it.name)) for it in tools])
    meanings = [_meanings(words(text)) for text in texts]
    first_named = {name: number for number, name in reversed(list(enumerate(names)))}
    phrases = Neighbours(texts, SHARED_PHRASES)

    def partner(number: int) -> tuple[int, str] | None:
        name, own = names[number], meanings[number]
        if (other := first_named[name]) != number:
            return other, "their names are nearly the same"
        for other in phrases.candidates(number):
            if phrases.similar(other, number):
                return other, "their descriptions are nearly the same"
        for other in (first_named[part] for part in _parts(name) if part in first_named):
            if len(own & meanings[other]) >= SHARED_WORDS * len(own | meanings[other]):
                return other, "their names and descriptions are much alike"
        return None

    found: dict[frozenset[int], Lookalike] = {}
    for number, tool in enumerate(tools):
        if paired := partner(number):
            other, why = paired
            pair = Lookalike((tools[other].name, tool.name), why)
            found.setdefault(frozenset((other, number)), pair)
        phrases.add(number)
    return list(found.values())


def _meanings(written: Sequence[str]) -> frozenset[str]:
    singular = (word.removesuffix("s") or word for word in written)
    return frozenset(_SYNONYMS.get(word, word) for word in singular)


def _parts(name: frozenset[str]) -> list[frozenset[str]]:
    """The name without one or two of its words."""
    listed = sorted(name) if len(name) <= _LONGEST_NAME else []
    return [name.difference(less) for count in (1, 2) for less in combinations(listed, count)]
