"""Shows a model the limits that its template leaves out, since masks enforce them all the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from toolrail import exact_json

Json = dict[str, Any]
Shows = Callable[[tuple[str, ...], str], bool]
"""Whether a keyword reaches the model, given the types from the arguments down to its schema."""

LONG_KEY = "key" * 30  # Some templates show the type of an array's items only if it is short.
# Two values for each keyword: a template shows it if they render differently.
CONTRASTS: dict[str, tuple[Any, Any]] = {
    "type": ("string", "integer"),
    "enum": (["a", "b"], ["c", "d"]),
    "required": ([LONG_KEY], []),
    **dict.fromkeys(("description", "const", "pattern", "format"), ("a", "b")),
    **dict.fromkeys(("nullable", "uniqueItems"), (True, False)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (1, 2)),
    **dict.fromkeys(("multipleOf", "minLength", "maxLength", "minItems", "maxItems"), (1, 2)),
}
_NOT_LIMITS = {"title", "default", "examples", "$schema", "$id", "$comment"}
_DEFINITIONS = {"$defs", "definitions"}
_DATA = {"enum", "const", "default", "examples"}
_TYPES = ("object", "array", "string", "integer", "number", "boolean")
_MAX_INLINED = 64  # Schemas that share parts can otherwise grow exponentially.
_MAX_DEPTH = 4  # Below it, a schema is written out whole.


def with_limits_shown(function: Json, shows: Shows) -> Json:
    """A function's definition, for a prompt only: what would be dropped is in its descriptions."""
    if not isinstance(original := function["parameters"], dict):
        return function
    schema = _Inliner(original).plain({k: v for k, v in original.items() if k not in _DEFINITIONS})
    hidden = _hidden({**schema, "type": "object"}, (), shows)
    if isinstance(properties := schema.get("properties"), dict):
        missing = hidden.pop("properties", {})
        schema["properties"] = {k: _described(v, missing.get(k)) for k, v in properties.items()}
    if '"$ref"' in exact_json.dumps(schema):
        hidden |= {key: value for key, value in original.items() if key in _DEFINITIONS}
    hidden = {key: value for key, value in hidden.items() if key not in ("type", "description")}
    return _described({**function, "parameters": schema}, hidden)  # type: ignore[no-any-return]


def _described(schema: Any, hidden: Json | None) -> Any:
    if not hidden:
        return schema
    limits = f"Schema: {exact_json.dumps(hidden, ensure_ascii=False)}"
    return {**schema, "description": f"{schema.get('description') or ''} {limits}".lstrip()}


def _hidden(schema: Any, outer: tuple[str, ...], shows: Shows) -> Json:
    """The part of a schema that the model would not see."""
    if not isinstance(schema, dict) or len(outer) > _MAX_DEPTH:
        return schema if isinstance(schema, dict) else {}
    types = (*outer, schema["type"] if schema.get("type") in _TYPES else "")
    hidden = {}
    for keyword, value in schema.items():
        if keyword in _NOT_LIMITS or (keyword, value) == ("additionalProperties", False):
            continue
        if (keyword, types[-1]) == ("properties", "object") and isinstance(value, dict):
            parts = {key: _hidden(part, types, shows) for key, part in value.items()}
            value = {key: part for key, part in parts.items() if part}
        elif (keyword, types[-1]) == ("items", "array") and isinstance(value, dict):
            value = _hidden(value, types, shows)
        elif keyword in CONTRASTS and (keyword != "type" or types[-1]) and shows(types, keyword):
            continue
        if value not in ({}, [], ""):
            hidden[keyword] = value
    return hidden


class _Inliner:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._left = _MAX_INLINED

    def plain(self, schema: Any, within: tuple[str, ...] = ("#",)) -> Any:
        """A copy with references written out, and a union with null as `nullable`."""
        if isinstance(schema, list):
            return [self.plain(item, within) for item in schema]
        if not isinstance(schema, dict):
            return schema
        copy = {k: v if k in _DATA else self._part(k, v, within) for k, v in schema.items()}
        if (target := self._target(copy.get("$ref"), within)) is not None:
            copy = self.plain(target, (*within, copy.pop("$ref"))) | copy
        for keyword in ("anyOf", "oneOf", "allOf", "type"):
            if not isinstance(options := copy.get(keyword), list):
                continue
            rest = [option for option in options if option not in ("null", {"type": "null"})]
            only = {"type": rest[0]} if rest and keyword == "type" else next(iter(rest), None)
            if len(rest) == 1 and isinstance(only, dict):
                del copy[keyword]
                copy = only | copy | ({"nullable": True} if rest != options else {})
        return copy

    def _part(self, keyword: str, value: Any, within: tuple[str, ...]) -> Any:
        if keyword == "properties" and isinstance(value, dict):
            return {key: self.plain(part, within) for key, part in value.items()}
        return self.plain(value, within)

    def _target(self, ref: object, within: tuple[str, ...]) -> Json | None:
        if not isinstance(ref, str) or not ref.startswith("#/") or ref in within:
            return None
        if not self._left or len(within) > _MAX_DEPTH:
            return None
        self._left -= 1
        target: Any = self._root
        for step in ref.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return target if isinstance(target, dict) else None
