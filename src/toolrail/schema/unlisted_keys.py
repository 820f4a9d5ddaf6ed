"""Finding keys that a model made up. JSON Schema allows them, but a tool's shape is closed."""

from __future__ import annotations

from collections.abc import Iterator

from toolrail.schema.shapes import Objects, Shape
from toolrail.schema.violations import Path, Violation, unknown_key


def unlisted_keys(shape: Shape, value: object) -> Iterator[Violation]:
    """The keys in `value` that no alternative of `shape` has a place for."""
    pending: list[tuple[list[Shape], Path, object]] = [([shape], (), value)]
    while pending:
        shapes, path, value = pending.pop()
        shapes = list(dict.fromkeys(shapes))
        if isinstance(value, dict) and (objects := [o for s in shapes for o in s.objects]):
            for key, item in value.items():
                if places := [place for each in objects for place in _places(each, key)]:
                    pending.append((list(filter(None, places)), (*path, key), item))
                else:
                    known = {name: None for each in objects for name in each.properties}
                    yield unknown_key((*path, key), item, known)
        elif isinstance(value, list):
            arrays = [each for s in shapes for each in s.arrays]
            parts = [part for a in arrays for part in (*a.prefix, a.rest, a.counted) if part]
            pending += [(parts, (*path, index), item) for index, item in enumerate(value)]


def _places(objects: Objects, key: str) -> list[Shape | None]:
    if key in objects.properties:
        return [objects.properties[key]]
    return [shape for keys, shape in objects.extras if keys.dfa is None or keys.dfa.matches(key)]
