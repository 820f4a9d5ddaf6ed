"""What the packed back end remembers of one sequence."""

from __future__ import annotations

import copy
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

Name = tuple[nn.Module, str]
States = dict[nn.Module, Any]
"""Each recurrent layer's state after some number of tokens. It is never changed once kept."""

MARK_REACH = 64  # Covers a prompt's thinking tail, or a short question after a shared start.
MAX_MARKS = 6
RECENT = 128  # At least this many of the last tokens can be taken back.
MAX_LAG = 8  # Catching up on more tokens than this repays a snapshot.
SLACK = 256  # Rows that are no longer needed stay until there are this many.


class Rows:
    """Tensors of [1, heads, capacity, width], with a row for each token.

    Rows past the tokens are scratch, which makes cropping free and a failed pass harmless.
    """

    def __init__(self) -> None:
        self._buffers: dict[Name, Tensor] = {}

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers.values())

    def write(self, name: Name, start: int, rows: Tensor, back: int) -> Tensor:
        """Put `rows` at `start`, and return them with the `back` rows before them."""
        new = rows.shape[2]
        buffer = self._buffers.get(name)
        if buffer is None or buffer.shape[2] < start + new:
            past = (rows if buffer is None else buffer)[:, :, :start]
            buffer = self._buffers[name] = _with_room(past, start + new)
        buffer.narrow(2, start, new).copy_(rows)
        return buffer.narrow(2, start - back, back + new)

    def select(self, places: slice | Tensor) -> Rows:
        other = Rows()
        for name, buffer in self._buffers.items():
            rows = buffer[:, :, places]
            other._buffers[name] = _with_room(rows, rows.shape[2])
        return other


