"""Whether a second attempt corrects the first, or asks for something else."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import (
    INPUT_KEY,
    AnyTool,
    Assistant,
    ToolCall,
    as_function,
    new_call,
)
from toolrail.chat.history import read_object
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import JsonAnswer
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, Path, Violation, place_in
from toolrail.turn.expressions import keeps_literals
from toolrail.turn.provenance import Provenance
from toolrail.turn.review import UNKNOWN_TOOL, Problem, answer_violations, call_violations
from toolrail.turn.spelling import is_respelled, leaves, words_of

_SWITCH_VALUES = ("true", "false", "yes", "no", "on", "off", "0", "1")
_LOOSE_VALUE = re.compile(r"""[:=\[,]\s*(?:["']([^"'\\]+)["'](?!\s*:)|(-?\d+(?:\.\d+)?))""")
_ABSENT = object()


def was_asked_for(violation: Violation, sources: Provenance, *, strict: bool = False) -> bool:
    """Whether giving up what the model wrote here could lose something that the client wanted.

    A `strict` schema is owed a valid value, so there only what the messages spell out counts.
    """
    value = violation.value
    if violation.keyword == UNKNOWN_TOOL or sources.has_images:
        return True
    if violation.keyword == NOT_JSON:
        has_operand = any(sources.has(n, exactly=True) for n in re.findall(r"\d+(?:\.\d+)?", value))
        return has_operand or loses_values(value, Assistant(""), sources)
    if violation.keyword == "grammar" and len(value.split()) > 1:
        return False  # A query or a patch is the model's own work, though it quotes the client.
    if violation.keyword == UNKNOWN_KEY and value is not None:
        # No message spells out a switch such as `dry_run: true`, and yet it may be all-important.
        is_switch = str(value).casefold() in _SWITCH_VALUES
        is_named = sources.has(" ".join(words_of(str(violation.path[-1]))), exactly=True)
        if (is_switch and is_named) if strict else (is_switch or is_named):
            return True
    return sources.has(value, exactly=strict) or (isinstance(value, bool) and not strict)


def means_no_tool(problem: Problem, tools: Mapping[str, AnyTool], sources: Provenance) -> bool:
    """Whether an unknown tool is only chat in a call's markup: like no tool, and not asked for."""
    if problem.violation.keyword != UNKNOWN_TOOL or (call := problem.call) is None:
        return False
    words, arguments = words_of(call.name), read_object(call.arguments) or {}
    for tool in map(as_function, tools.values()):
        keys = tool.parameters.get("properties")
        shares_key = isinstance(keys, dict) and not keys.keys().isdisjoint(arguments)
        if shares_key or set(words).intersection(words_of(tool.name)):
            return False
    return not (sources.has(" ".join(words)) and sources.has(arguments))


def loses_values(broken: str, message: Assistant, sources: Provenance) -> bool:
    """Whether a text that couldn't be read holds a value of the client's that `message` lacks."""
    said = [message.text, *(f"{call.name} {call.arguments}" for call in message.calls)]
    kept = Provenance(said)
    values = (text or number for text, number in _LOOSE_VALUE.findall(broken))
    return any(sources.has(v, exactly=True) and not kept.has(v, exactly=True) for v in values)


def fills_from_messages(
    problems: Sequence[Problem], filled: Assistant, sources: Provenance
) -> bool:
    """Whether each value that was missing is spelled out by the client, and not already in use."""
    texts = {None: filled.text} | {call.id: _json(call) for call in filled.calls}
    for problem in problems:
        if problem.violation.keyword == "required":
            call = problem.call
            value = _at(
                [exact_json.loads(texts[call.id if call else None])], problem.violation.path
            )
            is_used = call is not None and Provenance([call.arguments]).has(value, exactly=True)
            if is_used or not sources.has(value, exactly=True):
                return False
    return True


def corrected(
    first: Assistant,
    problems: Sequence[Problem],
    second: Assistant,
    *,
    tools: Mapping[str, AnyTool],
    answer: AnyAnswer | None,
    sources: Provenance,
) -> Assistant | None:
    """The first attempt with each refused value from the second, if the second has them all.

    Nothing else is taken from the second, so a correction can change only what was refused.
    """
    refused: dict[ToolCall | None, list[Violation]] = {}
    for problem in problems:
        refused.setdefault(problem.call, []).append(problem.violation)
    if not first.calls:
        if second.calls or answer is None:
            return None
        if not isinstance(answer, JsonAnswer):
            is_same = is_respelled(first.text, second.text, getattr(answer, "pattern", ""))
            return replace(first, text=second.text) if is_same else None
        text = grafted(first.text, refused[None], second.text, sources)
        return replace(first, text=text) if text and not answer_violations(text, answer) else None

    def correction(old: ToolCall, new: ToolCall) -> ToolCall | None:
        if old.name not in tools:
            return new if as_function(tools[new.name]).read_only else None
        text = new.name == old.name and grafted(_json(old), refused[old], _json(new), sources)
        call = new_call(old.name, text, tools[old.name]) if text else None
        return call if call and not call_violations(call, tools) else None

    # The model may repeat the calls that passed, and those correct nothing.
    passed = {_content(call) for call in first.calls if call not in refused}
    offered = [call for call in second.calls if _content(call) not in passed]
    calls = []
    for call in first.calls:
        if call in refused:
            words = set(words_of(call.arguments))
            offered.sort(key=lambda new: -len(words.intersection(words_of(new.arguments))))
            found = ((new, made) for new in offered if (made := correction(call, new)))
            if (pair := next(found, None)) is None:
                return None
            offered.remove(pair[0])
            call = replace(pair[1], id=call.id)
        calls.append(call)
    return replace(first, calls=tuple(calls))


def _json(call: ToolCall) -> str:
    return exact_json.dumps({INPUT_KEY: call.arguments}) if call.custom else call.arguments


def _content(call: ToolCall) -> tuple[str, str]:
    return call.name, exact_json.dumps(exact_json.loads(_json(call)), sort_keys=True)


def grafted(old: str, refused: Sequence[Violation], new: str, sources: Provenance) -> str | None:
    """The old JSON with the new values at the refused places, unless that loses something."""
    if refused[0].keyword == NOT_JSON:
        is_whole = keeps_literals(old, new) and not loses_values(old, Assistant(new), sources)
        return new if is_whole else None
    root, other = [exact_json.loads(old)], [exact_json.loads(new)]
    missing = [each.path for each in refused if each.keyword == "required"]
    filled = [leaf for path in missing for leaf in leaves(_at(other, path))]
    done: set[Path] = set()
    for violation in sorted(refused, key=lambda each: (len(each.path), each.keyword != "pattern")):
        path, value = violation.path, _at(other, violation.path)
        if any(path[:length] in done for length in range(len(path) + 1)):
            continue
        if not _may_replace(violation, value, filled, refused, sources):
            return None
        holder, key = place_in(root, path)
        if value is not _ABSENT:
            holder[key] = value
        elif isinstance(holder, dict):
            holder.pop(key, None)
        done.add(path)
    return exact_json.dumps(root[0], ensure_ascii=False)


def _may_replace(
    violation: Violation,
    new: Any,
    filled: list[Any],
    refused: Sequence[Violation],
    sources: Provenance,
) -> bool:
    """`filled` are the values that the new attempt gives to keys that were missing."""
    old = violation.value
    if violation.keyword == "required":
        # A value that the model left out is the user's to give, and not its to invent.
        moved = (is_respelled(each.value, new) for each in refused if each.keyword == UNKNOWN_KEY)
        return new is _ABSENT or isinstance(new, bool) or sources.has(new) or any(moved)
    if new is _ABSENT:
        is_moved = all(any(is_respelled(leaf, each) for each in filled) for leaf in leaves(old))
        return (violation.keyword == UNKNOWN_KEY and is_moved) or not was_asked_for(
            violation, sources
        )
    pattern = violation.limit if violation.keyword == "pattern" else ""
    return is_respelled(old, new, pattern) or not was_asked_for(violation, sources)


def _at(root: list[Any], path: Path) -> Any:
    with suppress(LookupError, TypeError):
        holder, key = place_in(root, path)
        return holder[key] if isinstance(holder, dict | list) else _ABSENT
    return _ABSENT
