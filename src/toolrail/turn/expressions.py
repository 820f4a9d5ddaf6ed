"""Comparing valid JSON with what the model first wrote, which held an expression and isn't JSON."""

from __future__ import annotations

import json
import re

from toolrail.chat.turn import Finished
from toolrail.exact_json import STRING

_COMMENT = re.compile(r"[ \t](?://|#) ?[A-Za-z].*")
_MEANING = re.compile(r"""\d+|\\(?!")|[^\s"'\\_,;:{}\[\]]""")
_LITERAL_MEMBER = re.compile(
    rf"({STRING})\s*:\s*({STRING}|-?\d+(?:\.\d+)?+|true|false|null)(\s*(?:[,}}](?!\d)|\Z))?"
)
_CALL_END = "end of a call"


def starts_json(text: str) -> bool:
    """Whether all that is wrong with it is that it stops, perhaps inside a word or an escape."""
    try:
        json.loads(text)
    except json.JSONDecodeError as fault:
        is_at_end = re.fullmatch(r"[\w.+\\-]{0,6}", text[fault.pos :]) is not None
        return is_at_end or fault.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        return False
    return True


def says_the_same(written: Finished, masked: Finished) -> bool:
    """Whether masks changed only quotes, spacing, separators and comments, as far as both go."""
    before, after = _meaning(written), _meaning(masked)
    if written.is_unfinished:
        before = before[:-1]  # Its last call or word was still open.
        after = after[: len(before)]
    return after == (before[: len(after)] if masked.reason == "length" else before)


def _meaning(turn: Finished) -> list[str]:
    def parts(text: str) -> list[str]:
        return _MEANING.findall(_COMMENT.sub("", text).casefold())

    calls = [[*parts(call.name + call.arguments), _CALL_END] for call in turn.message.calls]
    if calls or turn.cut_call:
        return [part for call in calls for part in call]
    return parts(turn.message.text)


def keeps_literals(written: str, corrected: str) -> bool:
    """Whether each literal member is unchanged, and no expression is cut to its first literal."""

    def members(text: str) -> list[tuple[tuple[str, str], bool]]:
        found = _LITERAL_MEMBER.findall(_COMMENT.sub("", text))
        return [((key, re.sub(r"\.0+$", "", value)), bool(end)) for key, value, end in found]

    old, new = members(written), {member for member, _ in members(corrected)}
    whole = {member for member, is_whole in old if is_whole}
    return whole <= new and new.isdisjoint({member for member, _ in old} - whole)
