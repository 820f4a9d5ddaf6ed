"""Checks a finished value with `jsonschema`, where masks don't vouch for it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal, DecimalException
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from toolrail.schema.build_log import BuildLog
from toolrail.schema.limits import MAX_EXPONENT
from toolrail.schema.nodes import ALL_KINDS, FALSE, NUMBER, TRUE, Node
from toolrail.schema.numbers import divides
from toolrail.schema.patterns import UnsupportedPattern, format_matches, pattern_matches
from toolrail.schema.reading import read_schema
from toolrail.schema.values import TYPES
from toolrail.schema.violations import NOT_JSON, Violation, violations_in

_SCHEMA_MAPS = ("properties", "patternProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "prefixItems")
# Following a reference takes longer than most checks. Other keywords quote their schemas in errors.
_INLINED = ("properties", "items", "anyOf")
_NOTHING: dict[str, Any] = {"not": {}}  # Unlike `false`, its errors say where they are.


class Validator:
    """Reads a schema just as `build_shape` does, and holds values to its standard meaning."""

    def __init__(self, schema: object, *, tool: str | None = None) -> None:
        report = BuildLog(tool)
        try:
            root = read_schema(schema, report).root
        except RecursionError:
            raise report.error(None, None, "listed values are nested too deeply") from None
        self._definitions = _definitions(root)
        self._root = {"$ref": "#/$defs/0", **({} if tool is None else {"type": ["object"]})}
        has_patterns = any("patternProperties" in each for each in self._definitions.values())
        self._fixed = None if has_patterns else self._checker_for(set())

    def violations(self, json_text: str) -> list[Violation]:
        keys: set[str] = set()

        def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            value = dict(pairs)
            if len(value) < len(pairs):
                raise ValueError("an object has the same key twice")
            keys.update(value)
            return value

        try:
            value = json.loads(
                json_text,
                parse_float=_number,
                parse_constant=_number,
                object_pairs_hook=without_duplicates,
            )
        except (ValueError, DecimalException, RecursionError) as fault:
            return [Violation((), NOT_JSON, f"is not valid JSON: {fault}", json_text)]
        try:
            return violations_in((self._fixed or self._checker_for(keys)).iter_errors(value))
        except (UnsupportedPattern, RecursionError) as fault:
            return [Violation((), NOT_JSON, f"is too complex to check: {fault}", json_text)]

    def _checker_for(self, keys: set[str]) -> Any:
        definitions = {name: _for_keys(each, keys) for name, each in self._definitions.items()}
        return _Checker({**self._root, "$defs": definitions}, registry=Registry())


def _definitions(root: Node) -> dict[str, Any]:
    """Each node as a 2020-12 schema that refers to the others by number. The root is "0"."""
    nodes, numbers = [root], {root: "0"}
    definitions = {"0": _type_keywords(root)}

    def refer(node: Node, keyword: str) -> Any:
        if not node.kinds:
            return _NOTHING
        if node not in numbers:
            numbers[node] = str(len(nodes))
            definitions[numbers[node]] = _type_keywords(node)
            nodes.append(node)
        if keyword in _INLINED and "patternProperties" not in node.keywords:
            return definitions[numbers[node]]
        return {"$ref": f"#/$defs/{numbers[node]}"}

    for node in nodes:  # It grows meanwhile.
        schema = definitions[numbers[node]]
        for keyword, value in node.keywords.items():
            if keyword in _SCHEMA_MAPS:
                schema[keyword] = {key: refer(child, keyword) for key, child in value.items()}
            elif keyword in _SCHEMA_LISTS:
                schema[keyword] = [refer(child, keyword) for child in value]
            else:
                schema[keyword] = refer(value, keyword) if isinstance(value, Node) else value
        if parts := node.all_of + node.disputed:
            schema["allOf"] = [refer(part, "allOf") for part in parts]
    return definitions


def _type_keywords(node: Node) -> dict[str, Any]:
    if node.kinds == ALL_KINDS and "integer" not in node.keywords:
        return {}
    # Only `enum` can tell true from false, and it stays among the keywords.
    kinds = node.kinds | (TRUE | FALSE if node.kinds & (TRUE | FALSE) else 0)
    names = [name for name, bits in TYPES.items() if bits & kinds == bits and bits != NUMBER]
    if kinds & NUMBER:
        names.append("integer" if "integer" in node.keywords else "number")
    return {"type": [name for name in names if name != "any"]}


def _for_keys(schema: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    """`jsonschema` matches keys with `re`, so a pattern becomes a list of the keys it matches."""
    if not schema.get("patternProperties"):
        return schema
    listed = {}
    for index, (pattern, value) in enumerate(schema["patternProperties"].items()):
        matching = [rf"\A{re.escape(key)}\Z" for key in keys if pattern_matches(pattern, key)]
        listed["|".join([f"(?!){index}", *matching])] = value  # The index keeps them distinct.
    return {**schema, "patternProperties": listed}


def _number(text: str) -> Decimal:
    number = Decimal(text)
    if not number.is_finite() or max(len(text), abs(number.adjusted())) > MAX_EXPONENT:
        raise ValueError(f"{text:.40} is not a number within limits")
    return number


def _additional(checker: Any, rest: Any, value: object, schema: Any) -> Iterator[ValidationError]:
    """An error for each key, where `jsonschema` has one for them all."""
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for key, item in value.items() if isinstance(value, dict) else ():
        if key in known or any(re.search(pattern, key) for pattern in patterns):
            continue
        if rest is _NOTHING:
            yield ValidationError("", path=[key], instance=item, validator_value=known)
        else:
            yield from checker.descend(item, rest, path=key)


def _pattern(_: object, pattern: str, value: object, schema: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not pattern_matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _format(_: object, name: str, value: object, schema: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not format_matches(name, value):
        yield ValidationError(f"{value!r} is not a valid {name}")


def _multiple(_: object, step: Decimal, value: object, schema: object) -> Iterator[ValidationError]:
    is_number = isinstance(value, int | Decimal) and not isinstance(value, bool)
    if is_number and not divides(step, Decimal(str(value))):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _unique(_: object, wanted: bool, value: object, schema: object) -> Iterator[ValidationError]:
    """`jsonschema` compares sorted neighbours, and `[1]` and `[true]` sort as equals."""
    if wanted and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield ValidationError("the items are not unique")


def identity(value: object) -> object:
    """Hashable, and equal just where JSON Schema takes values for equal."""
    if isinstance(value, list):
        return tuple(map(identity, value))
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    return (bool, value) if isinstance(value, bool) else value


def _is_integer(_: object, value: object) -> bool:
    return type(value) is int or (isinstance(value, Decimal) and value == value.to_integral_value())


_Checker = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "pattern": _pattern,
        "format": _format,
        "multipleOf": _multiple,
        "uniqueItems": _unique,
        "additionalProperties": _additional,
    },
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", _is_integer),
)
