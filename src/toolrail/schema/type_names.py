"""Reads a type as a programming language writes it, such as `List[str]`, as a schema."""

import ast
import re
from typing import Any

from toolrail.schema.values import type_name

_MAX_LENGTH = 500
_AS_PYTHON = (
    (r"^<class '(.*)'>$", r"\1"),
    (r"(?i),? *\(?\b(optional|required)\)?$", ""),
    (r"(?i)^(list|array) of (\w+?)s?$", r"list[\2]"),
    (r"(\w+)\[\]|\[\](\w+)", r"list[\1\2]"),
    (r"<", "["),
    (r">", "]"),
    (r" or ", " | "),
)
_FORMATS = {"date": "date", "datetime": "iso-date-time", "time": "iso-time", "uuid": "uuid"}


def schema_of_type(written: object) -> dict[str, Any] | None:
    """None if it names no type that JSON has. A list is a union."""
    if isinstance(written, list | tuple):
        return _union([schema_of_type(str(each)) for each in written])
    if not isinstance(written, str) or len(written) > _MAX_LENGTH:
        return None
    for spelling, python in _AS_PYTHON:
        written = re.sub(spelling, python, written.strip())
    try:
        return _schema(ast.parse(written, mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        return None


def _schema(node: ast.expr) -> dict[str, Any] | None:
    arguments: list[ast.expr] = []
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _union([_schema(left), _schema(right)])
        case ast.Subscript(node, ast.Tuple(arguments)):
            pass
        case ast.Subscript(node, argument):
            arguments = [argument]
    name = ast.unparse(node).rpartition(".")[2].lower()
    if name == "literal":
        return {"enum": [ast.literal_eval(argument) for argument in arguments]}
    parts = [_schema(argument) for argument in arguments]
    if name in ("union", "optional"):
        return _union([*parts, {"type": "null"}] if name == "optional" else parts)
    if name in _FORMATS:
        return {"type": "string", "format": _FORMATS[name]}
    if (kind := type_name(name)) is None:
        return None
    schema: dict[str, Any] = {} if kind == "any" else {"type": kind}
    inner = [part or {} for part in parts]  # A list of the author's own class is still a list.
    if name == "tuple" and inner and ast.unparse(arguments[-1]) != "...":
        schema |= {"prefixItems": inner, "minItems": len(inner), "maxItems": len(inner)}
    elif kind == "array" and inner:
        schema["items"] = inner[0]
    elif kind == "object" and inner:
        schema["additionalProperties"] = inner[-1]
    return schema


def _union(parts: list[dict[str, Any] | None]) -> dict[str, Any] | None:
    return {"anyOf": parts} if parts and None not in parts else None
