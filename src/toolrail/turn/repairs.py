"""Repairs, which change how something is spelled and never what it means."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import AnyTool, ToolCall, new_call
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import JsonAnswer
from toolrail.constraint.recovery import bare_name
from toolrail.schema.validation import identity
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, Violation, place_in
from toolrail.turn.review import UNKNOWN_TOOL, answer_violations, call_violations
from toolrail.turn.spelling import has_same_words

MAX_ROUNDS = 8  # A repair can bring to light what lies under it, such as the value of a key.

_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    Decimal: ("number",),
    list: ("array",),
    dict: ("object",),
}
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_FENCED = re.compile(r"\s*```(?:json)?\s(.*)```\s*", re.DOTALL)
_INNER_SEPARATOR = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")

Repairs = tuple[list[Violation], list[Violation]]
"""What was repaired, and what is left."""


def repair_call(call: ToolCall, tools: Mapping[str, AnyTool]) -> tuple[ToolCall, Repairs]:
    renamed = []
    found = call_violations(call, tools)
    if found and found[0].keyword == UNKNOWN_TOOL:
        if (name := meant_tool(call.name, tools)) is None:
            return call, ([], found)
        call, renamed = replace(call, name=name), found
    elif not found or call.custom:
        return call, ([], found)

    def check(arguments: str) -> list[Violation]:
        return call_violations(replace(call, arguments=arguments), tools)

    arguments, (repaired, left) = _repair_json(call.arguments, check)
    call = replace(new_call(call.name, arguments, tools[call.name]), id=call.id)
    return call, (renamed + repaired, call_violations(call, tools) if call.custom else left)


def meant_tool(written: str, tools: Collection[str]) -> str | None:
    bare = bare_name(written)
    name = _only(name for name in tools if has_same_words(written, name))
    return name or _only(name for name in tools if has_same_words(bare, name))


def repair_answer(text: str, answer: AnyAnswer) -> tuple[str, Repairs]:
    if not isinstance(answer, JsonAnswer):
        return text, ([], answer_violations(text, answer))
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    return _repair_json(text, lambda text: answer_violations(text, answer))


def _repair_json(text: str, check: Callable[[str], list[Violation]]) -> tuple[str, Repairs]:
    repaired: list[Violation] = []
    found = check(text)
    if found and found[0].keyword == NOT_JSON:
        found = check(text := spelled_as_json(text))
    for _ in range(MAX_ROUNDS):
        if not found or found[0].keyword == NOT_JSON:
            break
        root, mended = [exact_json.loads(text)], {}
        # The deepest go first, while the paths to them still hold.
        for violation in sorted(found, key=lambda each: -len(each.path)):
            if violation.path not in mended and _mend(root, violation):
                mended[violation.path] = violation
        if not mended:
            break
        repaired += mended.values()
        found = check(text := exact_json.dumps(root[0], ensure_ascii=False))
    return text, (repaired, found)


def spelled_as_json(text: str) -> str:
    """Models write line breaks into strings as they are, and Python's constants."""

    def spelled(found: re.Match[str]) -> str:
        escaped = re.sub(r"[\x00-\x1f]", lambda control: json.dumps(control[0])[1:-1], found[0])
        return _CONSTANTS.get(found[0], escaped)

    # The last string may be cut, so its closing quote is optional.
    return re.sub(rf"{exact_json.STRING}?|\w+", spelled, text)


def _mend(root: list[Any], violation: Violation) -> bool:
    """Change the value in `root` in place, if there is just one respelling."""
    holder, key = place_in(root, violation.path)
    if violation.keyword == UNKNOWN_KEY:
        name = _only(name for name in violation.limit if has_same_words(key, name))
        if name is None or name in holder:
            return False
        members = [(name if old == key else old, value) for old, value in holder.items()]
        holder.clear()
        holder.update(members)
        return True
    if violation.keyword not in ("type", "enum", "uniqueItems"):
        return False
    if len(candidates := _respellings(holder[key], violation)) == 1:
        holder[key] = candidates[0]
    return len(candidates) == 1


def _respellings(value: Any, violation: Violation) -> list[Any]:
    if violation.keyword == "uniqueItems":
        return [list({identity(item): item for item in value}.values())]
    if violation.keyword == "enum":
        return [option for option in violation.limit if _plain(option) == _plain(value)]
    if not isinstance(value, str):
        is_number = type(value) in (int, Decimal)
        return [str(value)] if is_number and "string" in violation.limit else []
    with suppress(ValueError, RecursionError):
        read = exact_json.loads(_CONSTANTS.get(value, value))
        if not set(_TYPES.get(type(read), ())).isdisjoint(violation.limit):
            return [read]
    return []


def _plain(value: Any) -> str:
    text = value if isinstance(value, str) else exact_json.dumps(value)
    return _INNER_SEPARATOR.sub(" ", text).casefold()


def _only(names: Iterable[str]) -> str | None:
    found = list(names)
    return found[0] if len(found) == 1 else None
