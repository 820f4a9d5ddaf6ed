"""Leaves out of a tool's parameters what tells a model nothing. Masks use the original."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolrail.schema.subschemas import DEFINITIONS, map_subschemas

Json = dict[str, Any]

_SEPARATORS = re.compile(r"[\s_.-]")
_GENERATED_ENDING = re.compile(r"(arguments|args|parameters|params|input|schema)$")
_GENERATED_NAME = re.compile(r"(__)?schema\d+")
_REFERENCES = frozenset({"$ref", "ref", "$dynamicRef", "$recursiveRef"})
_REMARKS = frozenset({"title", "description", "default", "examples", "deprecated"})
_FOR_ALL_TYPES = frozenset({"enum", "const", "allOf", "anyOf", "oneOf", "not", "if", *_REFERENCES})
_SAY_NOTHING: dict[str, object] = {
    "minimum": 1 - 2**53,  # Zod gives every integer these bounds.
    "maximum": 2**53 - 1,
    "propertyNames": {"type": "string"},
    "default": None,
    **dict.fromkeys(("minLength", "minItems"), 0),
    **dict.fromkeys(("deprecated", "nullable", "uniqueItems"), False),
}
_MAX_NESTING = 4  # Of definitions that are written out inside each other.


def without_clutter(parameters: Json, tool: str) -> Json:
    """Without generated titles and unused definitions, which no engine's masks depend on."""
    uses = _uses(parameters)
    schema = parameters if uses is None else _keeping(parameters, set(uses))
    title = str(schema.get("title"))
    # Clients put a server's name before the tool's, and generators a word after it.
    is_generated = _letters(tool).endswith(_GENERATED_ENDING.sub("", _letters(title)))
    try:
        return _untitled(schema, title if is_generated else tool)
    except RecursionError:  # Such a tool must not fail the others.
        return parameters


def shortened(parameters: Json, tool: str) -> Json:
    """For a prompt only: also respelled, in the fewest words that say the same."""
    schema = without_clutter(parameters, tool)
    schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    try:
        return schema if (uses := _uses(schema)) is None else _Respelling(schema, uses).root()
    except RecursionError:
        return schema


def _letters(text: str) -> str:
    return _SEPARATORS.sub("", text).casefold()


def _untitled(schema: Json, name: str) -> Json:
    """A title goes if it only repeats the name above it or the description beside it."""
    copy = map_subschemas(schema, lambda part, _, key: _untitled(part, key))
    title = copy.get("title")
    if isinstance(title, str) and (
        _letters(title) == _letters(name) or title == copy.get("description")
    ):
        del copy["title"]
    return copy


def _definitions(schema: Json) -> Json:
    """The root's definitions, by the reference that names each."""
    homes = (home for home in DEFINITIONS if isinstance(schema.get(home), dict))
    return {f"#/{home}/{name}": part for home in homes for name, part in schema[home].items()}


def _keeping(schema: Json, references: set[str]) -> Json:
    copy = dict(schema)
    for home in DEFINITIONS:
        if isinstance(named := schema.get(home), dict):
            copy[home] = {
                name: it for name, it in named.items() if f"#/{home}/{name}" in references
            }
            if not copy[home]:
                del copy[home]
    return copy


def _uses(schema: Json) -> Counter[str] | None:
    """How often each definition is reached. None if a reference may name any other place."""
    definitions, uses = _definitions(schema), Counter[str]()
    pending = [_keeping(schema, set())]
    while pending:
        for keyword, text in _texts(pending.pop()):
            if text in definitions:  # Under any key, as in a discriminator's mapping.
                pending += [] if text in uses else [definitions[text]]
                uses[text] += 1
            elif keyword in (*_REFERENCES, "$id") and text not in ("#", schema.get("$id")):
                return None
    return uses


def _texts(value: object) -> Iterator[tuple[object, str]]:
    """Every string in it, with its key."""
    pending: list[tuple[object, object]] = [(None, value)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict | list):
            pending += value.items() if isinstance(value, dict) else enumerate(value)


class _Respelling:
    def __init__(self, schema: Json, uses: Counter[str]) -> None:
        self._schema = schema
        self._kept = set(uses)
        self._single = {
            reference: part
            for reference, part in _definitions(schema).items()
            if uses[reference] == 1 and isinstance(part, dict)
        }

    def root(self) -> Json:
        schema = self._short(_keeping(self._schema, set()), "", 0)
        kept = _keeping(self._schema, self._kept)
        homes = {home: kept[home] for home in DEFINITIONS if home in kept}
        return schema | self._short(homes, "", _MAX_NESTING)

    def _short(self, schema: Json, name: str, nesting: int) -> Json:
        if nesting < _MAX_NESTING and (written_out := self._written_out(schema, name)):
            return self._short(written_out, name, nesting + 1)

        def inner(part: Json, keyword: str, key: str) -> Json:
            is_branch = keyword in ("allOf", "anyOf", "oneOf")
            return self._short(part, name if is_branch else key, nesting)

        schema = _with_fewer_branches(map_subschemas(schema, inner))
        return {key: value for key, value in schema.items() if not _says_nothing(schema, key)}

    def _written_out(self, schema: Json, name: str) -> Json | None:
        """A definition that is used once takes the place of its reference."""
        reference = schema.get("$ref")
        if not isinstance(reference, str) or reference not in self._single:
            return None
        label = reference.split("/", 2)[2]
        says_more = _letters(label) != _letters(name) and not _GENERATED_NAME.fullmatch(label)
        target = ({"title": label} if says_more else {}) | self._single[reference]
        if (merged := _merged(schema, "$ref", target)) is not None:
            self._kept.discard(reference)
        return merged


def _says_nothing(schema: Json, keyword: str) -> bool:
    if keyword == "additionalProperties":  # A tool's objects are closed unless they say otherwise.
        return schema[keyword] is False and bool(schema.get("properties"))
    return keyword in _SAY_NOTHING and schema[keyword] == _SAY_NOTHING[keyword]


def _with_fewer_branches(schema: Json) -> Json:
    for keyword in ("allOf", "anyOf"):
        branches = schema.get(keyword)
        if isinstance(branches, list) and branches and all(isinstance(b, dict) for b in branches):
            one = branches[0] if len(branches) == 1 else None
            if one is None and keyword == "anyOf":
                one = _as_nullable(branches) or _as_enum(branches)
            if one and (merged := _merged(schema, keyword, one)):
                return merged
    return schema


def _as_nullable(branches: list[Json]) -> Json | None:
    others = [branch for branch in branches if branch != {"type": "null"}]
    if len(others) != 1 or not isinstance(others[0].get("type"), str):
        return None
    if others[0]["type"] == "null" or not _FOR_ALL_TYPES.isdisjoint(others[0]):
        return None
    return others[0] | {"type": [others[0]["type"], "null"]}


def _as_enum(branches: list[Json]) -> Json | None:
    if all(b.keys() == {"type", "const"} and b["type"] == "string" for b in branches):
        return {"type": "string", "enum": [branch["const"] for branch in branches]}
    return None


def _merged(schema: Json, keyword: str, inner: Json) -> Json | None:
    """`inner` in the keyword's place, if only remarks stand beside it and none would be lost."""
    rest = {key: value for key, value in schema.items() if key != keyword}
    if _REMARKS.issuperset(rest) and all(inner.get(key, it) == it for key, it in rest.items()):
        return inner | rest
    return None
