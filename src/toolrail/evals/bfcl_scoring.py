"""BFCL's rules for a right answer, as its checker applies them to the Python categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toolrail.constraint import parse
from toolrail.evals.bfcl import Expected, Item, wire_name
from toolrail.evals.replies import Call
from toolrail.files import Json
from toolrail.formats import Format

MISTAKES = {
    "unwanted_call": "A call, where no tool fits",
    "no_call": "No call, where one is needed",
    "unreadable_arguments": "The arguments are not a JSON object",
    "wrong_count": "Too many calls or too few",
    "wrong_tool": "Another tool is called",
    "missing_argument": "An argument that the question gives is absent",
    "unexpected_argument": "An argument is not in the schema or the answer",
    "wrong_type": "An argument has the wrong type",
    "wrong_value": "An argument has the wrong value",
}
"""Among those of a single call, a later one is nearer to being right."""

_OMITTED = ""
_TYPES: dict[str, type] = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}
_FOLDING = str.maketrans("'", '"', " ,./-_*^")


def is_right_turn(item: Item, text: str, format: Format) -> bool:
    """For a model's raw text."""
    calls = parse(text, item.request()["tools"], format, recover=False).calls
    return not mistake(item, [Call(name=c.name, arguments=c.arguments_json) for c in calls])


def mistake(item: Item, calls: Sequence[Call]) -> str | None:
    """The key in `MISTAKES` of what is wrong with the calls, or None if they are right."""
    readable = [(call.name, found) for call in calls if (found := call.parsed()) is not None]
    if not item.wants_call:  # To BFCL, what it can't decode is no call.
        return "unwanted_call" if calls and len(readable) == len(calls) else None
    if not calls:
        return "no_call"
    if len(readable) < len(calls):
        return "unreadable_arguments"
    if item.expected and len(calls) != len(item.expected):
        return "wrong_count"
    for expected in item.expected:  # Each takes the first call that fits, in any order.
        mistakes = [_call_mistake(item, expected, *call) for call in readable]
        if None not in mistakes:
            return max(filter(None, mistakes), key=list(MISTAKES).index)
        del readable[mistakes.index(None)]
    return None


def _call_mistake(item: Item, expected: Expected, name: str, arguments: Json) -> str | None:
    wanted, accepted = next(iter(expected.items()), ("", {}))
    functions = [f for f in item.functions if f["name"] == wanted or "simple" in item.category]
    if not functions or name != wire_name(functions[0]["name"]):
        return "wrong_tool"
    parameters = functions[0]["parameters"]
    properties = parameters.get("properties", {})
    needed = [key for key, values in accepted.items() if _OMITTED not in values]
    if not arguments.keys() >= {*parameters.get("required", ()), *needed}:
        return "missing_argument"
    if not arguments.keys() <= properties.keys() & accepted.keys():
        return "unexpected_argument"
    mistakes = (_value_mistake(arguments[k], properties[k], accepted[k]) for k in arguments)
    return next(filter(None, mistakes), None)


def _value_mistake(value: Any, schema: Json, accepted: list[Any]) -> str | None:
    declared, written = _declared_type(schema), _written_type(accepted)
    item_type = _declared_type(schema.get("items")) if declared is list else None
    if declared is float and type(value) is int and value.bit_length() < 1024:
        value = float(value)
    if type(value) not in (declared, written):
        return "wrong_type"
    if isinstance(value, list) and item_type and not _items_typed(value, item_type, accepted):
        return "wrong_type"
    if written not in (None, declared):  # The answer is a variable's name, or null.
        right = value in accepted
    else:
        right = any(_matches(value, answer, item_type) for answer in accepted)
    return None if right else "wrong_value"


def _declared_type(schema: Any) -> type | None:
    return _TYPES.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _written_type(accepted: list[Any]) -> type | None:
    return next((type(answer) for answer in accepted if answer != _OMITTED), None)


def _items_typed(items: list[Any], declared: type, accepted: list[Any]) -> bool:
    """Here, unlike at the top, an integer is no float."""
    types = set(map(type, items))
    return any(not isinstance(a, list) or types <= {declared, _written_type(a)} for a in accepted)


def _matches(value: Any, answer: Any, item_type: type | None) -> bool:
    if isinstance(value, dict):
        return _object_matches(value, answer)
    if not isinstance(value, list):
        return bool(_folded(value) == _folded(answer))
    answer = [] if answer == _OMITTED else answer
    if not isinstance(answer, list) or len(answer) != len(value):
        return False
    if item_type is dict:
        return all(map(_object_matches, value, answer))
    return list(map(_folded, value)) == list(map(_folded, answer))


def _object_matches(value: Any, answer: Any) -> bool:
    """The answer lists each key's acceptable values. Anything deeper must be equal."""
    if not (isinstance(value, dict) and isinstance(answer, dict) and value.keys() <= answer.keys()):
        return False
    listed = {key: each if isinstance(each, list) else [each] for key, each in answer.items()}
    return all(
        _folded(value[key]) in map(_folded, accepted) if key in value else _OMITTED in accepted
        for key, accepted in listed.items()
    )


def _folded(value: Any) -> Any:
    """Strings are compared without case, spaces and some punctuation."""
    return value.translate(_FOLDING).lower() if isinstance(value, str) else value
