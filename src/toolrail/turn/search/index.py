"""Ranking tools for a query. Everything here blocks, so it belongs on a thread."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from cachetools import LRUCache
from pydantic_core import SchemaError, SchemaValidator, core_schema

from toolrail.chat.conversation import AnyTool
from toolrail.pacing import pace
from toolrail.turn.search.words import ToolText, text_of, words_in

MAX_QUERY_LENGTH = 2000
MAX_FOUND = 5
MAX_FOUND_LENGTH = 2500
"""Of their text together, in characters. As definitions, that is about 1,000 tokens."""
LEAST_SHARE = 0.7
"""Of the best match's score. Weaker matches only cost tokens and mislead the model."""
MAX_PATTERN_LENGTH = 200
MAX_PATTERN_COPIES = 2500
MAX_PATTERN_SECONDS = 1
TEXTS_AT_ONCE = 16
MAX_CACHE_BYTES = 128 * 2**20
ENTRY_BYTES = 256  # Roughly what Python spends on a tool or a word, besides its text.


class SearchFailure(Exception):
    def __init__(self, code: str) -> None:
        self.code = code


class Index:
    def __init__(self, texts: Sequence[ToolText]) -> None:
        import bm25s  # It imports SciPy and Numba if they are there, which is slow.

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets its own to DEBUG.
        self._stop_words = frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)
        self._texts = texts
        self._positions = {text.name: at for at, text in enumerate(texts)}
        self._for_patterns = (
            [text.name for text in texts],
            [f"{text.description}\n{text.parameters}" for text in texts],
        )
        self._ids: dict[str, int] = {}
        documents = [self._document(text) for text in texts]
        self._ranker = bm25s.BM25(b=0.5)
        if self._ids:
            self._ranker.index(
                (documents, self._ids), create_empty_token=False, show_progress=False
            )
        entries, length = len(texts) + len(self._ids), sum(len("".join(each)) for each in texts)
        self.bytes = ENTRY_BYTES * (entries + 1) + 4 * (length + sum(map(len, documents)))

    def by_words(self, query: str, but: Container[str] = ()) -> tuple[str, ...]:
        scores = self._scores(query)
        if (named := self._positions.get(query.strip())) is not None:
            scores[named] = scores.max() + 1
        matches = np.flatnonzero(scores)
        ranked = matches[np.argsort(-scores[matches], kind="stable")]
        best = list(islice((at for at in ranked if self._texts[at].name not in but), MAX_FOUND))
        return self._fitting(at for at in best if scores[at] >= LEAST_SHARE * scores[best[0]])

    def by_pattern(self, pattern: str, but: Container[str] = ()) -> tuple[str, ...]:
        """Matches in names come first. Within each kind, the pattern's words decide."""
        ranked = np.argsort(-self._scores(pattern), kind="stable").tolist()
        matches, found = self._matches(_matcher(pattern), ranked), dict[int, None]()
        for at in (at for at in matches if self._texts[at].name not in but):
            found[at] = None
            if len(found) == MAX_FOUND:
                break
        is_plain = re.fullmatch(r"[\w ]+", pattern)  # Small models write keywords all the same.
        return self._fitting(found) or (self.by_words(pattern, but) if is_plain else ())

    def _matches(self, matcher: Callable[[str], bool], ranked: list[int]) -> Iterator[int]:
        deadline = time.thread_time() + MAX_PATTERN_SECONDS
        for texts in self._for_patterns:
            for start in range(0, len(ranked), TEXTS_AT_ONCE):
                pace()
                if time.thread_time() > deadline:
                    raise SearchFailure("execution_time_exceeded")
                yield from [
                    at for at in ranked[start : start + TEXTS_AT_ONCE] if matcher(texts[at])
                ]

    def _fitting(self, best: Iterable[int]) -> tuple[str, ...]:
        """The first, and those after it that keep the prompt short."""
        names, room = list[str](), MAX_FOUND_LENGTH
        for text in (self._texts[at] for at in best):
            if (length := sum(map(len, text))) <= room or not names:
                names.append(text.name)
                room -= length
        return tuple(names)

    def _document(self, text: ToolText) -> list[int]:
        """What a tool is called and what it does count twice."""
        pace()
        name, description, parameters = (
            [
                self._ids.setdefault(word, len(self._ids))
                for word in words_in(part, self._stop_words)
            ]
            for part in text
        )
        return 2 * (name + description) + parameters

    def _scores(self, query: str) -> np.ndarray:
        words = dict.fromkeys(words_in(query, self._stop_words))
        ids = [self._ids[word] for word in words if word in self._ids]
        return np.array(self._ranker.get_scores(ids)) if ids else np.zeros(len(self._texts))


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Pydantic's engine is Rust's, which never backtracks. Only counts can make it slow."""
    counts = [re.findall(r"\d+", each) for each in re.findall(r"\{[^}]*", pattern)]
    copies = math.prod(max([1, *map(int, each)]) for each in counts)
    if len(pattern) <= MAX_PATTERN_LENGTH and copies <= MAX_PATTERN_COPIES:
        with suppress(SchemaError):
            schema = core_schema.str_schema(pattern=f"(?im){pattern}", regex_engine="rust-regex")
            return SchemaValidator(schema).isinstance_python
    raise SearchFailure("invalid_tool_input")


_lock = threading.Lock()
_indexes: LRUCache[bytes, Index] = LRUCache(MAX_CACHE_BYTES, lambda index: index.bytes)


def index_of(tools: Iterable[AnyTool], salt: str = "") -> Index:
    """Only requests with the same salt share one, so its speed tells others nothing."""
    texts = []
    for tool in tools:
        pace()
        texts.append(text_of(tool))
    key = hashlib.sha256(json.dumps([salt, texts]).encode()).digest()
    with _lock:
        index = _indexes.get(key)
    if index is None:
        index = Index(texts)
        with _lock, suppress(ValueError):  # Too large for the cache.
            _indexes[key] = index
    return index
