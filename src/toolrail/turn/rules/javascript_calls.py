"""The calls in JavaScript code, which is parsed and never run."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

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

_LANGUAGE = Language(tree_sitter_javascript.language())
_CONSTANTS = {"true": True, "false": False, "null": None}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_DECLARATIONS = ("function_declaration", "generator_function_declaration", "class_declaration")
_NAMES = ("identifier", "shorthand_property_identifier_pattern")
_OF_NODE = re.compile(r"""(require\()?["'](node:|(fs|path|os|child_process|https?|util)["'/])""")
_MAX_DEPTH = 100


def javascript_calls(code: str) -> Iterator[WrittenCall]:
    root = Parser(_LANGUAGE).parse(code.encode(errors="replace")).root_node
    nodes = _nodes_in(root)
    if root.has_error:
        broken = next((each for each in nodes if each.is_error or each.is_missing), root)
        cause = f"{broken.type} is missing" if broken.is_missing else "invalid syntax"
        raise ProgramError(f"line {broken.start_point.row + 1}: {cause}")
    aliases = aliases_of(each for node in nodes for each in _bindings(node))
    for node in nodes:
        given = node.child_by_field_name("arguments")
        if node.type != "call_expression" or not given or given.type != "arguments":
            continue
        if name := tool_name(_parts(node.child_by_field_name("function")), aliases):
            values = _items(given)
            plain = list(takewhile(lambda each: each.type != "spread_element", values))
            rest = OpenDict() if len(plain) < len(values) else {}
            yield WrittenCall(name, node.start_point.row + 1, list(map(_value, plain)), rest)


def _nodes_in(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        pace()
        nodes += node.children
    return nodes


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _items(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _bindings(node: Node) -> Iterator[Binding]:
    pace()
    field = node.child_by_field_name
    match node.type:
        case "import_statement" | "variable_declarator" if _is_from_node(node):
            yield from ((_text(each), []) for each in _nodes_in(node) if each.type in _NAMES)
        case "import_specifier":  # Any other module may hold the tools.
            yield _text(field("alias") or field("name")), ["tools", _text(field("name"))]
        case "namespace_import":
            yield _text(_items(node)[0]), ["tools"]
        case "pair_pattern":
            yield _text(field("value")), ["tools", str(_key(node))]
        case "variable_declarator":
            yield _text(field("name")), _parts(field("value"))
        case "assignment_expression":
            yield _text(field("left")), _parts(field("right"))
        case "formal_parameters":
            yield from ((_text(each), []) for each in _items(node))
        case "arrow_function":
            yield _text(field("parameter")), []
        case kind if kind in _DECLARATIONS:
            yield _text(field("name")), []


def _is_from_node(node: Node) -> bool:
    """Whether it imports one of Node's own modules."""
    source = node.child_by_field_name("source") or node.child_by_field_name("value")
    return _OF_NODE.match(_text(source)) is not None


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
    for read in (partial(int, base=0), float):
        with suppress(ValueError):
            if abs(number := read(text)) < sys.float_info.max and not re.match(r"-?0\d", text):
                return number  # 010 is octal, and stays unknown.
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
