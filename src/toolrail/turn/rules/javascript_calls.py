"""The calls in JavaScript code, which is parsed and never run."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from toolrail.turn.rules.written_calls import (
    UNKNOWN,
    OpenDict,
    ProgramError,
    WrittenCall,
    mapping,
    tool_name,
)

_LANGUAGE = Language(tree_sitter_javascript.language())
_CONSTANTS = {"true": True, "false": False, "null": None}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_DECLARATIONS = ("function_declaration", "generator_function_declaration", "class_declaration")
_MAX_DEPTH = 100


def javascript_calls(code: str) -> Iterator[WrittenCall]:
    root = Parser(_LANGUAGE).parse(code.encode(errors="replace")).root_node
    nodes = [root]
    for node in nodes:
        nodes += node.children
    if root.has_error:
        broken = next((each for each in nodes if each.is_error or each.is_missing), root)
        cause = f"{broken.type} is missing" if broken.is_missing else "invalid syntax"
        raise ProgramError(f"line {broken.start_point.row + 1}: {cause}")
    own_names = {name for node in nodes for name in _names_bound_by(node)}
    for node in nodes:
        given = node.child_by_field_name("arguments")
        if node.type != "call_expression" or not given or given.type != "arguments":
            continue
        if name := tool_name(_parts(node.child_by_field_name("function")), own_names):
            values = _items(given)
            plain = list(takewhile(lambda each: each.type != "spread_element", values))
            rest = OpenDict() if len(plain) < len(values) else {}
            yield WrittenCall(name, node.start_point.row + 1, list(map(_value, plain)), rest)


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _items(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _names_bound_by(node: Node) -> Iterator[str]:
    if node.type in (*_DECLARATIONS, "variable_declarator"):
        yield _text(node.child_by_field_name("name"))
    elif node.type == "formal_parameters":
        yield from map(_text, _items(node))
    elif node.type == "arrow_function":
        yield _text(node.child_by_field_name("parameter"))


def _parts(callee: Node | None) -> list[str]:
    parts: list[object] = []
    while callee and callee.type in ("member_expression", "subscript_expression"):
        index = callee.child_by_field_name("index")
        parts.append(_value(index) if index else _text(callee.child_by_field_name("property")))
        callee = callee.child_by_field_name("object")
    names = [part for part in reversed(parts) if isinstance(part, str)]
    is_plain = callee is not None and callee.type == "identifier" and len(names) == len(parts)
    return [_text(callee), *names] if is_plain else []


def _value(node: Node | None, depth: int = 0) -> Any:
    if node is None or depth > _MAX_DEPTH:
        return UNKNOWN
    items = _items(node)
    if node.type in ("number", "unary_expression"):
        return _number(_text(node))
    if node.type in ("string", "template_string"):
        return _string(items)
    if node.type == "array" and all(item.type != "spread_element" for item in items):
        return [_value(item, depth + 1) for item in items]
    if node.type == "object":
        pairs = ((_key(item), item.child_by_field_name("value")) for item in items)
        return mapping((key, _value(value, depth + 1)) for key, value in pairs)
    return _CONSTANTS.get(node.type, UNKNOWN)


def _key(member: Node) -> object:
    if member.type == "shorthand_property_identifier":
        return _text(member)
    key = member.child_by_field_name("key")
    return _text(key) if key and key.type in ("property_identifier", "number") else _value(key)


def _number(text: str) -> Any:
    with suppress(ValueError):
        return int(text, 0)
    with suppress(ValueError):
        if not re.match(r"-?0\d", text) and math.isfinite(number := float(text)):  # 010 is octal.
            return number
    return UNKNOWN


def _string(pieces: list[Node]) -> Any:
    text = ""
    for piece in pieces:
        written = _text(piece)
        if piece.type == "string_fragment":
            text += written
        elif re.fullmatch(r"\\(x..|u....|u\{[\da-f]{1,5}\})", written, re.IGNORECASE):
            text += chr(int(written[2:].strip("{}"), 16))
        elif re.fullmatch(r"\\[^1-9xu\r\n\u2028\u2029]", written):
            text += _ESCAPES.get(written[1], written[1])
        else:
            return UNKNOWN
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
