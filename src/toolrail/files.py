"""Reading users' text and JSON Lines, and writing files whole or not at all."""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from toolrail.errors import FileError

T = TypeVar("T")
Json = dict[str, Any]

BAD_LINES_SHOWN = 10
REPLAY_ID = "toolrail-replay-"
"""Starts the id of a request that repeats or measures traffic. A recording keeps that id."""
GZIP_START = b"\x1f\x8b"
_GAP = re.compile(r"[\s\ufeff\x1a]*")  # Joined files have a byte order mark in the middle.


def read_records(path: Path, read: Callable[[Json], T]) -> list[tuple[int, T]]:
    """Each JSON object in the file as `read` takes it, with the number of its line.

    `read` refuses an object with ValueError. Bad lines are reported together, and before any work.
    """
    records, faults = [], []
    for line, value in json_values(read_text(path)):
        try:
            if isinstance(value, ValueError):
                raise value
            if not isinstance(value, dict):
                raise ValueError(f"expected a JSON object, not {json.dumps(value):.40}")
            records.append((line, read(value)))
        except ValueError as fault:
            faults.append(f"line {line}: {describe(fault)}")
        if len(faults) == BAD_LINES_SHOWN:
            faults.append("the rest was not read")
            break
    if faults:
        raise FileError(f"{path}: {'; '.join(faults)}")
    if not records:
        raise FileError(f"{path} is empty")
    return records


def describe(fault: ValueError) -> str:
    from pydantic import ValidationError  # Slow to import.

    if not isinstance(fault, ValidationError):
        return str(fault)
    first = fault.errors()[0]
    place, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except (OSError, ValueError) as fault:
        raise FileError(f"can't read {path}: {getattr(fault, 'strerror', None) or fault}") from None


def decode_text(content: bytes) -> str:
    """UTF-8 or UTF-16, perhaps gzipped. Every line end becomes a line feed."""
    try:
        content = gzip.decompress(content) if content.startswith(GZIP_START) else content
        return re.sub(r"\r+\n|\r", "\n", content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError as fault:
        line = content.count(b"\n", 0, fault.start) + 1
        raise FileError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error) as fault:
        raise FileError(str(fault)) from None


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Values however they are spaced, with their lines. A ValueError stands for a bad one.

    An array of objects gives its items.
    """
    decoder = json.JSONDecoder(parse_constant=_refuse_constant)
    line, start, end = 1, 0, 0
    while (position := _skip_gap(text, end)) < len(text):
        line, start = line + text.count("\n", start, position), position
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as fault:
            value = ValueError(f"not valid JSON ({_why(fault, line)})")
            # The next record starts a line, which an indented object inside this one doesn't.
            end = found if (found := text.find("\n{", start)) >= 0 else len(text)
        listed = isinstance(value, list) and value and all(isinstance(v, dict) for v in value)
        for each in value if listed else [value]:
            yield line, each


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _why(fault: Exception, line: int) -> str:
    if not isinstance(fault, json.JSONDecodeError):
        return "nested too deeply" if isinstance(fault, RecursionError) else str(fault)
    place = "" if fault.lineno == line else f"line {fault.lineno}, "
    return f"{fault.msg.removesuffix(' at')} at {place}column {fault.colno}"


def _refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")


def write_atomically(path: Path, content: str | bytes, *, private: bool = True) -> None:
    """Most of what we write quotes conversations, so only its owner may read it."""
    if isinstance(content, str):
        # A model can write half of a surrogate pair. Inside a JSON string, this is its escape.
        content = content.encode(errors="backslashreplace")
    with writing_atomically(path, private=private) as file:
        file.write(content)


@contextmanager
def writing_atomically(path: Path, *, private: bool = True) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.touch(0o600 if private else 0o666)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
