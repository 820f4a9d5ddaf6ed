"""Compiled schemas, cached by content, so a changed tool list compiles only what changed."""

from __future__ import annotations

import hashlib
import marshal
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

from toolrail import _native
from toolrail.constraint.syntax.assembly import native_dfa
from toolrail.errors import SchemaError
from toolrail.schema import Spelling, build_shape
from toolrail.schema.notes import Note
from toolrail.schema.shapes import Shape

KeyOrder = Literal["any", "declared"]

_MAX_ENTRIES = 2048
_MAX_SOURCE_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Compiled:
    graph: _native.ShapeGraph
    notes: tuple[Note, ...] = ()
    source_bytes: int = 0


class _Cache:
    """The least recently used go first. A schema's size stands in for that of its shapes."""

    def __init__(self) -> None:
        self._entries: OrderedDict[object, Compiled] = OrderedDict()
        self._source_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> Compiled | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: object, compiled: Compiled) -> None:
        with self._lock:
            if self._entries.setdefault(key, compiled) is compiled:
                self._source_bytes += compiled.source_bytes
            while len(self._entries) > _MAX_ENTRIES or self._source_bytes > _MAX_SOURCE_BYTES:
                self._source_bytes -= self._entries.popitem(last=False)[1].source_bytes

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._source_bytes = 0


cache = _Cache()


def load(shape: Shape, key_order: KeyOrder = "any", tool: str | None = None) -> _native.ShapeGraph:
    try:
        return _native.load_shapes(shape, native_dfa, key_order == "declared")
    except ValueError as limit:
        raise SchemaError(str(limit), tool=tool) from None


def compiled(
    schema: object,
    *,
    key_order: KeyOrder = "any",
    tool: str | None = None,
    relax: bool = False,
    spelling: Spelling | None = None,
) -> Compiled:
    source = _content_of(schema)
    key = hashlib.blake2b(source).digest(), key_order, tool, relax, spelling
    if source and (hit := cache.get(key)):
        return hit
    shape, notes = build_shape(schema, tool=tool, relax=relax, spelling=spelling)
    result = Compiled(load(shape, key_order, tool), notes, len(source))
    if source:
        cache.put(key, result)
    return result


def _content_of(schema: object) -> bytes:
    """Tells 1 from 1.0 and True, and is the fastest serialiser there is. It is never loaded."""
    try:
        return marshal.dumps(schema, 2)  # type: ignore[arg-type]  # Later versions record identity.
    except ValueError:
        return b""
