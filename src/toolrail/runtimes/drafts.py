"""Guesses at the next tokens, from the grammar's forced text and from the text so far.

A wrong guess costs a little arithmetic and changes nothing, so everything here is heuristic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from toolrail.constraint import Matcher
    from toolrail.vocabulary import Vocabulary

MAX_MATCH = 32  # Bytes of context that look-up compares.
MAX_PLACES = 2048  # Earlier places that look-up ranks, the latest ones.
MAX_TRIES = 48  # Distinct tokens offered to the matcher for one position.
MEMORY = 0.99  # How much of a kind's record survives each new outcome.

# Tokenizers treat the start of a text specially, so forced text is encoded after this.
_ANCHOR = "\x01"


class Kind(NamedTuple):
    """Why a token was guessed. Each kind has its own record of success."""

    source: str
    strength: int = 0
    constrained: bool = True


class Guess(NamedTuple):
    token: int
    kind: Kind


class Drafter:
    """Shared by all jobs, so that what it learns of each kind of guess carries over."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        encode: Callable[[str], Sequence[int]],
        max_tokens: int,
        pass_cost: float,
    ) -> None:
        """`pass_cost` is the fixed cost of a forward pass, in units of one more token in it."""
        self._spellings = vocabulary._tokens
        self._encode = encode
        self._tokenise = lru_cache(4096)(self._tokenise_uncached)
        self._max_tokens = max_tokens
        self._pass_cost = pass_cost
        self._records: dict[Kind, tuple[float, float]] = {}

    def new_history(self) -> History:
        return History(self._spellings)

    def draft(
        self, history: History, matcher: Matcher | None, room: int, batch_size: int
    ) -> list[Guess]:
        """Guess for as long as one more token raises the expected tokens per unit of time."""
        draft: list[Guess] = []
        reach, expected, cost = 1.0, 1.0, self._pass_cost / batch_size + 1
        length = len(history)
        for guess in self._guesses(history, matcher and matcher.fork()):
            hits, tries = self._record(guess.kind)
            reach *= hits / tries
            if reach < expected / cost or len(draft) >= min(room, self._max_tokens):
                break
            draft.append(guess)
            expected += reach
            cost += 1
        history.crop(length)
        return draft

    def learn(self, draft: Sequence[Guess], tokens: Sequence[int]) -> None:
        """Compare a draft with the tokens that the model chose."""
        for guess, token in zip(draft, tokens, strict=False):
            hits, tries = self._record(guess.kind)
            self._records[guess.kind] = (hits * MEMORY + (guess.token == token), tries * MEMORY + 1)

    def _record(self, kind: Kind) -> tuple[float, float]:
        prior = 0.95 if kind.source == "forced" else 0.3 + 0.1 * kind.strength
        return self._records.get(kind, (4 * prior, 4))

    def _guesses(self, history: History, matcher: Matcher | None) -> Iterator[Guess]:
        while True:
            for guess in self._candidates(history, matcher):
                if matcher is None or matcher.accept(guess.token):
                    break
            else:
                return
            if matcher is not None and matcher.finished:
                return  # Nothing follows an end token, so its logits are of no use.
            yield guess
            history.extend([guess.token])

    def _candidates(self, history: History, matcher: Matcher | None) -> Iterator[Guess]:
        """Candidates for the next token, best first."""
        forced = b"" if matcher is None else matcher._forced()
        tokens = self._tokenise(forced) if forced else ()
        if len(tokens) > 1:
            yield Guess(tokens[0], Kind("forced", 1))
        # The last forced token may merge with what follows, as `"` does in `",`. Look-up knows.
        for token, matched in history.continuations():
            if self._spellings[token].startswith(forced):
                source = "forced" if forced else "copied"
                yield Guess(token, Kind(source, matched.bit_length(), matcher is not None))
        if tokens:
            yield Guess(tokens[0], Kind("forced"))

    def _tokenise_uncached(self, text: bytes) -> Sequence[int]:
        """`text` as the model would write it in the middle of a turn, or nothing."""
        tokens = self._encode(_ANCHOR + text.decode(errors="ignore"))
        spelled = b""
        for start in reversed(range(len(tokens))):
            spelled = self._spellings[tokens[start]] + spelled
            if spelled == text:
                return tokens[start:]
        return ()


class History:
    """A job's prompt and output, searchable by bytes.

    Matching bytes rather than tokens lets `"Paris` continue as ` Paris` did in the user's text.
    """

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self._spellings = spellings
        self._tokens: list[int] = []
        self._text = bytearray(MAX_MATCH)
        self._ends = np.zeros(0, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._tokens)

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = [self._spellings[token] for token in tokens]
        ends = len(self._text) + np.cumsum([len(piece) for piece in pieces], dtype=np.int64)
        self._ends = np.concatenate([self._ends, ends])
        self._text += b"".join(pieces)
        self._tokens += tokens

    def crop(self, length: int) -> None:
        del self._tokens[length:]
        self._ends = self._ends[:length]
        del self._text[self._ends[-1] :]

    def continuations(self) -> list[tuple[int, int]]:
        """Tokens that followed the present ending before, each with the bytes that matched."""
        text = np.frombuffer(self._text, dtype=np.uint8)
        places = np.flatnonzero(text[self._ends[:-1] - 1] == text[-1])[-MAX_PLACES:]
        back = np.arange(1, MAX_MATCH + 1)
        equal = text[self._ends[places, None] - back] == text[-back]
        lengths = equal.cumprod(axis=1).sum(axis=1)
        longest: dict[int, int] = {}
        votes: Counter[int] = Counter()
        for place, length in zip(places.tolist(), lengths.tolist(), strict=True):
            token = self._tokens[place + 1]
            longest[token] = max(longest.get(token, 0), length)
            votes[token] += 1
        return sorted(longest.items(), key=lambda item: (-item[1], -votes[item[0]]))[:MAX_TRIES]
