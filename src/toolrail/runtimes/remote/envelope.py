"""A job's recipe as bytes, from which another process makes the same matcher."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from toolrail import exact_json
from toolrail.runtimes.interface import Recipe, RollbackMatcher
from toolrail.runtimes.script import Script
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

VERSION = 1

Rebuild = Callable[[Mapping[str, Any], Vocabulary, int | None], RollbackMatcher]
"""From a source's JSON, the vocabulary and a budget to a matcher."""


@dataclass(frozen=True, slots=True)
class Scripted:
    """The source of a `Script`."""

    tokens: list[int]
    is_plain: bool = False
    tools: Sequence[Tool] = ()

    def as_json(self) -> dict[str, Any]:
        return {"script": self.tokens}


def seal(recipe: Recipe, vocabulary: Vocabulary) -> bytes:
    content = {
        "version": VERSION,
        "vocabulary": _fingerprint(vocabulary),
        "source": recipe.source.as_json(),
        "budget": recipe.budget,
        "accepted": list(recipe.accepted),
    }
    return exact_json.dumps(content).encode()


def open_envelope(envelope: bytes, vocabulary: Vocabulary, rebuild: Rebuild) -> RollbackMatcher:
    """The matcher that the recipe describes."""
    content = exact_json.loads_verbatim(envelope.decode())
    if content["version"] != VERSION:
        raise ValueError("the front end and the engine run different versions of Toolrail")
    if content["vocabulary"] != _fingerprint(vocabulary):
        raise ValueError("the front end and the engine have different tokenizers")
    source = content["source"]
    if "script" in source:
        return Script(source["script"])
    matcher = rebuild(source, vocabulary, content["budget"])
    if not all(map(matcher.accept, content["accepted"])):
        raise ValueError("the constraint refuses the tokens that the turn has so far")
    return matcher


def tools_in(envelope: bytes) -> list[Tool]:
    source = exact_json.loads_verbatim(envelope.decode())["source"]
    return [Tool(*fields) for fields in source.get("tools", ())]


@lru_cache(maxsize=4)
def _fingerprint(vocabulary: Vocabulary) -> str:
    roles = vocabulary.token_bytes, sorted(vocabulary.control_tokens), sorted(vocabulary.end_tokens)
    return hashlib.blake2b(repr(roles).encode(), digest_size=16).hexdigest()
