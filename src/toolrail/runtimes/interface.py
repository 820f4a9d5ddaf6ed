"""What generation needs from a runtime: tokens in, tokens out."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from threading import Event

    from toolrail.chat.controls import Encoder
    from toolrail.runtimes.branches import Branches
    from toolrail.runtimes.sampler import Mask
    from toolrail.sampling.automaton_position import AutomatonPosition
    from toolrail.schema import Tool
    from toolrail.vocabulary import Vocabulary


class OverloadedError(RuntimeError):
    """The runtime's queue is full."""


class TextTools(NamedTuple):
    """What turns a model's text into tokens and back. It is loaded before the weights."""

    tokenizer: Any
    vocabulary: Vocabulary
    encoder: Encoder | None = None
    """For a tokenizer that only renders the template."""


class TokenMatcher(Protocol):
    """All that a runtime needs to mask a job."""

    @property
    def finished(self) -> bool: ...
    def fill_mask(self, mask: Mask) -> None: ...
    def accept(self, token: int) -> bool: ...


class RollbackMatcher(TokenMatcher, Protocol):
    """Can follow an engine's own drafts."""

    def fork(self) -> RollbackMatcher: ...
    def rollback(self, n: int = 1) -> None: ...


@runtime_checkable
class DraftingMatcher(RollbackMatcher, Protocol):
    """Gets our drafts, and may have a budget. `isinstance` is slow on it, so ask once a job."""

    def fork(self) -> DraftingMatcher: ...
    def _forced(self) -> bytes: ...
    def _fill_unbudgeted(self, mask: Mask, /) -> None: ...


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    min_p: float = 0.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    top_logprobs: int | None = None
    """None reports no log-probabilities; 0 reports only the chosen token's."""


class Source(Protocol):
    @property
    def is_plain(self) -> bool:
        """Whether its masks only keep markup out of text, and so seldom refuse a token."""
        ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    def as_json(self) -> Mapping[str, Any]:
        """What a constraint is compiled from."""
        ...


@dataclass(frozen=True, slots=True)
class Recipe:
    """How to make a job's matcher again, for a runtime that masks in another process."""

    source: Source
    budget: int | None = None
    accepted: Sequence[int] = ()


@dataclass(frozen=True, slots=True)
class Job:
    prompt: Sequence[int]
    max_tokens: int
    end_tokens: frozenset[int]
    sampling: Sampling = field(default_factory=Sampling)
    matcher: TokenMatcher | None = None
    """The runtime advances it, so pass a fork. None decodes freely."""
    recipe: Recipe | None = None
    """Without a `matcher`, it only guides drafts."""
    automaton_position: AutomatonPosition | None = None
    """The matcher's constraint as an automaton, for a runtime that `FillsCanvas`."""
    shows_wanted: bool = False
    """For a runtime that `ShowsLogits`: draw first without the mask, and report what it refuses."""
    cache_salt: str = ""
    """Only jobs with the same salt share a prefix cache."""

    @property
    def tools(self) -> Sequence[Tool]:
        """Their schemas suggest drafts."""
        return self.recipe.source.tools if self.recipe else ()


@dataclass(frozen=True, slots=True)
class Step:
    """One generated token. The end token is a step too."""

    token: int
    cached_tokens: int = 0
    """How much of the prompt was not computed again."""
    budget_forced: bool = False
    """The model's own choice here was valid, but would not have finished within the budget."""
    logprob: float | None = None
    """Under the model's own distribution: before penalties, the mask and temperature."""
    top_logprobs: Sequence[tuple[int, float]] = ()
    mask_seconds: float = 0.0
    """The time spent filling masks for this step."""
    removed: float | None = None
    """The probability that the model gave to what the mask forbade, whatever the budget."""
    drafted: bool = False
    """A draft had guessed this token, which saved a forward pass."""
    wanted: Step | None = None
    """The model's own step, where the mask refused it."""


class Runtime(Protocol):
    @property
    def context_length(self) -> int: ...

    def generate(self, job: Job) -> AsyncGenerator[Step, None]:
        """Yield up to an end token or `max_tokens`. Closing the generator stops the work."""
        ...

    def close(self) -> None: ...


@runtime_checkable
class FillsCanvas(Protocol):
    """A runtime that writes many positions at once, and so follows an automaton, not masks."""

    @property
    def canvas(self) -> int:
        """The most tokens in a turn."""
        ...


@runtime_checkable
class ShowsLogits(Protocol):
    """A runtime whose steps say what the masks removed, and what the model wanted."""

    @property
    def max_branches(self) -> int:
        """The most sequences that `branches` may be given at once. 0 if there is no such model."""
        ...

    def branches(
        self,
        prompt: Sequence[int],
        stop: Event | None = None,
        matcher: DraftingMatcher | None = None,
        cache_salt: str = "",
        tools: Sequence[Tool] = (),
    ) -> Branches:
        """A sampler's model. It blocks, raises once `stop` is set, and must be closed.

        A `matcher` that stands at the prompt's end, and allows every sequence, brings drafts.
        """
        ...
