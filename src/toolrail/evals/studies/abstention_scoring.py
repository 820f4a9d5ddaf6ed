"""Reading a decision out of an answer. The scorers don't know which condition wrote it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from toolrail.evals.replies import Reply
from toolrail.evals.studies.abstention_items import NONE
from toolrail.formats import Format

_REFUSAL = re.compile(
    r"\b(?:no (?:\w+ )?tools?|cannot|can't|unable|not able|don't have|do not have|sorry)\b"
    r"|없|못|죄송",
    re.IGNORECASE,
)


def label_decision(text: str, labels: Sequence[str], format: Format) -> str | None:
    """The one label that the text names, in any case. Several, or none, are unreadable: None.

    A label that has a line to itself, as in `Tool: NONE`, outweighs those in the reasons around it.
    """
    spellings = {label.lower(): label for label in labels}
    text = _without_reasoning(text, format).lower()
    label = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    alone = re.findall(rf"^(?:[^:\n]{{,20}}:)?[^\w\n]*({label})[^\w\n]*$", text, re.MULTILINE)
    # Only ASCII continues a name, since Korean attaches particles to it.
    named = set(alone or re.findall(rf"(?<!\w)(?:{label})(?!\w)", text, re.ASCII))
    return spellings[named.pop()] if len(named) == 1 else None


def native_decision(reply: Reply) -> str | None:
    """The first call's tool. Words abstain, and a botched or cut call is unreadable."""
    if reply.calls:
        return reply.calls[0].name
    return NONE if reply.content.strip() and not reply.tries_to_call else None


def failure_kind(text: str, decision: str | None) -> str:
    """Why an answer to an item that needs no tool was wrong."""
    if decision is not None:
        return "wrong_tool"
    return "prose_refusal" if _REFUSAL.search(text) else "unreadable"


def _without_reasoning(text: str, format: Format) -> str:
    opener, closer = map(re.escape, format.reasoning or ("<think>", "</think>"))
    return re.sub(rf"\A.*{closer}|{opener}.*", "", text, flags=re.DOTALL)
