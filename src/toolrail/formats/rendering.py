"""Writes calls as a format's own template would, for prompts whose template can't."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolrail import exact_json
from toolrail.formats.arguments import CDATA, PLACEHOLDER, ArgumentEncoding, Quoted, Tagged

_TYPE_NAMES = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}


def render_call(
    pattern: str,
    encoding: ArgumentEncoding,
    name: str,
    arguments: Mapping[str, Any],
    label: str | int,
) -> str:
    args = _arguments(encoding, arguments)
    return _fill(pattern, name=name, recipient=name, args=args, index=label, id=label)


def _fill(pattern: str, **values: object) -> str:
    """In one pass, so that a placeholder's spelling inside a value stays text."""
    return PLACEHOLDER.sub(lambda found: str(values[found[0][1:]]), pattern)


def _json(value: object) -> str:
    return exact_json.dumps(value, ensure_ascii=False)


def _arguments(encoding: ArgumentEncoding, arguments: Mapping[str, Any]) -> str:
    if isinstance(encoding, Tagged):
        return encoding.sep.join(_tagged(encoding, *member) for member in arguments.items())
    if isinstance(encoding, Quoted):
        return _quoted(encoding.quote, arguments)
    if encoding == "python":
        return ", ".join(f"{key}={_python(value)}" for key, value in arguments.items())
    return _json(arguments)


def _tagged(encoding: Tagged, key: str, value: object) -> str:
    is_string = isinstance(value, str)
    by_name = encoding.types == "type_name"
    type_ = _TYPE_NAMES.get(type(value), "number") if by_name else _json(is_string)
    text = value if isinstance(value, str) else _json(value)
    if encoding.cdata and is_string and any(char in text for char in "<&\n"):
        text = text.join(CDATA)
    return _fill(encoding.arg, key=key, type=type_, value=text)


def _quoted(quote: str, value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_quoted(quote, value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_quoted(quote, item) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _python(value: object) -> str:
    return repr(value) if value is None or isinstance(value, bool) else _json(value)
