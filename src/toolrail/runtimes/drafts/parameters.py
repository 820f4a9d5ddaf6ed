"""What a tool's schema suggests of the keys and values that a call will have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from toolrail.runtimes.drafts.message import stems, utf8

MAX_PARAMETERS = 64
MAX_OPTIONS = 32
MAX_DEPTH = 4
MAX_TEXT = 400
TYPES = ("string", "integer", "number", "boolean", "object")

_DEFAULT = re.compile(rb"""[Dd]efaults?(?: value)?(?: is| to|:)? ['"]?([\w.-]*\w)""")
_EXAMPLE = re.compile(rb"""(?<!\w)['"]([^'"]{1,60})['"]""")


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    key: bytes
    type: str
    """For a list, that of its items."""
    is_required: bool
    name_stems: set[bytes]
    description_stems: set[bytes]
    options: dict[bytes, set[bytes]]
    """Its enum, or else the examples that its description quotes, each with its stems."""
    default: bytes | None

    @property
    def is_number(self) -> bool:
        return self.type in ("integer", "number")


def parameters_of(schema: object) -> dict[bytes, Parameter]:
    """By key, in the order declared, with those of an inner object after its own key."""
    found: dict[bytes, Parameter] = {}
    for each in islice(_walk(schema, _field(schema, "$defs", dict), MAX_DEPTH), MAX_PARAMETERS):
        found.setdefault(each.key, each)
    return found


def _walk(schema: object, definitions: dict[str, object], depth: int) -> Iterator[Parameter]:
    required = _field(schema, "required", list)
    for key, outer in _field(schema, "properties", dict).items() if depth else ():
        inner = _usual_form(outer, definitions)
        inner = _usual_form(_field(inner, "items", dict), definitions) or inner
        name, description = _spelled(key), _spelled(_field(outer, "description", str))
        kinds = [_field(inner, "type", str), *_field(inner, "type", list)]
        kind = next((each for each in kinds if each in TYPES), "any")
        enum = [True, False] if kind == "boolean" else _field(inner, "enum", list)[:MAX_OPTIONS]
        texts = list(map(_spelled, enum)) or _EXAMPLE.findall(description)
        options = {text: stems(text) for text in texts}
        default = next(iter(_DEFAULT.findall(description)), None)
        if isinstance(outer, dict) and "default" in outer:
            default = _spelled(outer["default"])
        is_required = key in required
        yield Parameter(name, kind, is_required, stems(name), stems(description), options, default)
        yield from _walk(inner, definitions, depth - 1)


def _usual_form(schema: object, definitions: dict[str, object]) -> object:
    """The first branch of a union, as of an optional value, and what a reference stands for."""
    schema = next(iter(_field(schema, "anyOf", list)), schema)
    return definitions.get(_field(schema, "$ref", str).removeprefix("#/$defs/"), schema)


def _field(schema: object, name: str, kind: type) -> Any:
    """Schemas may be sloppy, and a guess can do without what it can't read."""
    value = schema.get(name) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def _spelled(value: object) -> bytes:
    if value is None or isinstance(value, bool):
        return {None: b"null", True: b"true", False: b"false"}[value]
    return b"" if isinstance(value, list | dict) else utf8(str(value)[:MAX_TEXT])
