"""What reports are made of. Every string is plain text, which `page` escapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolrail.evals.statistics import Estimate, estimate_in
from toolrail.files import Json

NOTHING = "–"


@dataclass(frozen=True, slots=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1
    """The first so many hold words, and the rest numbers."""


@dataclass(frozen=True, slots=True)
class Intervals:
    """A plot of rates, or with `signed` of differences between rates."""

    rows: Mapping[str, Estimate | None]
    signed: bool = False
    fitted: bool = False
    """The axis ends where the rates do, and not at 100%."""


@dataclass(frozen=True, slots=True)
class Histogram:
    values: Sequence[float]
    unit: str


@dataclass(frozen=True, slots=True)
class Curves:
    """Up to four series of estimates, against a logarithmic axis of `unit`."""

    series: Mapping[str, Sequence[tuple[float, Estimate]]]
    unit: str
    of_rates: bool


@dataclass(frozen=True, slots=True)
class Examples:
    heading: str
    examples: Sequence[Mapping[str, str]]
    """Each is a few labelled texts."""


@dataclass(frozen=True, slots=True)
class Figures:
    """The few numbers to remember, each with what it means and a note."""

    figures: Sequence[tuple[str, str, str]]


@dataclass(frozen=True, slots=True)
class Shares:
    """One bar, divided among up to four counts."""

    counts: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Listing:
    name: str
    text: str


Block = str | Table | Intervals | Histogram | Curves | Examples | Figures | Shares | Listing


@dataclass(frozen=True, slots=True)
class Section:
    heading: str
    blocks: Sequence[Block]


def percent(summary: Json, name: str) -> str:
    found = estimate_in(summary, name)
    if found is None:
        return NOTHING
    return f"{found.value:.1%} ({100 * found.low:.1f} to {100 * found.high:.1f})"


def signed(summary: Json, name: str = "difference", scale: float = 100) -> str:
    """A difference; by default of rates, in percentage points."""
    found = estimate_in(summary, name)
    if found is None:
        return NOTHING
    value, low, high = (f"{scale * each:+z.1f}" for each in (found.value, found.low, found.high))
    return f"{value} ({low} to {high})"


def last_question(request: Json) -> str:
    """What the user last said, to show beside an answer."""
    asked = [m.get("content") for m in request["messages"] if m.get("role") == "user"]
    parts = asked[-1] if asked and isinstance(asked[-1], list) else asked[-1:]
    return " ".join(str((p.get("text") if isinstance(p, dict) else p) or "") for p in parts)
