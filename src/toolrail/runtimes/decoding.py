"""One job's progress: what to feed the model next, and what to make of its logits."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from toolrail.runtimes.backend import Cache, Logits
from toolrail.runtimes.interface import DraftingMatcher, Job, Step
from toolrail.runtimes.sampler import Mask, Sampler, allows, log_probabilities, removed_by


class Decoding:
    def __init__(self, job: Job, cache: Cache, vocabulary_size: int, context_length: int) -> None:
        self.job = job
        self.cache = cache
        self.tokens = list(job.prompt)
        self.cached_tokens = 0
        self.drafting_matcher = job.matcher if isinstance(job.matcher, DraftingMatcher) else None
        self.takes_drafts = job.matcher is None or self.drafting_matcher is not None
        self._limit = min(len(job.prompt) + job.max_tokens, context_length)
        self._ended = False
        self._sampler = Sampler(job.sampling, job.prompt)
        self._vocabulary_size = vocabulary_size
        self._mask = np.zeros((vocabulary_size + 31) // 32, dtype=np.int32)
        self._mask_seconds = 0.0
        self._removed: float | None = None
        self._wanted: int | None = None

    @property
    def room(self) -> int:
        """How many more tokens may be generated."""
        return 0 if self._ended else self._limit - len(self.tokens)

    @property
    def prompt_left(self) -> int:
        return max(len(self.job.prompt) - len(self.cache.tokens), 0)

    def verify(self, rows: Logits, draft: Sequence[int]) -> Iterator[Step]:
        """Sample a token from each row for as long as the samples agree with the draft.

        The draft only decides which rows exist. It never takes part in a choice.
        """
        for row, guess in zip(rows, [*draft, None], strict=True):
            # Models pad their output layer with ids that the tokenizer lacks.
            step = self._step(row[: self._vocabulary_size], guess)
            yield step
            if not step.drafted or not self.room:
                break
        self.cache.crop(len(self.tokens) - 1)

    def _step(self, logits: Logits, guess: int | None) -> Step:
        self._mask_seconds, self._wanted = 0.0, None
        token, budget_forced = self._choose(logits)
        self.tokens.append(token)
        self._sampler.advance(token)
        matcher = self.job.matcher
        self._ended = token in self.job.end_tokens or (matcher is not None and matcher.finished)
        step = Step(
            token,
            cached_tokens=self.cached_tokens,
            budget_forced=budget_forced,
            mask_seconds=self._mask_seconds,
            drafted=token == guess,
            removed=self._removed,
        )
        if self._wanted is not None:
            wanted = self._scored(Step(self._wanted, removed=self._removed), logits)
            step = replace(step, wanted=wanted)
        return self._scored(step, logits)

    def _scored(self, step: Step, logits: Logits) -> Step:
        if (top := self.job.sampling.top_logprobs) is None:
            return step
        logprob, likeliest = log_probabilities(logits, step.token, top)
        return replace(step, logprob=logprob, top_logprobs=likeliest)

    def _choose(self, logits: Logits) -> tuple[int, bool]:
        """The next token, and whether the budget overruled the model's first choice."""
        matcher = self.job.matcher
        if matcher is None:
            return self._sampler.draw(logits), False
        drafting = self.drafting_matcher
        self._fill(drafting._fill_unbudgeted if drafting else matcher.fill_mask)
        self._removed = removed_by(self._mask, logits)
        token = self._sampler.draw(logits, None if self.job.shows_wanted else self._mask)
        if not allows(self._mask, token):
            self._wanted, token = token, self._sampler.draw(logits, self._mask)
        if matcher.accept(token):
            return token, False
        self._fill(matcher.fill_mask)
        token = self._sampler.draw(logits, self._mask)
        if not matcher.accept(token):
            raise RuntimeError(f"the matcher refused token {token}, which its mask allows")
        return token, True

    def _fill(self, fill: Callable[[Mask], None]) -> None:
        start = time.perf_counter()
        fill(self._mask)
        self._mask_seconds += time.perf_counter() - start
