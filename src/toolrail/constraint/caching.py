"""Compiled schemas, cached by content, so a changed tool list compiles only what changed."""

from __future__ import annotations

import hashlib
import marshal
import threading
from dataclasses import dataclass
from typing import Literal

from cachetools import LRUCache

from toolrail import _native, exact_json
from toolrail.constraint.syntax.assembly import native_dfa
from toolrail.errors import SchemaError
from toolrail.schema import Spelling, build_shape
from toolrail.schema.notes import Note
from toolrail.schema.shapes import Shape

KeyOrder = Literal["any", "declared"]

_MAX_WEIGHT = 8 << 20
_LEAST_WEIGHT = 4 << 10


@dataclass(frozen=True, slots=True)
class Compiled:
    graph: _native.ShapeGraph
    notes: tuple[Note, ...] = ()
    weight: int = 0
    """The schema's size, which stands in for that of its shapes, plus their automata's."""


cache: LRUCache[object, Compiled] = LRUCache(
    _MAX_WEIGHT, getsizeof=lambda entry: max(entry.weight, _LEAST_WEIGHT)
)
_lock = threading.Lock()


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
    with _lock:
        if hit := cache.get(key):
            return hit
    built = build_shape(schema, tool=tool, relax=relax, spelling=spelling)
    result = Compiled(load(built.shape, key_order, tool), built.notes, len(source) + built.weight)
    if source and result.weight <= cache.maxsize:
        with _lock:
            cache[key] = result
    return result


def _content_of(schema: object) -> bytes:
    """Tells 1 from 1.0 and True, and is the fastest serialiser there is. It is never loaded."""
    try:
        return marshal.dumps(schema, 2)  # type: ignore[arg-type]  # Later versions record identity.
    except ValueError:  # It takes no Decimal.
        try:
            return exact_json.dumps(schema).encode()
        except (TypeError, ValueError, RecursionError):
            return b""
