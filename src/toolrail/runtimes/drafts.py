"""Guesses at the next tokens, from the grammar's forced text and from the text so far.

A wrong guess costs a little arithmetic and changes nothing, so everything here is heuristic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from toolrail.runtimes.history import History
from toolrail.runtimes.interface import DraftingMatcher
from toolrail.vocabulary import Vocabulary

MAX_COPIES = 2  # Candidates that look-up offers for one position.
MEMORY = 0.99  # How much of a kind's record survives each new outcome.
PRIOR_WEIGHT = 2  # How many outcomes a kind's first estimate is worth.
RECENT_PASSES = 16
LOOKAHEAD = 64  # Bytes of forced text tokenised to find its first token.
VALUE_ENDINGS = (b",", b"}", b'",', b'"}', b'"]')


class Kind(NamedTuple):
    """The circumstances of a guess. Each kind has its own record of success."""

    source: str  # "forced", "copied", "runner-up" or "ending"
    strength: int  # The logarithm of the bytes that look-up matched.
    free: bool  # The mask allows most tokens, as in prose or inside a string.
    before: str
    after: str


class Draft(NamedTuple):
    tokens: Sequence[int] = ()
    candidates: Sequence[Sequence[tuple[int, Kind]]] = ()
    """All that were considered for each position, and for the one where the draft stopped."""


class Drafter:
    """Shared by all jobs, so that what it learns of each kind of guess carries over."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        encode: Callable[[str], Sequence[int]],
        max_tokens: int,
        pass_cost: float,
        lone_cost: float | None = None,
    ) -> None:
        """`pass_cost` is the fixed cost of a forward pass, in units of one more token in it.

        `lone_cost` is the whole cost of a pass of one token, where that has a faster kernel.
        """
        self._spellings = vocabulary.token_bytes
        self._controls = vocabulary.control_tokens
        self._encode = lru_cache(4096)(encode)
        self._max_tokens = max_tokens
        self._pass_cost = pass_cost
        self._lone_cost = lone_cost
        self._gained = self._fed = 2.0  # Tokens per job and pass, recently.
        self._records: dict[Kind, tuple[float, float]] = {}
        self._mask = np.zeros((len(vocabulary) + 31) // 32, dtype=np.int32)

    def new_history(self) -> History:
        return History(self._spellings)

    def draft(
        self, history: History, matcher: DraftingMatcher | None, room: int, batch_size: int
    ) -> Draft:
        """Guess for as long as one more token is likely enough to repay its arithmetic."""
        matcher = None if matcher is None else matcher.fork()
        length = len(history)
        tokens: list[int] = []
        considered = []
        # Feeding a token costs one unit, and recent passes show how many tokens a unit earns.
        break_even = self._gained / (self._pass_cost / batch_size + self._fed)
        if lone_cost := batch_size == 1 and self._lone_cost:
            break_even = max(break_even, 1 / lone_cost)
        reach = expected = 1.0
        while len(tokens) < min(room, self._max_tokens):
            if not (candidates := self._candidates(history, matcher)):
                break
            considered.append(candidates)
            token, kind = max(candidates, key=lambda candidate: self._chance(candidate[1]))
            reach *= self._chance(kind)
            if reach < break_even:
                break
            # Nothing follows an end token, so there is no use in feeding one.
            if matcher is not None and (not matcher.accept(token) or matcher.finished):
                break
            tokens.append(token)
            expected += reach
            history.extend([token])
        history.crop(length)
        if lone_cost and expected * lone_cost < self._pass_cost + len(tokens) + 1:
            return Draft((), considered[:1])
        return Draft(tokens, considered)

    def learn(self, draft: Draft, chosen: Sequence[int]) -> None:
        """Score every candidate, used or not, against the tokens that the model chose."""
        self._gained += (len(chosen) - self._gained) / RECENT_PASSES
        self._fed += (len(draft.tokens) + 1 - self._fed) / RECENT_PASSES
        for candidates, choice in zip(draft.candidates, chosen, strict=False):
            for token, kind in candidates:
                hits, tries = self._records.get(kind, (0, 0))
                self._records[kind] = (hits * MEMORY + (token == choice), tries * MEMORY + 1)

    def _chance(self, kind: Kind) -> float:
        prior = {"forced": 0.95, "copied": 0.4 + 0.08 * kind.strength}.get(kind.source, 0.4)
        hits, tries = self._records.get(kind, (0, 0))
        return (hits + prior * PRIOR_WEIGHT) / (tries + PRIOR_WEIGHT)

    def _candidates(
        self, history: History, matcher: DraftingMatcher | None
    ) -> list[tuple[int, Kind]]:
        if matcher is None:
            self._mask.fill(-1)
        else:
            matcher.fill_mask(self._mask)
        free = 2 * int(np.count_nonzero(self._mask)) > len(self._mask)
        before = self._category(history.last, -1)
        return [
            (token, Kind(source, strength, free, before, self._category(token, 0)))
            for token, source, strength in self._sources(history, matcher)
        ]

    def _sources(
        self, history: History, matcher: DraftingMatcher | None
    ) -> Iterator[tuple[int, str, int]]:
        forced = b"" if matcher is None else matcher._forced()
        token = self._first_token(history, forced) if forced else None
        if token is not None:
            if self._spellings[token] != forced:
                yield token, "forced", 1
                return
            # The last forced token may merge with what follows, as `"` does in `",`.
            yield token, "forced", 0
        copies = (
            (token, matched.bit_length())
            for token, matched in history.continuations().items()
            if self._allows(token) and self._spellings[token].startswith(forced)
        )
        for rank, (token, strength) in enumerate(islice(copies, MAX_COPIES)):
            yield token, "runner-up" if rank else "copied", strength
        if matcher is not None and (token := self._value_ending(history, matcher)) is not None:
            yield token, "ending", 0

    def _value_ending(self, history: History, matcher: DraftingMatcher) -> int | None:
        """The token that would end the present value, and begin what the grammar then forces."""
        for ending in VALUE_ENDINGS:
            token = self._first_token(history, ending)
            if token is not None and self._allows(token):
                trial = matcher.fork()
                if trial.accept(token) and (forced := trial._forced()):
                    return self._first_token(history, self._spellings[token] + forced)
        return None

    def _first_token(self, history: History, text: bytes) -> int | None:
        """How the tokenizer would begin `text` here, if the mask allows that."""
        text = text[:LOOKAHEAD].decode(errors="ignore").encode()
        # Where the last token would merge with the text, a neutral context has to do.
        for context in (self._spellings[history.last], b"0"):
            tokens = self._encode((context + text).decode(errors="ignore"))
            spelled = b""
            for token in reversed(tokens):
                spelled = self._spellings[token] + spelled
                if spelled == text:
                    return token if self._allows(token) else None
        return None

    def _allows(self, token: int) -> bool:
        return bool(self._mask[token >> 5] >> (token & 31) & 1)

    def _category(self, token: int, end: int) -> str:
        """What sort of character is at one end of a token."""
        if token in self._controls or not self._spellings[token]:
            return "control"
        byte = bytes([self._spellings[token][end]])
        if byte.isalnum() or not byte.isascii():
            return "word"
        return "space" if byte.isspace() else "quote" if byte == b'"' else "punctuation"