def _with_room(rows: Tensor, length: int) -> Tensor:
    """A copy of `rows` with room for `length` and some growth."""
    buffer = rows.new_empty(1, rows.shape[1], length + length // 4 + 64, rows.shape[3])
    buffer[:, :, : rows.shape[2]] = rows
    return buffer


class PackedCache:
    """For layers that attend to the whole past: the keys and values of every token."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._rows = Rows()

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def resumable(self, length: int) -> int:
        return length

    def mark(self, length: int) -> None:
        pass

    def crop(self, length: int) -> None:
        del self.tokens[length:]

    def copy(self, length: int) -> Self:
        other = copy.copy(self)
        other.tokens, other._rows = self.tokens[:length], self._rows.select(slice(length))
        return other

    def write(self, name: Name, rows: Tensor) -> Tensor:
        """Put `rows` after those of the cached tokens, and return them all."""
        return self._rows.write(name, len(self.tokens), rows, back=len(self.tokens))

    def commit(self, tokens: Sequence[int], snapshots: dict[int, States]) -> None:
        """Take on what a pass wrote, now that it has succeeded."""
        self.tokens += tokens

    def forget(self) -> None:
        """Free what is no longer needed. If this fails, nothing has changed."""


class SnapshotCache(PackedCache):
    """For a model that also has layers which forget: sliding windows, or recurrent ones.

    Their rows are held only near the end and near each mark. A window's rows are its keys and
    values. A recurrent layer's are its inputs, with which it catches up from a snapshot of its
    state. So memory grows with the sequence only in the layers that attend to all of it.
    """

    def __init__(self, window: int, is_recurrent: bool) -> None:
        super().__init__()
        self._window, self._is_recurrent = window, is_recurrent
        self._held_rows = Rows()
        self._held: list[int] = []  # The position of each of those rows.
        self.snapshots: dict[int, States] = {0: {}}
        self._marks: list[range] = []
        self._recent = (0, 0)  # All is held from the first, which moves on to the second.

    @property
    def nbytes(self) -> int:
        states = [list(states.values()) for states in self.snapshots.values()]
        return super().nbytes + self._held_rows.nbytes + tensor_bytes(states)

    def resumable(self, length: int) -> int:
        ends = [0, length, *(mark.stop for mark in self._marks if mark.stop < length)]
        return max(filter(self._can_resume, ends))

    def mark(self, length: int) -> None:
        if any(mark.start <= length <= mark.stop for mark in self._marks):
            return
        new = range(max(length - MARK_REACH, len(self.tokens)), length)
        marks = sorted([*self._marks, new], key=lambda mark: mark.stop)
        if len(marks) > MAX_MARKS:
            # A prompt that parts at a mark has all after it to compute anyway, so the mark to
            # lose is the one that adds least to that.
            ends = [0, *(mark.stop for mark in marks)]
            losses = [(end - before) / (ends[-1] - end) for before, end in pairwise(ends[:-1])]
            del marks[losses.index(min(losses))]
        self._marks = marks

    def crop(self, length: int) -> None:
        super().crop(length)
        self._held = self._held[: bisect_left(self._held, length)]
        self.snapshots = {at: states for at, states in self.snapshots.items() if at <= length}
        self._recent = (min(self._recent[0], length), min(self._recent[1], length))

    def copy(self, length: int) -> Self:
        other = super().copy(length)
        other.crop(length)
        other._held_rows = self._held_rows.select(slice(len(other._held)))
        starts = (mark for mark in self._marks if mark.start <= length)
        other._marks = [range(mark.start, min(mark.stop, length)) for mark in starts]
        return other

    def write_held(self, name: Name, rows: Tensor, back: int) -> Tensor:
        return self._held_rows.write(name, len(self._held), rows, back)

    def stops(self, new: int, guessed: int) -> list[int]:
        """The snapshot that a pass of `new` tokens starts from, and where it takes others."""
        past, end = len(self.tokens), len(self.tokens) + new
        stops = [self._snapshot_before(past)]
        stops += sorted(mark.start for mark in self._marks if past <= mark.start < end)
        # Tokens after the last snapshot are computed again whenever a guess proves wrong.
        sure = end - guessed if end - guessed > past + 1 else past
        if guessed and sure - max(stop for stop in stops if stop <= sure) > MAX_LAG:
            stops.append(sure)
        return sorted({*stops, end})

    def commit(self, tokens: Sequence[int], snapshots: dict[int, States]) -> None:
        past = len(self.tokens)
        super().commit(tokens, snapshots)
        self._held += range(past, len(self.tokens))
        self.snapshots |= snapshots
        if past - self._recent[1] >= RECENT:
            self._recent = (self._recent[1], past)
        starts = [0, *(mark.start for mark in self._marks), *self._recent, past, *snapshots]
        self.snapshots = {at: self.snapshots[at] for at in map(self._snapshot_before, starts)}

    def forget(self) -> None:
        spans = [*self._marks, range(self._recent[0], len(self.tokens))]
        needed = np.zeros(len(self._held), np.bool_)
        for span in spans:
            needed[self._places(self._first_needed(span.start), span.stop)] = True
        places = np.flatnonzero(needed)
        if len(needed) - len(places) > SLACK:
            self._held_rows = self._held_rows.select(torch.from_numpy(places))
            self._held = [self._held[place] for place in places]

    def _snapshot_before(self, length: int) -> int:
        return max(at for at in self.snapshots if at <= length)

    def _first_needed(self, length: int) -> int:
        """The first position whose row it takes to go on from `length` tokens."""
        first = max(length - self._window + 1, 0)
        return min(first, self._snapshot_before(length)) if self._is_recurrent else first

    def _places(self, start: int, stop: int) -> slice:
        return slice(bisect_left(self._held, start), bisect_left(self._held, stop))

    def _can_resume(self, length: int) -> bool:
        first = self._first_needed(length)
        places = self._places(first, length)
        return bool(places.stop - places.start == length - first)


def tensor_bytes(value: object, seen: set[int] | None = None) -> int:
    """The memory of the tensors in any structure of transformers' own."""
    seen = set() if seen is None else seen
    if id(value) in seen or isinstance(value, type):
        return 0
    seen.add(id(value))
    if isinstance(value, Tensor):
        return value.untyped_storage().nbytes()
    if not isinstance(value, list | tuple):
        value = list(
            (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
        )
    return sum(tensor_bytes(item, seen) for item in value)
