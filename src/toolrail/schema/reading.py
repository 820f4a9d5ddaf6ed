"""Reads a schema of any dialect, however sloppy, as a graph of nodes."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from toolrail.errors import SchemaError
from toolrail.schema import values
from toolrail.schema.build_log import BuildLog
from toolrail.schema.dialects import FOREIGN, declared_dialect, ignores_ref_siblings
from toolrail.schema.keywords import READERS, NodeReader
from toolrail.schema.limits import MAX_DEPTH, MAX_SUBSCHEMAS, STEPS_PER_SUBSCHEMA
from toolrail.schema.nodes import ANYTHING, NOTHING, NULL, Node, Place, resolved
from toolrail.schema.quirks import as_meant
from toolrail.schema.references import References, Scope
from toolrail.schema.type_names import schema_of_type

_DEPENDS_ON = {
    "minContains": "contains",
    "maxContains": "contains",
    "unevaluatedProperties": "$ref",
    "unevaluatedItems": "$ref",
}

_PLAIN_TYPES = (None, *values.TYPES)


class _NeedsDynamicScopes(Exception):
    """Few schemas have dynamic references, so the first reading doesn't prepare for them."""


def read_schema(schema: object, log: BuildLog) -> Document:
    try:
        return Document(schema, log, dynamic=False)
    except _NeedsDynamicScopes:
        return Document(schema, log, dynamic=True)


