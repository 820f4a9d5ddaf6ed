"""What generators write in a tool's parameters, rewritten as what their authors meant.

Each of these has a standard meaning too, which is useless, so only tools are read this way.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from toolrail import exact_json
from toolrail.schema.build_log import BuildLog
from toolrail.schema.keywords import READERS, keyword_meant
from toolrail.schema.nodes import Place
from toolrail.schema.pattern_quirks import format_meant, pattern_meant
from toolrail.schema.type_names import schema_of_type
from toolrail.schema.values import type_name

Schema = Mapping[str, Any]
Quirk = tuple[str, Callable[[Schema], Schema | None], str]
"""The keyword at fault, what gives the mended schema if the quirk is there, and the note."""

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
VENDOR_KEYWORDS = frozenset({*_BOUNDS, "ref", "nullable", "x-nullable"})
"""What is read here, beside other spellings of the standard's own."""
_STANDARD = frozenset({*READERS, "description", "title", "default", "$defs", "$schema"})
_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
_HOLDS_A_SCHEMA = re.compile(r"not|if|then|else|propertyNames|\w+Properties|definitions|(\$|x-).*")
_SCALAR = re.compile(r"true|false|null|-?(0|[1-9]\d{0,99})(\.\d+)?(e[+-]?\d\d?)?", re.ASCII)
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", list: "array"}
_JSON_TYPES |= dict.fromkeys((float, exact_json.Verbatim), "number")


def as_meant(schema: Schema, place: Place, log: BuildLog) -> Schema:
    """One subschema of a tool's parameters, with every quirk mended and noted."""
    is_root = place.parent is None
    if not is_root and _HARMLESS.issuperset(schema):
        return schema
    if is_root and (mended := _with_properties(schema)):
        schema = mended
        log.interpreted(place, "properties", "is missing, so the named schemas are read as it")
    for written in () if _STANDARD.issuperset(schema) else list(schema):
        meant = _keyword(written, schema[written])
        if meant and meant != written and schema.get(meant) is None:
            schema = _without(schema, written) | {meant: schema[written]}
            log.interpreted(place, written, f"is read as {meant!r}")
    for keyword, mend, how in _ROOT_QUIRKS if is_root else _QUIRKS:
        if keyword in schema and (mended := mend(schema)) is not None and mended != schema:
            schema = mended
            log.interpreted(place, keyword, how)
    return schema


def with_plain_root(parameters: dict[str, Any]) -> dict[str, Any]:
    """For templates and providers, which look for an object's properties and nothing else."""
    schema = _with_properties(parameters) or parameters
    return dict(("type" in schema and _root_type(schema)) or schema)


def _without(schema: Schema, keyword: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != keyword}


def _keyword(written: str, value: object) -> str | None:
    """The keyword that Google's SDK, Swagger or Pydantic spells this way."""
    if written in _STANDARD or value is None or value == []:
        return None
    if str(written).startswith("_"):  # This is how authors comment a keyword out.
        return None
    if written in _BOUNDS:
        return _BOUNDS[written] if isinstance(value, int | float | Decimal) else None
    if written == "ref":
        return "$ref" if str(value).startswith("#") else None
    return "nullable" if written == "x-nullable" else keyword_meant(written)


def _is_schema(value: object) -> bool:
    """Whether this is plainly a schema, rather than a map of them or a keyword's other data."""
    return isinstance(value, Mapping) and any(
        (keyword_meant(key) or key) in _STANDARD and not isinstance(part, Mapping)
        for key, part in value.items()
    )


def _with_properties(schema: Schema) -> Schema | None:
    """Parameters that are a bare map of names to schemas. A name may be that of a keyword."""

    if schema.get("type") == "object" and schema.get("properties") is not None:
        return None

    def is_property(name: str, value: object) -> bool:
        if _HOLDS_A_SCHEMA.fullmatch(str(name)):
            return False
        is_type = isinstance(value, str) and schema_of_type(value) is not None
        if name in ("title", "description", "format", "pattern") and "type" not in schema:
            return is_type or _is_schema(value)
        if name == "properties":
            return bool(_types(value))
        if name in _STANDARD or keyword_meant(name):
            return _is_schema(value)
        return is_type or _is_schema(value) or value == {}

    named = {name: value for name, value in schema.items() if is_property(name, value)}
    rest = {keyword: value for keyword, value in schema.items() if keyword not in named}
    if not named or any(rest.get(key) is not None for key in ("properties", *_COMBINATORS)):
        return None
    if "type" in rest and (_types(rest) - {"object"} or _STANDARD.issuperset(named)):
        return None
    return {"type": "object", **rest, "properties": named}


