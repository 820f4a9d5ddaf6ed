"""The shape of a plain schema, in one walk. Most tools have one, and this is several times faster.

A plain schema has only types, properties, items, bounds, listed words, simple unions and references
without cycles, all spelled as the standard has them. It never needs a note. Anything else is left
to `building`, against which this is tested.
"""

from __future__ import annotations

import re
from typing import Any

from toolrail.errors import SchemaError
from toolrail.schema import values
from toolrail.schema.build_log import BuildLog
from toolrail.schema.dialects import declared_dialect
from toolrail.schema.keywords import COMMON_ANNOTATIONS, READERS, keyword_meant
from toolrail.schema.limits import MAX_COST, MAX_STACKS
from toolrail.schema.nodes import Node
from toolrail.schema.numbers import number_rule, number_shapes
from toolrail.schema.pruning import pruned_array
from toolrail.schema.quirks import VENDOR_KEYWORDS
from toolrail.schema.shapes import ANY_STRING, ANY_VALUE, Arrays, Numbers, Objects, Shape, Strings
from toolrail.schema.strings import is_unicode

_MAX_DEPTH, _MAX_PARTS = 32, 10_000
_BOUNDS = {"minimum": values.read_low, "maximum": values.read_high}
_KEYWORDS = {
    "integer": _BOUNDS.keys(),
    "number": _BOUNDS.keys(),
    "string": {"minLength", "maxLength"},
    "array": {"items", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties"},
}
_SCALARS = {
    "null": Shape(null=True, cost=4),
    "boolean": Shape(true=True, false=True, cost=4),
    "integer": Shape(numbers=(Numbers(integer=True),), cost=1),
    "number": Shape(numbers=(Numbers(),), cost=1),
    "string": ANY_STRING,
}
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([\w.-]+)")


class _NotPlain(Exception):
    pass


def plain_shape(schema: object, *, is_tool: bool) -> Shape | None:
    """None if the schema is not plain."""
    if type(schema) is not dict or declared_dialect(schema) == 3:
        return None
    if is_tool and (schema.get("type") != "object" or "properties" not in schema):
        return None
    try:
        return _Walk(schema, is_tool).shape(schema, 0)
    except (_NotPlain, SchemaError, values.Malformed):
        return None


def _need(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _has_effect(key: object) -> bool:
    if key in READERS or key in VENDOR_KEYWORDS:
        return True
    return key not in COMMON_ANNOTATIONS and keyword_meant(key) is not None


def _counts(schema: dict[str, Any], low: str, high: str) -> tuple[int, int | None]:
    _need(
        all(type(schema[k]) is int and 0 <= schema[k] < 10**6 for k in schema.keys() & {low, high})
    )
    least, most = schema.get(low, 0), schema.get(high)
    _need(most is None or least <= most)
    return least, most


def _bounded_numbers(schema: dict[str, Any], is_integer: bool) -> Shape:
    log, keywords = BuildLog(None), dict[str, Any]({"integer": True} if is_integer else {})
    for keyword in schema.keys() & _BOUNDS:
        _need(type(schema[keyword]) in (int, float))
        keywords[keyword] = _BOUNDS[keyword](schema[keyword], lambda how: _need(False))
    rule = number_rule(Node(keywords)) if None not in keywords.values() else None
    numbers = tuple(number_shapes(rule, None, log)) if rule else ()
    _need(len(numbers) == 1 and not log.notes)
    return Shape(numbers=numbers, cost=numbers[0].cost)


class _Walk:
    def __init__(self, root: dict[str, Any], is_tool: bool) -> None:
        self._root, self._is_tool = root, is_tool
        self._definitions: dict[str, Shape] = {}
        self._parts_left = _MAX_PARTS
        self._readings = 1  # A bound on those that one text can have.
        self._has_references = self._has_inner_ids = False

    def shape(self, schema: Any, depth: int) -> Shape:
        self._parts_left -= 1
        _need(type(schema) is dict and depth < _MAX_DEPTH and self._parts_left > 0)
        keywords, types = set(filter(_has_effect, schema)), schema.get("type")
        self._has_references |= "$ref" in keywords
        self._has_inner_ids |= depth > 0 and ("id" in schema or "$id" in schema)
        _need(not (self._has_references and self._has_inner_ids))  # An id moves what `#` means.
        if "enum" in keywords or "const" in keywords:
            _need(len(keywords - {"type"}) == 1 and schema.get("type", "string") == "string")
            _need("enum" in keywords or declared_dialect(self._root) != 4)
            return self._words(schema["enum"] if "enum" in keywords else [schema["const"]])
        if type(types) is str or type(types) is list:
            names = [types] if type(types) is str else types
            _need(names and all(type(name) is str for name in names))
            _need(not keywords.difference(("type",), *(_KEYWORDS.get(n, ()) for n in names)))
            return self._union([self._of_type(name, schema, depth) for name in names])
        if keywords == {"anyOf"} and type(branches := schema["anyOf"]) is list and branches:
            return self._union([self.shape(branch, depth + 1) for branch in branches])
        if keywords == {"$ref"}:
            return self._definition(schema["$ref"], depth)
        _need(COMMON_ANNOTATIONS.issuperset(schema))
        return ANY_VALUE

    def _of_type(self, name: str, schema: dict[str, Any], depth: int) -> Shape:
        if name == "object":
            return self._object(schema, depth)
        if name == "array":
            item = self.shape(schema.get("items", {}), depth + 1)
            arrays = pruned_array(Arrays((), item, *_counts(schema, "minItems", "maxItems")))
            if not arrays or arrays.cost > MAX_COST:
                raise _NotPlain
            return Shape(arrays=(arrays,), cost=arrays.cost)
        _need(name in _SCALARS)
        if schema.keys().isdisjoint(_KEYWORDS.get(name, ())):
            return _SCALARS[name]
        if name != "string":
            return _bounded_numbers(schema, name == "integer")
        least, most = _counts(schema, "minLength", "maxLength")
        return Shape(strings=(Strings((), None, least, most, least + 2),), cost=least + 2)

    def _object(self, schema: dict[str, Any], depth: int) -> Shape:
        named, required = schema.get("properties", {}), schema.get("required", [])
        _need(type(named) is dict and all(type(key) is str and is_unicode(key) for key in named))
        _need(type(required) is list and all(type(k) is str and k in named for k in required))
        properties = {key: self.shape(each, depth + 1) for key, each in named.items()}
        is_closed = self._is_tool and (named or not depth)
        extras: tuple[tuple[Strings, Shape], ...] = ()
        if (others := schema.get("additionalProperties", not is_closed)) is not False:
            extras = ((Strings(), ANY_VALUE if others is True else self.shape(others, depth + 1)),)
        cost = 2 + sum(len(key) + 4 + properties[key].cost for key in set(required))
        _need(cost <= MAX_COST)
        objects = Objects({**properties}, frozenset(required), extras, cost=cost)
        return Shape(objects=(objects,), cost=cost)

    def _words(self, words: Any) -> Shape:
        _need(type(words) is list and 0 < len(words) < self._parts_left)
        _need(all(type(word) is str and is_unicode(word) for word in words))
        self._parts_left -= len(words)
        cost = min(map(len, words)) + 2
        return Shape(strings=(Strings(tuple(sorted(set(words))), cost=cost),), cost=cost)

    def _union(self, parts: list[Shape]) -> Shape:
        if len(parts) == 1:
            return parts[0]
        union = Shape(cost=min(part.cost for part in parts))
        for part in parts:
            union.null |= part.null
            union.true = union.false = union.true or part.true
            union.numbers += part.numbers
            union.strings += part.strings
            union.arrays += part.arrays
            union.objects += part.objects
        # Alternatives of one kind are worth merging, and a tool's objects are closed together.
        _need(max(map(len, (union.numbers, union.strings, union.arrays))) <= 1)
        _need(ANY_VALUE not in parts)
        if len(union.objects) > 1:
            self._readings *= len(union.objects)
            _need(not (self._is_tool or self._definitions) and self._readings <= MAX_STACKS)
        return union

    def _definition(self, reference: Any, depth: int) -> Shape:
        found = _DEFINITION.fullmatch(reference) if type(reference) is str else None
        if not found or type(group := self._root.get(found[1])) is not dict:
            raise _NotPlain
        if reference not in self._definitions:
            self._definitions[reference] = self.shape(group.get(found[2]), depth + 1)
        _need(self._readings == 1)  # Else each use would multiply them.
        return self._definitions[reference]
