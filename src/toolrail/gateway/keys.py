"""Finding keys that a model made up. JSON Schema allows them, but a tool's shape is closed."""

from __future__ import annotations

from toolrail.schema.shapes import Objects, Shape


def invented_key(shape: Shape, value: object) -> str | None:
    """A key in `value` that no alternative of `shape` has a place for."""
    pending: list[tuple[set[Shape], object]] = [({shape}, value)]
    while pending:
        shapes, value = pending.pop()
        if isinstance(value, dict) and (objects := [o for s in shapes for o in s.objects]):
            for key, item in value.items():
                places = [place for each in objects for place in _places(each, key)]
                if not places:
                    return str(key)
                pending.append(({place for place in places if place}, item))
        elif isinstance(value, list):
            arrays = [each for s in shapes for each in s.arrays]
            parts = {part for a in arrays for part in (*a.prefix, a.rest, a.counted) if part}
            pending += [(parts, item) for item in value]
    return None


def _places(objects: Objects, key: str) -> list[Shape | None]:
    if key in objects.properties:
        return [objects.properties[key]]
    return [shape for keys, shape in objects.extras if keys.dfa is None or keys.dfa.matches(key)]
