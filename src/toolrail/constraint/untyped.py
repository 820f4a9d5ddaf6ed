"""Types the raw values of tagged formats, in calls that don't satisfy their schema."""

from __future__ import annotations

import ast
import json
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, cast

from toolrail import exact_json
from toolrail.constraint.calls import read_json
from toolrail.errors import SchemaError
from toolrail.schema import Tool, build_shape
from toolrail.schema.shapes import Objects, Shape


class _ExactFloats(ast.NodeTransformer):
    """Reads each float again from its source, as a decimal."""

    def __init__(self, source: str) -> None:
        self._lines = source.encode().splitlines()

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(float()):
                digits = self._lines[node.lineno - 1][node.col_offset : node.end_col_offset]
                return ast.Constant(cast(Any, Decimal(digits.decode())))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(float()) as operand):
                size = self.visit(operand).value
                return ast.Constant(size.copy_negate() if isinstance(sign, ast.USub) else size)
        return self.generic_visit(node)


def _as_json(text: str) -> str | None:
    """Some models write Python's literals and containers."""
    try:
        read_json(text)
        return text
    except ValueError:
        if not text.startswith(("[", "{")) and text not in ("True", "False", "None"):
            return None
    try:
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
            tree = _ExactFloats(text).visit(ast.parse(text, mode="eval"))
        return exact_json.dumps(ast.literal_eval(tree), ensure_ascii=False, encoding=None)
    except (ValueError, TypeError, SyntaxError, ArithmeticError, MemoryError, RecursionError):
        return None


class ValueTypes:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._objects: dict[str, tuple[Objects, ...]] = {}

    def __call__(self, tool: str, key: str, text: str) -> str:
        """The JSON for `text`: a string, unless it reads as something that suits the key."""
        as_string = json.dumps(text, ensure_ascii=False)
        if (source := _as_json(text.strip())) is None:
            return as_string
        value = read_json(source)
        shapes = [shape for objects in self._objects_of(tool) for shape in _values(objects, key)]
        suits = any(_has_type_of(shape, value) for shape in shapes) and text == text.strip()
        if isinstance(value, str) or (not suits and any(shape.strings for shape in shapes)):
            return as_string
        return source

    def keys(self, tool: str) -> list[str]:
        return [key for objects in self._objects_of(tool) for key in objects.properties]

    def _objects_of(self, name: str) -> tuple[Objects, ...]:
        if name not in self._objects and name in self._tools:
            try:
                built = build_shape(self._tools[name].parameters, tool=name, relax=True)
                self._objects[name] = built.shape.objects
            except SchemaError:
                self._objects[name] = ()
        return self._objects.get(name, ())


def _values(objects: Objects, key: str) -> list[Shape]:
    if key in objects.properties:
        return list(filter(None, [objects.properties[key]]))
    return [shape for keys, shape in objects.extras if keys.dfa is None or keys.dfa.matches(key)]


def _has_type_of(shape: Shape, value: object) -> bool:
    if value is None or isinstance(value, bool):
        return shape.null if value is None else shape.true or shape.false
    if isinstance(value, dict | list):
        return bool(shape.objects if isinstance(value, dict) else shape.arrays)
    return bool(shape.numbers)
