"""How many tokens to guess, given their chances and what a pass costs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolrail.runtimes.drafts.candidates import CandidateFinder
from toolrail.runtimes.drafts.chances import Candidates, Chances
from toolrail.runtimes.drafts.history import History
from toolrail.runtimes.interface import DraftingMatcher
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

SURE_TOKEN_PASSES = 0.05  # Even a sure token costs part of a pass, since drafts are cut short.
HOPE = 0.5  # The passes that a guess is taken to save, before what follows it is known.
MAX_SALTS = 64
EARLIER_TOKENS = 2048  # Remembered for each salt,
OUTPUT_TOKENS = 256  # from the end of each output, which is where its calls are.


class Draft(NamedTuple):
    tokens: Sequence[int] = ()
    candidates: Sequence[Candidates] = ()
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
        self._vocabulary = vocabulary
        self._finder = CandidateFinder(vocabulary, encode)
        self._chances = Chances()
        self._max_tokens = max_tokens
        self._pass_cost = pass_cost
        self._lone_cost = lone_cost
        self._earlier: dict[str, list[int]] = {}  # Least recently used first.

    def new_history(self, salt: str = "", tools: Sequence[Tool] = ()) -> History:
        return History(self._vocabulary, self._earlier.get(salt, ()), tools)

    def remember(self, output: Sequence[int], salt: str) -> None:
        """Let later jobs with this salt, and no others, guess from a finished output."""
        tokens = [*self._earlier.pop(salt, ()), *output[-OUTPUT_TOKENS:]]
        self._earlier[salt] = tokens[-EARLIER_TOKENS:]
        if len(self._earlier) > MAX_SALTS:
            del self._earlier[next(iter(self._earlier))]

    def draft(
        self, history: History, matcher: DraftingMatcher | None, room: int, batch_size: int
    ) -> Draft:
        """Follow the likeliest tokens, and cut where the expected saving is greatest.

        A right guess costs nothing, as it had to be fed anyway, and a wrong one costs a unit. What
        a guess buys is the next position for free, which is worth a pass if that is hard to guess.
        """
        matcher = None if matcher is None else matcher.fork()
        length, share = len(history), self._pass_cost / batch_size
        tokens: list[int] = []
        considered: list[Candidates] = []
        reaches, savings = [1.0], [0.0]  # For each length of the draft.
        while True:
            considered.append(self._finder.find(history, matcher))
            token, chance = self._likeliest(considered[-1], matcher)
            if tokens:
                passes = 1 - chance + SURE_TOKEN_PASSES
                savings.append(savings[-1] + _saving(reaches[-1], passes * share))
            reach = reaches[-1] * chance
            if len(tokens) >= min(room, self._max_tokens) or _saving(reach, HOPE * share) <= 0:
                break
            tokens.append(token)
            reaches.append(reach)
            history.extend([token])
        history.crop(length)
        count = savings.index(max(savings))
        lone_cost = batch_size == 1 and self._lone_cost
        if lone_cost and sum(reaches[: count + 1]) * lone_cost < self._pass_cost + count + 1:
            count = 0
        return Draft(tokens[:count], considered[: count + 1])

    def learn(self, draft: Draft, chosen: Sequence[int]) -> None:
        """Score every candidate, used or not, against the tokens that the model chose."""
        for candidates, token in zip(draft.candidates, chosen, strict=False):
            self._chances.learn(candidates, token)

    def _likeliest(
        self, candidates: Candidates, matcher: DraftingMatcher | None
    ) -> tuple[int, float]:
        """The token and its chance, which is 0 if there is no use in feeding it."""
        chances = self._chances.of(candidates)
        token, chance = max(chances.items(), key=lambda item: item[1], default=(0, 0.0))
        if chance and matcher is not None and (not matcher.accept(token) or matcher.finished):
            return token, 0.0
        return token, chance


def _saving(reach: float, worth: float) -> float:
    """What one more guess is expected to save, if the draft is right up to it with this chance."""
    return reach * worth - (1 - reach)
