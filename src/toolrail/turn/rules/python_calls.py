"""The calls in Python code, which is parsed and never run."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from toolrail.pacing import pace
from toolrail.turn.rules.written_calls import (
    UNKNOWN,
    Binding,
    OpenDict,
    ProgramError,
    WrittenCall,
    aliases_of,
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
    assigned = {node.targets[0]: node.value for node in nodes if isinstance(node, ast.Assign)}
    aliases = aliases_of(each for node in nodes for each in _bindings(node, assigned))
    for node in nodes:
        if isinstance(node, ast.Call) and (name := tool_name(_parts(node.func), aliases)):
            plain = list(takewhile(lambda each: not isinstance(each, ast.Starred), node.args))
            keywords = {} if len(plain) == len(node.args) else OpenDict()
            for each in node.keywords:
                given = {each.arg: _value(each.value)} if each.arg else _value(each.value)
                keywords = keywords if type(given) is dict else OpenDict(keywords)
                keywords.update(given if isinstance(given, dict) else {})
            yield WrittenCall(name, node.lineno, list(map(_value, plain)), keywords)


def _bindings(node: ast.AST, assigned: dict[ast.expr, ast.expr]) -> Iterator[Binding]:
    pace()
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, []
        case ast.arg(arg=name):
            yield name, []
        case ast.Name(id=name, ctx=ast.Store()):
            value = assigned.get(node)
            value = value.value if isinstance(value, ast.Await) else value
            # In `weather = weather(city)`, the name is still the tool's when it is called.
            if not (isinstance(value, ast.Call) and _parts(value.func) == [name]):
                yield name, _parts(value)
        case ast.Import(names=names):
            yield from ((each.asname, each.name.split(".")[-1:]) for each in names if each.asname)
        case ast.ImportFrom(module=module, names=names):
            is_standard = (module or "").partition(".")[0] in sys.stdlib_module_names
            for each in names:  # Any other module may hold the tools.
                yield each.asname or each.name, [] if is_standard else ["tools", each.name]


def _parts(callee: ast.expr | None) -> list[str]:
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
