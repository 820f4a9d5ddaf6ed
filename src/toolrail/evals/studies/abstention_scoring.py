"""Reading a decision out of a text. The scorers don't know which condition wrote it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from toolrail.evals.studies.abstention_items import NONE
from toolrail.formats import Format

_REFUSAL = re.compile(
    r"\b(?:no (?:\w+ )?tools?|cannot|can't|unable|not able|don't have|do not have|sorry)\b"
    r"|없|못|죄송",
    re.IGNORECASE,
)


def label_decision(text: str, labels: Sequence[str], format: Format) -> str | None:
    """The one label that the text names, in any case. Several, or none, are unreadable: None."""
    spellings = {label.lower(): label for label in labels}
    named = set(_labels_in(_without_reasoning(text, format).lower(), list(spellings)))
    return spellings[named.pop()] if len(named) == 1 else None


def native_decision(text: str, labels: Sequence[str], format: Format) -> str | None:
    """The first tool named once a call opens, whole or not. Words without a call abstain."""
    text = _without_reasoning(text, format)
    openers = [opening.split()[0] for opening in format.openings]
    if starts := [start for opener in openers if (start := text.find(opener)) >= 0]:
        tools = [label for label in labels if label != NONE]
        return next(iter(_labels_in(text[min(starts) :], tools)), None)
    return NONE if text.strip() else None


def failure_kind(text: str, decision: str | None) -> str:
    """Why an answer to an item that needs no tool was wrong."""
    if decision is not None:
        return "wrong_tool"
    return "prose_refusal" if _REFUSAL.search(text) else "unreadable"


def _labels_in(text: str, labels: Sequence[str]) -> list[str]:
    # Only ASCII continues a name, since Korean attaches particles to it.
    longest_first = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.findall(rf"(?<!\w)(?:{longest_first})(?!\w)", text, re.ASCII)


def _without_reasoning(text: str, format: Format) -> str:
    opener, closer = map(re.escape, format.reasoning or ("<think>", "</think>"))
    return re.sub(rf"\A.*{closer}|{opener}.*", "", text, flags=re.DOTALL)