class Document:
    """Every subschema that the root can reach. Definitions that nothing uses are never read."""

    def __init__(self, schema: object, log: BuildLog, *, dynamic: bool) -> None:
        if not isinstance(schema, bool | Mapping):
            raise log.error(None, None, str(values.expected("an object as schema", schema)))
        self.log = log
        self.dialect = declared_dialect(schema)
        self.nodes: list[Node] = []
        self._dynamic = dynamic
        self._known: dict[tuple[int, Scope], Node] = {}
        self._unread: deque[tuple[Node, Place, Mapping[str, Any], Scope]] = deque()
        place = Place(schema)
        self._references = References(place, self.dialect, log)
        self.root = self._node(place, self._references.outermost(dynamic=dynamic))
        while self._unread:
            self._read(*self._unread.popleft())
        log.steps_left += STEPS_PER_SUBSCHEMA * len(self.nodes)
        self._refuse_loops()

    def subschema(self, place: Place, scope: Scope) -> Node:
        """The node for a value in a schema's position. Its keywords are read later."""
        if isinstance(place.value, dict) and ("$id" in place.value or "id" in place.value):
            scope = self._references.enter(place.value, scope)
        return self._node(place, scope)

    def referent(self, keyword: str, ref: str, place: Place, scope: Scope) -> Node:
        if keyword != "$ref" and not self._dynamic:
            raise _NeedsDynamicScopes
        try:
            return self._node(*self._references.resolve(keyword, ref, place, scope))
        except SchemaError as fault:
            if self.log.tool is None or re.match(r"\w+:", ref) or fault.keyword != keyword:
                raise
            self.log.dangling = self.log.dangling or fault
            self.log.narrowed(place, keyword, f"{fault.reason}, so no value is written here")
            unknown = self._new(place)  # No value surely satisfies it, and none surely breaks it.
            unknown.disputed = (NOTHING,)
            return unknown

    def _node(self, place: Place, scope: Scope) -> Node:
        schema = place.value
        if not isinstance(schema, dict):
            schema = self._spelled_out(place)
            if isinstance(schema, bool):
                return ANYTHING if schema else NOTHING
        node = self._known.get((id(place.value), scope))
        if node is None:
            if place.depth > MAX_DEPTH:
                raise self.log.error(None, None, f"nesting passes the limit of {MAX_DEPTH:,}")
            if len(self.nodes) >= MAX_SUBSCHEMAS:
                reason = f"there are more subschemas than the limit of {MAX_SUBSCHEMAS:,}"
                raise self.log.error(None, None, reason)
            node = self._known[id(place.value), scope] = self._new(place)
            self._unread.append((node, place, schema, scope))
        return node

    def _new(self, place: Place) -> Node:
        self.nodes.append(Node({}, place))
        return self.nodes[-1]

    def _spelled_out(self, place: Place) -> bool | Mapping[str, Any]:
        """What something other than a dict means where a schema belongs."""
        value = place.value
        if isinstance(value, bool | Mapping):
            return value
        meaning: bool | dict[str, Any]
        if value is None or (isinstance(value, list) and not value):
            meaning, words = True, "any value"
        elif isinstance(value, str) and value.lower() in ("true", "false"):
            meaning, words = value.lower() == "true", "a boolean schema"
        elif isinstance(value, str) and (schema := schema_of_type(value)) is not None:
            meaning, words = schema, "a type"
        else:
            raise values.expected(f"a schema at #{place.pointer}", value)
        self.log.interpreted(place, "type", f"{value!r} is no schema, and is read as {words}")
        return meaning

    def _read(self, node: Node, place: Place, schema: Mapping[str, Any], scope: Scope) -> None:
        if schema.get("type") not in _PLAIN_TYPES:
            schema = self._with_json_type(place, schema)
        if self.log.tool is not None:
            schema = as_meant(schema, place, self.log)
        if "nullable" in schema and self._is_nullable(schema["nullable"], place):
            inner = self._new(place)
            node.keywords["anyOf"] = [Node({}, place, NULL), inner]
            node = inner
        if "$ref" in schema and ignores_ref_siblings(self.dialect) and self.log.tool is None:
            schema = self._reference_alone(place, schema)
        if disputed := self._disputed(place, schema):
            node.disputed = (self._new(place),)
            needed = disputed + [_DEPENDS_ON[k] for k in disputed if k in _DEPENDS_ON]
            part = {keyword: schema[keyword] for keyword in needed if keyword in schema}
            NodeReader(self, node.disputed[0], place, part, scope).read()
            schema = {key: value for key, value in schema.items() if key not in disputed}
        NodeReader(self, node, place, schema, scope).read()

    def _with_json_type(self, place: Place, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        """Spells out a `type` such as `List[str]`. The keywords beside it take precedence."""
        written = schema.get("type")
        names = written if isinstance(written, list | tuple) else (written,)
        if all(name is None or values.type_name(name) for name in names):
            return schema
        if (meaning := schema_of_type(written)) is None:
            return schema
        self.log.interpreted(place, "type", f"{written!r} is read as {meaning}")
        return meaning | {key: value for key, value in schema.items() if key != "type"}

    def _is_nullable(self, flag: object, place: Place) -> bool:
        if flag not in (True, "true"):
            return False
        in_tool = self.log.tool is not None
        how = "null is allowed too" if in_tool else "is honoured in tool parameters only"
        self.log.interpreted(place, "nullable", how)
        return in_tool

    def _reference_alone(self, place: Place, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        """Published schemas rely on this. Tools don't, and their clients often assume 2020-12."""
        for keyword in schema:
            if keyword in READERS and keyword != "$ref":
                how = f"has no effect beside $ref in draft {self.dialect}"
                self.log.interpreted(place, keyword, how)
        return {"$ref": schema["$ref"]}

    def _disputed(self, place: Place, schema: Mapping[str, Any]) -> list[str]:
        """The keywords that the declared dialect ignores. They are enforced all the same."""
        foreign = FOREIGN[self.dialect]
        if "$ref" in schema and ignores_ref_siblings(self.dialect):
            found = [keyword for keyword in schema if keyword in READERS and keyword != "$ref"]
            how = f"is enforced, though draft {self.dialect} ignores keywords beside $ref"
        elif foreign.isdisjoint(schema):
            return []
        else:
            found = [keyword for keyword in schema if keyword in foreign]
            how = "is enforced, though it belongs to another dialect"
        for keyword in found:
            self.log.interpreted(place, keyword, how)
        return found

    def _refuse_loops(self) -> None:
        """A node that applies to a value by way of itself has no meaning: validators never end."""
        finished: dict[Node, bool] = {}
        for start in self.nodes:
            if start.plain or start in finished:
                continue
            finished[start] = False
            path = [(start, start.in_place())]
            while path:
                node, children = path[-1]
                child = next(children, None)
                if child is None:
                    node.all_of = tuple(map(resolved, node.all_of))
                    finished[path.pop()[0]] = True
                elif child not in finished:
                    finished[child] = False
                    path.append((child, child.in_place()))
                elif not finished[child]:
                    reason = "the reference leads back to itself without entering a value"
                    raise self.log.error(node.place, "$ref", reason)
