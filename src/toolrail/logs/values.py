"""The JSON values in a file of any size, one at a time and with exact numbers."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from toolrail import exact_json
from toolrail.errors import FileError
from toolrail.files import GZIP_START
from toolrail.logs.rows import TORN, Skip

CHUNK = 2**20
MAX_VALUE_LENGTH = 64 * 2**20
_PACKED = {b"PK\3\4": "zip", b"BZh": "bzip2", b"\xfd7zX": "xz", b"(\xb5/\xfd": "zstd"}

# An array's own punctuation is passed over like white space, so that its items stream too.
# Joined files have a byte order mark in the middle, and a crash can leave a run of zeros.
_GAP = re.compile(r"[\s\ufeff\x1a\0,\[\]]*")
_LINE_END = re.compile(r"\n")
_OPENS_ALONE = re.compile(r"\{[ \t]*\n")
_DECODER = json.JSONDecoder(parse_float=exact_json.number, parse_int=exact_json.number)


def read_values(path: Path, on_bytes: Callable[[int], object]) -> Iterator[tuple[int, Any]]:
    """Each with the line that it starts on. A `Skip` stands for one that can't be read."""
    try:
        with path.open("rb") as raw:
            data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_START) else raw
            start, done = data.peek(4)[:4], 0
            for sign in filter(start.startswith, _PACKED):
                raise ValueError(f"it is packed with {_PACKED[sign]}; unpack it")
            encoding = json.detect_encoding(start)
            for found in _Scanner(io.TextIOWrapper(data, encoding, "surrogateescape")).values():
                yield found
                if raw.seekable() and (position := raw.tell()) > done:
                    on_bytes(position - done)
                    done = position
    except (OSError, EOFError, ValueError, zlib.error) as fault:
        raise FileError(f"can't read {path}: {getattr(fault, 'strerror', None) or fault}") from None


class _Scanner:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text, self._at, self._line = "", 0, 1
        self._indent = 0

    def values(self) -> Iterator[tuple[int, Any]]:
        stray_line = None
        while self._pass_gap():
            line, value = self._line, self._value()
            # A line of text, or a list of numbers, is one bad row and not several.
            if line != stray_line or isinstance(value, dict):
                yield line, value
            stray_line = None if isinstance(value, dict) else line

    def _pass_gap(self) -> bool:
        """False at the end of the file."""
        while (gap := _GAP.match(self._text, self._at)) and gap.end() == len(self._text):
            if not self._read_on():
                return False
        passed = gap[0] if gap else ""
        self._indent = len(passed.rpartition("\n")[2])
        self._move_to(self._at + len(passed))
        return True

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as fault:
                line = self._line + self._text.count("\n", self._at, fault.pos)
                # No token spans lines, so more text can't mend an error that a line end follows.
                if self._text.find("\n", fault.pos) >= 0 or not self._read_on():
                    why = re.sub("( starting)? at$", "", fault.msg)
                    return self._pass_broken(why if line == self._line else f"{why} in line {line}")
            except RecursionError:
                return self._pass_broken("nested too deeply")
            except ValueError as fault:
                return self._pass_broken(str(fault))
        written = self._text[self._at : end]
        self._move_to(end)
        try:
            written.encode()
        except UnicodeEncodeError:
            return Skip("not UTF-8", "not UTF-8; save the file as UTF-8")
        return value

    def _pass_broken(self, why: str) -> Skip:
        """Go to the next line or, from an indented object, to the next that is level with it."""
        end = _LINE_END
        if _OPENS_ALONE.match(self._text, self._at):
            end = re.compile(rf"\n(?=[ \t]{{0,{self._indent}}}\{{)")
        while not (found := end.search(self._text, self._at)) and self._read_on():
            pass
        self._move_to(found.start() if found else len(self._text))
        return Skip(TORN, f"not valid JSON ({why})")

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_on(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) >= MAX_VALUE_LENGTH:
            size = f"{MAX_VALUE_LENGTH // 2**20} MB"
            raise ValueError(f"line {self._line} starts a value of over {size}; write a row a line")
        more = self._file.read(max(CHUNK, len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)