def _types(schema: object) -> set[str]:
    """The JSON types that it declares, null aside, with integers among the numbers."""
    written = schema.get("type") if isinstance(schema, dict) else None
    names = map(type_name, written if isinstance(written, list | tuple) else [written])
    return {"number" if name == "integer" else name for name in names if name} - {"null"}


def _root_type(schema: Schema) -> Schema | None:
    """A proxy overwrites it with one name. A list of names, or `items` beside it, is meant."""
    if not isinstance(schema["type"], str) or "object" in _types(schema) or schema.get("items"):
        return None
    is_object = "properties" in schema or (
        not _types(schema) and any(keyword in schema for keyword in _COMBINATORS)
    )
    return {**schema, "type": "object"} if is_object else None


def _class_name(schema: Schema) -> Schema | None:
    written = schema.get("type")
    is_class = isinstance(written, str) and type_name(written) is None
    return {**schema, "type": "object"} if is_class and schema["properties"] else None


def _union_type(schema: Schema) -> Schema | None:
    """Google's SDK gives every union the type OBJECT."""
    branches = schema.get("anyOf")
    if not isinstance(branches, list) or _types(schema) != {"object"} or schema.get("properties"):
        return None
    types = [_types(branch) for branch in branches if branch != {"type": "null"}]
    by_google = schema["type"] == "OBJECT" and any(each - {"object"} for each in types)
    no_object = all(each and each.isdisjoint(("object", "any")) for each in types)
    return _without(schema, "type") if by_google or no_object else None


def _misfits(schema: Schema) -> list[Any]:
    """The listed values, null aside, if none of them has a declared type."""
    listed, types = schema.get("enum", [schema.get("const")]), _types(schema)
    if not isinstance(listed, list | tuple) or not types or "any" in types:
        return []
    values = [value for value in listed if value is not None]
    is_misfit = (_JSON_TYPES.get(type(value)) not in (*types, None) for value in values)
    return values if all(is_misfit) else []


def _listed_for_items(schema: Schema) -> Schema | None:
    if _types(schema) != {"array"} or not (values := _misfits(schema)):
        return None
    items = schema.get("items") or {}
    if not isinstance(items, Mapping):
        return None
    listed = {"allOf": [items], "enum": values} if "enum" in items else {**items, "enum": values}
    return _without(schema, "enum") | {"items": listed}


def _listed_as_declared(schema: Schema) -> Schema | None:
    if not _misfits(schema) or not _types(schema) <= {"string", "number", "boolean"}:
        return None

    def respelled(value: object) -> object:
        if not isinstance(value, str):
            is_scalar = isinstance(value, int | float | Decimal)
            return exact_json.dumps(value) if is_scalar and "string" in _types(schema) else value
        return (
            exact_json.loads_verbatim(value.lower()) if _SCALAR.fullmatch(value.lower()) else value
        )

    if "enum" in schema:
        return {**schema, "enum": [respelled(value) for value in schema["enum"]]}
    return {**schema, "const": respelled(schema["const"])}


def _pattern(schema: Schema) -> Schema | None:
    pattern = schema["pattern"]
    return {**schema, "pattern": pattern_meant(pattern)} if isinstance(pattern, str) else None


def _key_patterns(schema: Schema) -> Schema | None:
    written = schema["patternProperties"]
    if not isinstance(written, Mapping) or not all(isinstance(key, str) for key in written):
        return None
    meant = {pattern_meant(key): value for key, value in written.items()}
    return {**schema, "patternProperties": meant} if len(meant) == len(written) else None


def _format(schema: Schema) -> Schema | None:
    name, pattern = schema["format"], schema.get("pattern")
    if not isinstance(name, str) or not isinstance(pattern, str):
        return None
    meant = format_meant(name, pattern)
    return {**schema, "format": meant} if meant else _without(schema, "format")


_AS_DECLARED = "no value has the declared type, so each is read as one that does"
_RESPELLED = "slashes around a pattern are dropped, and POSIX classes are read as in Go"
_QUIRKS: tuple[Quirk, ...] = (
    ("properties", _class_name, "makes this an object, since its type names no JSON type"),
    ("anyOf", _union_type, "its branches give the type, not the 'object' beside it"),
    ("enum", _listed_for_items, "lists no array, and is read as being for the items"),
    ("enum", _listed_as_declared, _AS_DECLARED),
    ("const", _listed_as_declared, _AS_DECLARED),
    ("pattern", _pattern, _RESPELLED),
    ("patternProperties", _key_patterns, _RESPELLED),
    ("format", _format, "gives way to the pattern, which spells out another form"),
)
_ROOT_QUIRKS: tuple[Quirk, ...] = (
    ("type", _root_type, "is read as 'object', which a tool's arguments are"),
    ("patternProperties", _key_patterns, _RESPELLED),
)
_HARMLESS = _STANDARD - {keyword for keyword, _, _ in _QUIRKS}
