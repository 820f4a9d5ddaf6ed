"""Marks: a syntax passes one wherever the meaning of the bytes that follow changes."""

from dataclasses import dataclass
from enum import Enum, auto


class Mode(Enum):
    MARKUP = auto()
    REASONING = auto()
    CONTENT = auto()
    ANSWER = auto()  # Content under a constraint, so its edge whitespace is kept.
    SECTION = auto()  # Markup that begins the calls.
    CALL = auto()  # Markup that begins one.
    CALL_END = auto()  # Markup that ends one: its last byte, if it has any.
    NAME = auto()
    JSON = auto()
    KEY = auto()  # A raw key of the arguments.
    RAW_STRING = auto()
    PYTHON_STRING = auto()
    UNTYPED = auto()  # A raw value whose type only the schema can tell.


@dataclass(frozen=True, slots=True)
class Mark:
    mode: Mode = Mode.MARKUP
    json: str = ""
    """Goes into the arguments here: the JSON for what the format writes some other way."""
