"""The ways in which a format can write a call's arguments."""

import re
from dataclasses import dataclass
from typing import Literal

PLACEHOLDER = re.compile(r"\$(?:name|recipient|args|index|id|key|type|value)")
CDATA = ("<![CDATA[", "]]>")


@dataclass(frozen=True)
class Tagged:
    """Each argument between tags. Strings are raw; other values are JSON."""

    arg: str
    sep: str = ""
    types: Literal["schema", "string_flag", "type_name"] = "schema"
    python_literals: bool = False
    cdata: bool = False
    """Whether a string may stand in an XML CDATA section."""

    def __post_init__(self) -> None:
        if self.types not in ("schema", "string_flag", "type_name"):
            raise ValueError(f"types must be schema, string_flag or type_name, not {self.types!r}")
        expected = ["$key", "$value"] if self.types == "schema" else ["$key", "$type", "$value"]
        if PLACEHOLDER.findall(self.arg) != expected:
            raise ValueError(f"arg must hold {', '.join(expected)}, in that order: {self.arg!r}")
        *before, after = PLACEHOLDER.split(self.arg)
        if not all(before) or not after.strip():
            raise ValueError(f"arg needs markup around each placeholder: {self.arg!r}")

    @property
    def has_lines(self) -> bool:
        """Whether each argument begins a line."""
        return (self.arg + self.sep).endswith("\n")


@dataclass(frozen=True)
class Quoted:
    """Like JSON, but keys are bare and strings are raw between two `quote` markers."""

    quote: str

    def __post_init__(self) -> None:
        if not self.quote:
            raise ValueError("quote must not be empty")


ArgumentEncoding = Literal["json", "python"] | Tagged | Quoted
