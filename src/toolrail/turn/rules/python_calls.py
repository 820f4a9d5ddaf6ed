"""The calls in Python code, which is parsed and never run."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from toolrail.turn.rules.written_calls import (
    UNKNOWN,
    OpenDict,
    ProgramError,
    WrittenCall,
    mapping,
    tool_name,
)


def python_calls(code: str) -> Iterator[WrittenCall]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError as error:
        raise ProgramError(f"line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, MemoryError, RecursionError) as error:
        raise ProgramError(str(error) or "it nests too deeply") from None
    own_names = {name for node in nodes for name in _names_bound_by(node)}
    for node in nodes:
        if isinstance(node, ast.Call) and (name := tool_name(_parts(node.func), own_names)):
            plain = list(takewhile(lambda each: not isinstance(each, ast.Starred), node.args))
            keywords = {each.arg: _value(each.value) for each in node.keywords if each.arg}
            if len(plain) + len(keywords) < len(node.args) + len(node.keywords):
                keywords = OpenDict(keywords)
            yield WrittenCall(name, node.lineno, list(map(_value, plain)), keywords)


def _names_bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.ImportFrom(module=str(module), names=names):
            if module.partition(".")[0] in sys.stdlib_module_names:  # Another may hold the tools.
                yield from (each.asname or each.name for each in names)


def _parts(callee: ast.expr) -> list[str]:
    parts: list[str] = []
    while True:
        match callee:
            case ast.Name(id=name):
                return [name, *reversed(parts)]
            case ast.Attribute(value=owner, attr=name):
                callee = owner
                parts.append(name)
            case ast.Subscript(value=owner, slice=ast.Constant(value=str(name))):
                callee = owner
                parts.append(name)
            case _:
                return []


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() | bool() | None):
            return node.value
        case ast.Constant(value=int(number) | float(number)) if abs(number) < sys.float_info.max:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return UNKNOWN if (size := _value(node.operand)) is UNKNOWN else -size
        case ast.List(elts=items) | ast.Tuple(elts=items):
            is_spread = any(isinstance(item, ast.Starred) for item in items)
            return UNKNOWN if is_spread else list(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            names = (key.value if isinstance(key, ast.Constant) else None for key in keys)
            return mapping(zip(names, map(_value, values), strict=True))
    return UNKNOWN
