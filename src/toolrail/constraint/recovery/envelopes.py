"""The objects in which models wrap a call's name and arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from toolrail.constraint.recovery.values import whole_value

NAME_KEYS = ("name", "function", "tool", "tool_name", "function_name", "recipient_name")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input")
WRAPPER_KEYS = ("function", "function_call", "tool_call", "tool_calls")
LABEL_KEYS = ("type", "id", "index", "tool_call_id")

Members = dict[str, Any]


def opened(
    value: Any, declared: Callable[[str], Collection[str]], *, is_marked: bool
) -> list[tuple[str, Members]]:
    """The calls that `value` stands for; `ValueError` if it is, or may be, something else.

    Without markup around it, only a name beside arguments shows that an object is a call.
    """
    if isinstance(value, list) and value:
        return [call for item in value for call in opened(item, declared, is_marked=is_marked)]
    if not isinstance(value, dict):
        raise ValueError("not an object")
    field = next((key for key in NAME_KEYS if isinstance(value.get(key), str)), None)
    labels = [key for key in LABEL_KEYS if re.fullmatch(r"[\w.:-]*", str(value.get(key)))]
    rest = {key: each for key, each in value.items() if key not in (field, *labels)}
    if field is None:
        ((key, inner),) = rest.items()
        if key in WRAPPER_KEYS:
            return opened(inner, declared, is_marked=is_marked)
        if is_marked and isinstance(inner, dict):
            return [(key, inner)]
        raise ValueError("no name")
    name, keys = value[field], declared(value[field])
    if len(rest) == 1 and (key := next(iter(rest))) in ARGUMENT_KEYS:
        inner = rest[key]
        inner = whole_value(inner or "{}") if isinstance(inner, str) else inner
        is_schema = isinstance(inner, dict) and "properties" in inner and "properties" not in keys
        if isinstance(inner, dict | None) and not is_schema:
            return [(name, inner or {})]
    beside = {key: each for key, each in value.items() if key != field}
    if is_marked and field not in keys and all(key in keys for key in beside):
        return [(name, beside)]
    raise ValueError("no arguments")
