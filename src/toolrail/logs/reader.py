"""Files and folders of logs, read as a stream of rows."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from toolrail.errors import FileError
from toolrail.files import Json
from toolrail.logs.fields import request_fields
from toolrail.logs.formats import batches, langfuse, litellm, opentelemetry, own, requests
from toolrail.logs.rows import MISSHAPEN, Place, Row, Skip, Skipped
from toolrail.logs.scratch import fingerprint, scratch_database
from toolrail.logs.values import read_values

UNKNOWN = "not a row of a known format"
COPY = "a copy of an earlier row"

_FORMATS = (own, litellm, langfuse, opentelemetry, requests)
_AS_WRITTEN = (own.RECORDING, own.RESULTS, requests.REQUESTS)
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".log"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx"}
_ROWS_LOOKED_AT = 1000
_SEEN = "create table seen (row blob primary key) without rowid"


def log_files(paths: Iterable[Path], *, without: Container[Path] = ()) -> list[Path | Skipped]:
    """Each file once. A run of ours stands for its results, and another folder for its files."""
    found: dict[Path, Path | Skipped] = {}
    for path in paths:
        for each in _files_at(path):
            found.setdefault((each if isinstance(each, Path) else each.place.path).resolve(), each)
    return [each for path, each in found.items() if path not in without]


def _files_at(path: Path) -> Iterator[Path | Skipped]:
    folder = path.parent if path.name == "summary.json" else path
    if (folder / "results.jsonl").is_file() and (folder / "summary.json").is_file():
        yield folder / "results.jsonl"
    elif path.is_dir():
        for child in sorted(path.glob("[!.]*")):
            if child.is_dir() or _is_named_as_a_log(child):
                yield from _files_at(child)
            else:
                yield Skipped(Place(child, 0), "a file that isn't named .json, .jsonl or .log")
    elif _kind_of(path) in _TABLE_SUFFIXES:
        raise FileError(f"can't read {path}: export the log as JSON or JSONL, not as a table")
    else:
        yield path


def _kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_named_as_a_log(path: Path) -> bool:
    """A rotated one has a number or a date after its suffix."""
    is_json = not _JSON_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
    return is_json or (path.suffix.lower() == ".gz" and not _kind_of(path).strip(".-_0123456789"))


def read_rows(
    files: Sequence[Path | Skipped], on_bytes: Callable[[int], object] = lambda count: None
) -> Iterator[Row | Skipped]:
    """Every row of `log_files`, or why it is skipped. Formats may be mixed, even in one file."""
    with scratch_database(_SEEN, *batches.TABLES) as database:

        def is_copy(row: Row) -> bool:
            key = fingerprint(row.id, row.response)
            return not database.execute("insert or ignore into seen values (?)", [key]).rowcount

        for each in _rows(files, batches.Batches(database), on_bytes):
            is_repeated = isinstance(each, Row) and each.id and is_copy(each)
            yield Skipped(each.place, COPY) if is_repeated else each


def is_log(path: Path) -> bool:
    """Whether a path holds logs, as opposed to plain requests or some other JSON."""
    if path.is_dir():
        return True
    logs = (batches, own, litellm, langfuse, opentelemetry)
    signs = [requests.ends_with_answer, *(format.holds for format in logs)]
    with suppress(FileError):
        for _, record in islice(_records(path, lambda count: None), _ROWS_LOOKED_AT):
            if isinstance(record, dict) and any(sign(record) for sign in signs):
                return True
    return False


def _rows(
    files: Sequence[Path | Skipped], pairs: batches.Batches, on_bytes: Callable[[int], object]
) -> Iterator[Row | Skipped]:
    for file in files:
        if isinstance(file, Skipped):
            yield file
            continue
        for place, record in _records(file, on_bytes):
            if isinstance(record, dict) and batches.holds(record):
                if pair := pairs.add(record, place):
                    yield _read(partial(batches.read, pair), pair.place)
            else:
                yield _read(partial(_row, record, place), place)
    for left in pairs.unpaired():
        yield left if isinstance(left, Skipped) else _read(partial(batches.read, left), left.place)


def _records(path: Path, on_bytes: Callable[[int], object]) -> Iterator[tuple[Place, Any]]:
    place = Place(path, 0)
    for line, value in read_values(path, on_bytes):
        for record in _unpacked(value):
            place = Place(path, line, place.item + 1 if line == place.line else 1)
            yield place, record


def _unpacked(value: Any) -> list[Any]:
    """The rows in a batch of spans or in a page from an API, or else the value itself."""
    try:
        match value:
            case {"resourceSpans": list()} | {"resourceLogs": list()}:
                return list(opentelemetry.records_in(value))
            case {"standard_logging_object": dict(payload)}:  # All that LiteLLM gives a callback.
                return [payload]
            case {"data": [dict(), *_] as rows} | {"observations": [dict(), *_] as rows}:
                return [value] if requests.holds(value) else list(rows)
    except (LookupError, TypeError, AttributeError, ValueError):
        return [Skip(MISSHAPEN, "not a batch of spans in OTLP's JSON")]
    return [value]


def _row(record: Json | Skip, place: Place) -> Row:
    if isinstance(record, Skip):
        raise record
    if not isinstance(record, dict):
        raise Skip(UNKNOWN, "expected a JSON object")
    if (format := next((each for each in _FORMATS if each.holds(record)), None)) is None:
        raise Skip(UNKNOWN, "expected a request with messages, or a row of a known log")
    row: Row = format.read(record, place)
    return row


def _read(read: Callable[[], Row], place: Place) -> Row | Skipped:
    try:
        row = read()
        request = request_fields(row.request, row.api, as_written=row.format in _AS_WRITTEN)
        models = (row.model, request.get("model"), (row.response or {}).get("model"))
    except Skip as skip:
        return Skipped(place, *skip.args)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as fault:
        return Skipped(place, MISSHAPEN, f"{MISSHAPEN} ({type(fault).__name__}: {fault})")
    return replace(
        row,
        request=request,
        left_out=tuple(row.request.keys() - request.keys()),
        model=next((name for name in models if name and isinstance(name, str)), None),
    )
