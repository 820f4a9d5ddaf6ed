"""How a job's recipe travels to the engine core, inside a request's `extra_args`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from toolrail import exact_json
from toolrail.runtimes.interface import Recipe, RollbackMatcher
from toolrail.runtimes.script import Script
from toolrail.vocabulary import Vocabulary

KEY = "toolrail"
VERSION = 1

Rebuild = Callable[[Mapping[str, Any], Vocabulary, int | None], RollbackMatcher]
"""From a source's JSON, the vocabulary and a budget to a matcher."""


@dataclass(frozen=True, slots=True)
class Scripted:
    """The source of a `Script`."""

    tokens: list[int]

    def as_json(self) -> dict[str, Any]:
        return {"script": self.tokens}


def seal(recipe: Recipe, vocabulary: Vocabulary) -> dict[str, bytes]:
    content = {
        "version": VERSION,
        "vocabulary": _fingerprint(vocabulary),
        "source": recipe.source.as_json(),
        "budget": recipe.budget,
        "accepted": list(recipe.accepted),
    }
    return {KEY: exact_json.dumps(content).encode()}


def take_envelope(extra_args: dict[str, Any] | None) -> bytes | None:
    """Remove our envelope, which vLLM would otherwise copy to every worker.

    vLLM's clients can set `extra_args` too, but only to what JSON can hold, and that has no bytes.
    """
    if extra_args and isinstance(envelope := extra_args.get(KEY), bytes):
        del extra_args[KEY]
        return envelope
    return None


def open_envelope(envelope: bytes, vocabulary: Vocabulary, rebuild: Rebuild) -> RollbackMatcher:
    """The matcher that the recipe describes."""
    content = exact_json.loads_verbatim(envelope.decode())
    if content["version"] != VERSION:
        raise ValueError("the front end and the engine core run different versions of Toolrail")
    if content["vocabulary"] != _fingerprint(vocabulary):
        raise ValueError("the front end and the engine core have different tokenizers")
    source = content["source"]
    if "script" in source:
        return Script(source["script"])
    matcher = rebuild(source, vocabulary, content["budget"])
    if not all(map(matcher.accept, content["accepted"])):
        raise ValueError("the constraint refuses the tokens that the turn has so far")
    return matcher


@lru_cache(maxsize=4)
def _fingerprint(vocabulary: Vocabulary) -> str:
    roles = vocabulary.token_bytes, sorted(vocabulary.control_tokens), sorted(vocabulary.end_tokens)
    return hashlib.blake2b(repr(roles).encode(), digest_size=16).hexdigest()
