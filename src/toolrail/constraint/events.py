"""What a turn says, piece by piece. Concatenated pieces don't depend on how tokens split them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Content:
    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    name: str


@dataclass(frozen=True, slots=True)
class Arguments:
    """More of the open call's arguments, as JSON text whatever the format."""

    text: str


@dataclass(frozen=True, slots=True)
class CallEnd:
    """The open call's arguments are complete."""


Event = Reasoning | Content | CallStart | Arguments | CallEnd
