"""Finds what `$ref`, `$dynamicRef` and `$recursiveRef` name. Nothing is ever fetched."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from toolrail.schema.build_log import BuildLog
from toolrail.schema.dialects import ignores_ref_siblings
from toolrail.schema.limits import MAX_DEPTH
from toolrail.schema.nodes import Place

_DATA = frozenset({"enum", "const", "default", "examples", "example"})
_MAPS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas"}
)
_HOMES = ("/$defs/", "/definitions/", "/defs/", "/components/schemas/")
_RECURSIVE = ""  # The name under which `$recursiveAnchor` is a dynamic anchor.


class Scope(NamedTuple):
    """What the meaning of a reference depends on, beside its own place."""

    base: str = ""
    dynamic: tuple[tuple[str, str], ...] = ()
    """Each dynamic anchor in force, with the outermost resource that defines it."""


class References:
    def __init__(self, root: Place, dialect: int | None, log: BuildLog) -> None:
        self._root = root
        self._dialect = dialect
        self._log = log
        self._resources = {"": root, self._base_in(root.value, ""): root}
        for keyword in ("id", "$id"):  # The root answers to its name in any dialect's spelling.
            name = root.value.get(keyword) if isinstance(root.value, dict) else None
            if isinstance(name, str):
                self._resources[name.partition("#")[0]] = root
        self._anchors: dict[tuple[str, str], Place] = {}
        self._dynamic: dict[str, list[str]] = {}
        self._indexed = False

    def enter(self, schema: dict[str, Any], scope: Scope) -> Scope:
        """The scope inside a subschema."""
        base = self._base_in(schema, scope.base)
        return scope if base == scope.base else self._moved(scope, base)

    def outermost(self, *, dynamic: bool) -> Scope:
        """The root's scope. Following dynamic anchors costs a walk of the whole document."""
        if dynamic:
            self._index()
        return self._moved(Scope(), self._base_in(self._root.value, ""))

    def resolve(self, keyword: str, ref: str, place: Place, scope: Scope) -> tuple[Place, Scope]:
        """The place that a reference names, and the scope inside it."""
        address, _, fragment = ref.partition("#")
        base = _join(scope.base, address) if address else scope.base
        fragment = unquote(fragment)
        if keyword != "$ref" and fragment in self._dynamic.get(base, ()):
            base = dict(scope.dynamic).get(fragment, base)
        target = self._find(base, fragment) or self._guess(keyword, ref, place)
        if target is None:
            known = base in self._resources
            why = "names nothing in this schema" if known else "is remote, and is never fetched"
            raise self._log.error(place, keyword, f"{ref!r} {why}")
        base = ""
        for outer in reversed(list(target.outwards())):
            base = self._base_in(outer.value, base)
        self._log.spend(target.depth // 16)
        return target, self._moved(scope, base)

    def _moved(self, scope: Scope, base: str) -> Scope:
        anchors = dict.fromkeys(self._dynamic.get(base, ()), base) | dict(scope.dynamic)
        return Scope(base, tuple(sorted(anchors.items())))

    def _find(self, base: str, fragment: str) -> Place | None:
        is_pointer = fragment[:1] in ("", "/")
        if not is_pointer or base not in self._resources:
            self._index()
        if not is_pointer:
            return self._anchors.get((base, fragment))
        return _follow(self._resources[base], fragment) if base in self._resources else None

    def _guess(self, keyword: str, ref: str, place: Place) -> Place | None:
        """A dangling pointer usually comes from a schema that was pasted inside another."""
        if not ref.startswith("#/"):
            return None
        pointer = unquote(ref[1:])
        names = [pointer.removeprefix(home) for home in _HOMES if pointer.startswith(home)]
        for spelling in (pointer, *(home + name for name in names for home in _HOMES)):
            for outer in place.outwards():
                if target := _follow(outer, spelling):
                    how = f"{ref!r} names nothing, and is read as '#{target.pointer}'"
                    self._log.interpreted(place, keyword, how)
                    return target
        return None

    def _identifier(self, schema: object) -> str:
        if not isinstance(schema, dict):
            return ""
        if (
            "$ref" in schema
            and ignores_ref_siblings(self._dialect)
            and schema is not self._root.value
        ):
            return ""
        name = schema.get("id" if self._dialect in (3, 4) else "$id")
        return name if isinstance(name, str) else ""

    def _base_in(self, schema: object, base: str) -> str:
        address = self._identifier(schema).partition("#")[0]
        return _join(base, address) if address else base

    def _index(self) -> None:
        if self._indexed:
            return
        self._indexed = True
        pending, seen = [(self._root, "")], set()
        while pending:
            place, base = pending.pop()
            if id(place.value) in seen or place.depth > MAX_DEPTH:
                continue
            seen.add(id(place.value))
            base = self._base_in(place.value, base)
            self._resources.setdefault(base, place)
            if isinstance(place.value, dict):
                self._index_anchors(place, base)
            pending += ((child, base) for child in _children(place))

    def _index_anchors(self, place: Place, base: str) -> None:
        schema = place.value
        names = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        for identifier in (schema.get("$id"), schema.get("id")):
            if isinstance(identifier, str):
                names.append(identifier.partition("#")[2])
        for name in names:
            if name and isinstance(name, str):
                self._anchors.setdefault((base, name), place)
        if isinstance(schema.get("$dynamicAnchor"), str):
            self._dynamic.setdefault(base, []).append(schema["$dynamicAnchor"])
        if schema.get("$recursiveAnchor") is True and self._resources[base] is place:
            self._dynamic.setdefault(base, []).append(_RECURSIVE)


def _join(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:  # Not a URL, so it can only be matched as it is written.
        return address


def _children(place: Place) -> Iterator[Place]:
    """The values inside a schema that may be, or hold, schemas."""
    if isinstance(place.value, list):
        yield from (place.child(item, index) for index, item in enumerate(place.value))
    elif isinstance(place.value, dict):
        for keyword, value in place.value.items():
            if keyword in _MAPS and isinstance(value, dict):
                yield from (place.child(item, keyword, key) for key, item in value.items())
            elif keyword not in _DATA and isinstance(value, dict | list):
                yield place.child(value, keyword)


def _follow(place: Place, pointer: str) -> Place | None:
    for escaped in pointer.split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        value = place.value
        if isinstance(value, dict) and step in value:
            place = place.child(value[step], step)
        elif isinstance(value, list) and step in map(str, range(len(value))):
            place = place.child(value[int(step)], step)
        else:
            return None
    return place
