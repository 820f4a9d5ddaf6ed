"""What is wrong with a value, as data and in plain words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import ValidationError

from toolrail import exact_json

Path = tuple[str | int, ...]

MAX_SHOWN = 300
NOT_JSON = "json"
"""The keyword of a text that can't be read as a value at all."""
UNKNOWN_KEY = "additionalProperties"

_RULES = {
    "maximum": "must be at most {}",
    "minimum": "must be at least {}",
    "exclusiveMaximum": "must be less than {}",
    "exclusiveMinimum": "must be more than {}",
    "multipleOf": "must be a multiple of {}",
    "maxLength": "must have at most {} characters",
    "minLength": "must have at least {} characters",
    "pattern": "must match {}",
    "format": "must be a valid {}",
    "maxItems": "must have at most {} items",
    "minItems": "must have at least {} items",
    "uniqueItems": "must have unique items",
    "maxProperties": "must have at most {} keys",
    "minProperties": "must have at least {} keys",
    "contains": "must hold an item of the kind that its schema names",
    "not": "must not be a value that its schema rules out",
    "oneOf": "must fit exactly one of its schema's alternatives",
}


@dataclass(frozen=True, slots=True)
class Violation:
    path: Path
    keyword: str
    rule: str
    """What the value must be. It follows the value's name in a sentence."""
    value: Any = None
    limit: Any = None
    """The keyword's own value, such as the options of an `enum`."""

    @property
    def pointer(self) -> str:
        return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in self.path)


def place_in(root: list[Any], path: Path) -> tuple[Any, Any]:
    """The container and the key at `path` in `root[0]`, so that even the whole value has one."""
    *parents, key = 0, *path
    holder: Any = root
    for step in parents:
        holder = holder[step]
    return holder, key


def shown(value: object) -> str:
    """A value as JSON, short enough for a message."""
    return shortened(exact_json.dumps(value, ensure_ascii=False))


def shortened(text: str) -> str:
    half = MAX_SHOWN // 2
    return text if len(text) <= MAX_SHOWN else f"{text[:half]} ... {text[-half:]}"


def unknown_key(path: Path, value: object, known: Iterable[str]) -> Violation:
    return Violation(path, UNKNOWN_KEY, "is not an argument that exists", value, tuple(known))


def violations_in(errors: Iterable[ValidationError]) -> list[Violation]:
    found = (violation for error in errors for violation in _read(error))
    return list({(each.path, each.keyword): each for each in found}.values())


def _read(error: Any) -> Iterator[Violation]:
    path, keyword, limit = tuple(error.absolute_path), error.validator, error.validator_value
    value = error.instance
    if error.context:
        yield from _nearest_alternative(error)
    elif keyword in ("required", "dependentRequired"):
        needed = limit if keyword == "required" else _implied(limit, value)
        missing = (key for key in needed if key not in value)
        yield from (Violation((*path, key), "required", "is required") for key in missing)
    elif keyword == UNKNOWN_KEY:
        yield unknown_key(path, value, limit)
    elif keyword in ("type", "enum", "const"):
        yield _one_of(path, keyword, value, limit)
    elif keyword in _RULES:
        yield Violation(path, keyword, _RULES[keyword].format(shortened(str(limit))), value, limit)
    else:
        yield Violation(path, keyword, f"breaks its schema: {shortened(error.message)}", value)


def _implied(dependencies: dict[str, list[str]], value: dict[str, Any]) -> list[str]:
    return [key for given in value for key in dependencies.get(given, ())]


def _one_of(path: Path, keyword: str, value: object, limit: Any) -> Violation:
    if keyword == "type":
        return Violation(path, keyword, f"must be of type {' or '.join(limit)}", value, limit)
    options = [limit] if keyword == "const" else list(limit)
    return Violation(path, "enum", f"must be one of {shown(options)}", value, options)


def _nearest_alternative(error: ValidationError) -> list[Violation]:
    """What is wrong under the alternative of `anyOf` or `oneOf` that the writer had in mind."""
    by_alternative = defaultdict(list)
    for cause in error.context or ():
        by_alternative[cause.relative_schema_path[0]].append(cause)
    alternatives = [violations_in(causes) for causes in by_alternative.values()]
    path = tuple(error.absolute_path)

    def failing(keyword: str, found: list[Violation]) -> list[Violation]:
        return [each for each in found if (each.path, each.keyword) == (path, keyword)]

    def distance(found: list[Violation]) -> tuple[int, int]:
        # A single option is how a union tags its alternatives.
        return sum(each.keyword == "enum" and len(each.limit) == 1 for each in found), len(found)

    alternatives = [found for found in alternatives if not failing("type", found)] or alternatives
    for keyword in ("enum", "type"):
        if all(failed := [failing(keyword, found) for found in alternatives]):
            options = [option for found in failed for option in found[0].limit]
            return [_one_of(path, keyword, error.instance, options)]
    return min(alternatives, key=distance)
