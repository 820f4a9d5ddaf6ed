"""What shapes mean, said as plainly as possible, and the invariants that the matcher relies on."""

import math
from decimal import Decimal
from fractions import Fraction

from toolrail.schema.shapes import MAX_DIGITS


def member(shape, value):
    """Whether a shape holds a value. An int is spelled as an integer, and a float is not."""
    if shape is None:
        return False
    if value is None or isinstance(value, bool):
        return {None: shape.null, True: shape.true, False: shape.false}[value]
    if isinstance(value, str):
        return any(_string(each, value) for each in shape.strings)
    if isinstance(value, list):
        return any(_array(each, value) for each in shape.arrays)
    if isinstance(value, dict):
        return any(_object(each, value) for each in shape.objects)
    return any(_number(each, value) for each in shape.numbers)


def _between(low, value, high):
    return (low is None or low <= value) and (high is None or value <= high)


def _number(numbers, value):
    if numbers.integer and not isinstance(value, int):
        return False
    value = Decimal(str(value))
    if numbers.values:
        return value in numbers.values

    def multiple(step):
        return (Fraction(value) / Fraction(step)).denominator == 1

    return (
        _between(numbers.low, value, numbers.high)
        and (numbers.multiple_of is None or multiple(numbers.multiple_of))
        and not any(map(multiple, numbers.not_multiple_of))
    )


def _string(strings, text):
    if strings.words:
        return text in strings.words
    fits = _between(strings.min_length, len(text), strings.max_length)
    return fits and (strings.dfa is None or strings.dfa.matches(text))


def _array(arrays, items):
    if not _between(arrays.min_items, len(items), arrays.max_items):
        return False
    if not all(map(member, arrays.prefix, items)):
        return False
    counts = {0}
    for item in items[len(arrays.prefix) :]:
        steps = [n for n, shape in enumerate((arrays.rest, arrays.counted)) if member(shape, item)]
        counts = {count + step for count in counts for step in steps}
    if not any(_between(arrays.min_counted, count, arrays.max_counted) for count in counts):
        return False
    return not arrays.unique or len({(isinstance(i, bool), i) for i in items}) == len(items)


def _object(objects, value):
    def allowed(key):
        if key in objects.properties:
            return member(objects.properties[key], value[key])
        return any(_string(keys, key) and member(v, value[key]) for keys, v in objects.extras)

    return (
        objects.required <= value.keys()
        and _between(objects.min_properties, len(value), objects.max_properties)
        and all(objects.implies.get(key, frozenset()) <= value.keys() for key in value)
        and all(map(allowed, value))
    )


def reachable(root):
    shapes, seen = [root], {root}
    for shape in shapes:
        parts = [part for a in shape.arrays for part in (*a.prefix, a.rest, a.counted)]
        parts += [part for o in shape.objects for part in o.properties.values()]
        parts += [part for o in shape.objects for _, part in o.extras]
        shapes += [part for part in dict.fromkeys(parts) if part and part not in seen]
        seen.update(parts)
    return shapes


def assert_invariants(root):
    for shape in reachable(root):
        alternatives = [*shape.numbers, *shape.strings, *shape.arrays, *shape.objects]
        flags = [4] * (shape.null + shape.true) + [5] * shape.false
        assert shape.cost == min([each.cost for each in alternatives] + flags)
        for each in shape.numbers:
            _check_numbers(each)
        for each in shape.strings:
            _check_strings(each)
        for each in shape.arrays:
            _check_arrays(each)
        for each in shape.objects:
            _check_objects(each)


def _check_numbers(numbers):
    held = [*numbers.values, numbers.low, numbers.high, numbers.multiple_of]
    for number in filter(None, [*held, *numbers.not_multiple_of]):
        assert len("".join(map(str, number.as_tuple().digits)).strip("0")) <= MAX_DIGITS
        assert math.isfinite(float(number))
    assert numbers.low is None or _between(numbers.low, numbers.low, numbers.high)
    if numbers.integer and numbers.multiple_of:
        assert numbers.multiple_of == int(numbers.multiple_of)


def _check_strings(strings):
    assert _between(0, strings.min_length, strings.max_length)
    if strings.dfa is not None:
        assert strings.dfa.shortest(strings.min_length, strings.max_length) is not None
    "".join(strings.words).encode()


def _check_arrays(arrays):
    assert _between(0, arrays.min_items, arrays.max_items)
    if arrays.rest is None:
        assert arrays.counted is None
        assert _between(0, arrays.max_items, len(arrays.prefix))
    if arrays.min_counted:
        assert arrays.min_items >= len(arrays.prefix) + arrays.min_counted
        assert arrays.cost > arrays.counted.cost
    assert all(arrays.cost > item.cost for item in arrays.prefix[: arrays.min_items])
    if arrays.unique:
        assert not (arrays.prefix or arrays.counted or arrays.rest.arrays or arrays.rest.objects)


def _check_objects(objects):
    allowed = {key for key, shape in objects.properties.items() if shape is not None}
    assert objects.required <= allowed
    assert all(objects.cost > objects.properties[key].cost for key in objects.required)
    assert _between(0, max(objects.min_properties, len(objects.required)), objects.max_properties)
    if objects.extra_capacity is not None:
        assert len(allowed) + objects.extra_capacity >= objects.min_properties
    for keys, _ in objects.extras:
        assert not keys.words
        _check_strings(keys)
    for key, needed in objects.implies.items():
        assert objects.min_properties == 0 and objects.max_properties is None
        assert needed <= allowed
        assert all(objects.implies.get(n, frozenset()) <= needed | {key} for n in needed)
        assert key not in objects.required or needed <= objects.required
