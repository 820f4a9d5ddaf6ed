"""A reply's calls, put together from pieces that providers number, repeat and split in any way."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass, field

from toolrail.apis.wire import Json
from toolrail.chat.history import read_object
from toolrail.client import calls

PLACEHOLDERS = ("", "{}", "null", '""')


class CallPiece(calls.CallPiece, extra="allow"):
    pass


@dataclass(slots=True)
class RawCall:
    id: str | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signatures: Json = field(default_factory=dict)
    may_repeat: bool = False
    """Nothing but its arguments can tell it from the call before it."""

    @property
    def joined(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def arguments(self) -> str:
        """The pieces joined. Only if that is no JSON are they taken to repeat one another."""
        if read_object(self.joined) is not None:
            return self.joined
        said = [i for i, piece in enumerate(self.pieces) if piece.strip() not in PLACEHOLDERS]
        pieces = self.pieces[said[0] : said[-1] + 1] if said else []
        text = ""
        for piece in pieces:  # Each may start again from the beginning.
            is_long = 2 * len(piece) >= len(text)  # The test that keeps this linear.
            restarts = is_long and "".join(piece.split()).startswith("".join(text.split()))
            text = piece if restarts else text + piece
        readings = (_last_snapshot("".join(pieces)), _last_snapshot(text))
        return next((reading for reading in readings if reading is not None), self.joined)

    @property
    def is_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and bool(self._members)

    @property
    def _members(self) -> Json | None:
        return read_object(self.arguments)

    def adds_to(self, earlier: RawCall) -> bool:
        return not self.may_repeat or self._members not in ({}, earlier._members)


class CallList:
    def __init__(self, offered: Collection[str]) -> None:
        self._offered = offered
        self._calls: list[RawCall] = []
        self._latest: dict[int | str | None, RawCall] = {}  # By index, by id, and of them all.

    def distinct(self) -> list[RawCall]:
        kept: list[RawCall] = []
        for call in self._calls:
            if (call.name or call.joined) and (not kept or call.adds_to(kept[-1])):
                kept.append(call)
        return kept

    def add(self, piece: CallPiece, *, is_whole: bool = False) -> None:
        function = piece.function or calls.FunctionPiece()
        name, call = function.name or "", None if is_whole else self._owner(piece)
        has_own_id = bool(call and piece.id and call.id and piece.id != call.id)
        if call is None or self._is_another(call, name, function.text, has_own_id):
            may_repeat = call is not None and name == call.name and not has_own_id
            self._calls.append(call := RawCall(piece.id, may_repeat=may_repeat))
        call.id = call.id or piece.id
        self._latest |= dict.fromkeys((None, piece.index, piece.id or None), call)
        call.name = name if name.startswith(call.name) else call.name + name
        call.pieces += filter(None, [function.text])
        extra = (piece.model_extra or {}).items()
        call.signatures |= {key: value for key, value in extra if is_signature(key, value)}

    def _owner(self, piece: CallPiece) -> RawCall | None:
        last = self._latest.get(None)
        if piece.index is None:
            return self._latest.get(piece.id, last)
        if piece.index in self._latest or piece.id or (piece.function and piece.function.name):
            return self._latest.get(piece.index)
        return last if last and not last.is_whole else None  # Some number each piece anew.

    def _is_another(self, call: RawCall, name: str, text: str, has_own_id: bool) -> bool:
        if not (name and call.name):
            return False
        if name != call.name:
            is_split = any(each.startswith(call.name + name) for each in self._offered)
            return has_own_id or bool(call.pieces) or (call.name in self._offered and not is_split)
        # Some give each piece a new id.
        return call.is_whole or (has_own_id and (call.joined == "{}" or not (call.pieces or text)))


def is_signature(key: str, value: object) -> bool:
    return bool(value) and "signature" in f"{key} {value}".lower()


def _last_snapshot(text: str) -> str | None:
    """Of objects in a row, the last, if each holds all that those before it do."""
    decoder, rest, last, members = json.JSONDecoder(), text.strip(), "", Json()
    while rest:
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or (value and not members.items() <= value.items()):
            return None
        last, members = (rest[:end], value) if value else (last, members)
        rest = rest[end:].lstrip()
    return last
