"""Finds unions that can give one text more readings than the matcher follows."""

from collections import Counter
from collections.abc import Sequence

from toolrail.schema.limits import MAX_STACKS
from toolrail.schema.shapes import Shape

_ROUNDS = 12  # Enough for readings that double at each level of a recursion to pass the limit.


def too_ambiguous(shapes: Sequence[Shape]) -> Shape | None:
    """A shape whose readings may pass the limit. `shapes` lists children first where it can."""
    widths: dict[Shape, int] = {}
    for _ in range(_ROUNDS):
        changed = False
        for shape in shapes:
            width = _width(shape, widths)
            if width > MAX_STACKS:
                return shape
            changed |= width != widths.get(shape, 1)
            widths[shape] = width
        if not changed:
            break
    return None


def _width(shape: Shape, widths: dict[Shape, int]) -> int:
    """At most how many stacks one value of this shape needs at once."""

    def of(child: Shape | None) -> int:
        if child is None:
            return 0
        return widths.get(child) or max(1, len(child.numbers), len(child.strings))

    in_arrays = sum(
        max(1, of(each.rest) + of(each.counted), *map(of, each.prefix)) for each in shape.arrays
    )
    # Objects stay together only under a key that each of them allows.
    under_any_key = 0
    under_key: Counter[str] = Counter()
    for each in shape.objects:
        unnamed = max((of(value) for _, value in each.extras), default=0)
        under_any_key += unnamed
        for key, value in each.properties.items():
            under_key[key] += of(value) - unnamed
    in_objects = under_any_key + max([0, *under_key.values()])
    return max(1, in_arrays, in_objects, len(shape.objects), len(shape.numbers), len(shape.strings))
