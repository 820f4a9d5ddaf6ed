"""Rewrites the schemas inside a schema, and leaves names and data as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

DEFINITIONS = ("$defs", "definitions")
_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", *DEFINITIONS})
_DIRECT = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)


def map_subschemas(
    schema: dict[str, Any], rewrite: Callable[[dict[str, Any], str, str], Any]
) -> dict[str, Any]:
    """A copy, one level deep. `rewrite` also gets the keyword, and the name under it or ""."""

    def part(value: Any, keyword: str, name: str = "") -> Any:
        return rewrite(value, keyword, name) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: part(each, keyword, str(name)) for name, each in value.items()}
        elif keyword in _DIRECT and isinstance(value, list):
            copy[keyword] = [part(each, keyword) for each in value]
        elif keyword in _DIRECT:
            copy[keyword] = part(value, keyword)
    return copy
