"""A turn as it is generated: `Started`, then its pieces in order, then `Finished`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import Assistant, Search, ToolCall
from toolrail.constraint.events import Arguments, CallEnd, Content, Reasoning
from toolrail.schema.notes import Note

__all__ = [
    "Arguments",
    "CallEnd",
    "CallOpened",
    "Content",
    "Finished",
    "Logprob",
    "Pressure",
    "Reasoning",
    "Refusal",
    "Report",
    "Restarted",
    "Searched",
    "Started",
    "TurnEvent",
    "Usage",
]

FinishReason = Literal["stop", "tool_calls", "length", "refusal"]


@dataclass(frozen=True, slots=True)
class Started:
    """The request is accepted: a refusal comes before this, while HTTP can still say so."""

    prompt_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Restarted:
    """A generator lost its reply, and starts again. The turn loop keeps this from clients."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why there is no constrained answer. It is the text of a turn that ends as a `refusal`."""

    text: str


@dataclass(frozen=True, slots=True)
class CallOpened:
    """`Arguments` follow (a custom tool's are its raw input), then `CallEnd` unless it is cut."""

    id: str
    name: str
    custom: bool = False


@dataclass(frozen=True, slots=True)
class Searched:
    """A search that the client is told of, and what the model had said since the last one."""

    search: Search
    said: Assistant


@dataclass(frozen=True, slots=True)
class Logprob:
    token: bytes
    logprob: float
    top: tuple[tuple[bytes, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """Part of `prompt_tokens`."""
    reasoning_tokens: int = 0
    """Part of `completion_tokens`."""


@dataclass(frozen=True, slots=True)
class Pressure:
    """The chance that the model, left alone, would have strayed from the masks in this call."""

    removed: float
    argument: str | None
    """Where they overruled it most, and by how much."""
    argument_removed: float


@dataclass(frozen=True, slots=True)
class Report:
    """What Toolrail did to the turn; responses carry it under the `toolrail` key."""

    notes: tuple[Note, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    retries: int = 0
    discarded: Mapping[str, int] = field(default_factory=dict)
    """The prompt and completion tokens of attempts that the client doesn't see."""
    budget_forced: bool = False
    budget_forced_calls: tuple[str, ...] = ()
    """Ids of the calls in which the budget overruled the model."""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """Of each option, when the answer is a choice."""
    pressure: Mapping[str, Pressure] = field(default_factory=dict)
    """By call id, where the runtime shows logits."""
    sampler: Mapping[str, Any] = field(default_factory=dict)
    searches: tuple[Search, ...] = ()

    def with_call_ids(self, ids: Mapping[str, str]) -> Report:
        """With each call under its new id. One that has none was not delivered."""
        forced = tuple(ids[id] for id in self.budget_forced_calls if id in ids)
        pressure = {ids[id]: each for id, each in self.pressure.items() if id in ids}
        return replace(self, budget_forced_calls=forced, pressure=pressure)


@dataclass(frozen=True, slots=True)
class Finished:
    """The whole turn. `message` equals the pieces joined, less a call that was cut."""

    message: Assistant
    reason: FinishReason
    usage: Usage = Usage()
    report: Report = field(default_factory=Report)
    stop_string: str | None = None
    logprobs: tuple[Logprob, ...] = ()
    compile_seconds: float = 0.0
    mask_seconds: float = 0.0
    searched: tuple[Searched, ...] = ()
    """If there are any, `message` is what follows the last."""
    # The rest is for the turn loop, which reviews an attempt before a client sees it.
    steps: Sequence[Any] = ()
    """The generator's own record of the attempt, if it can go on from a part of one."""
    unchecked: Mapping[str | None, int] = field(default_factory=dict)
    """The step that starts each call (by id; None is the answer) that no masks vouch for."""
    fault: str | None = None
    """Why the attempt can't be read as a turn."""
    unread: str = ""
    """The text that the fault kept from being read."""
    cut_call: ToolCall | None = None
    refused_at: int | None = None
    """The step that the masks refused, from which on the model wrote what it wanted."""

    @property
    def is_unfinished(self) -> bool:
        """Whether it ran out of room after a refusal, so that only masks could finish it."""
        return self.refused_at is not None and self.reason == "length"


TurnEvent = (
    Started
    | Restarted
    | Reasoning
    | Content
    | Refusal
    | CallOpened
    | Arguments
    | CallEnd
    | Searched
    | Logprob
    | Finished
)
