"""Recordings: requests and their outcomes, one JSON object a line."""

from __future__ import annotations

import os
import threading
from datetime import UTC, datetime
from pathlib import Path

from toolrail import exact_json
from toolrail.apis.wire import Json

VERSION = 1


class Recorder:
    """Appends each line with one unbuffered write, so a crash can tear only that line."""

    def __init__(self, path: Path) -> None:
        # Recordings hold users' conversations, so a new file is private to its owner.
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._file = os.fdopen(descriptor, "a+b", buffering=0)
        self._lock = threading.Lock()

    def append(
        self, *, id: str, route: str, request: Json, status: int, response: Json | None
    ) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"version": VERSION, "id": id, "time": time, "route": route, "request": request}
        line = exact_json.dumps({**entry, "status": status, "response": response}).encode() + b"\n"
        with self._lock:
            self._file.write(b"\n" + line if self._ends_torn() else line)

    def _ends_torn(self) -> bool:
        if self._file.seek(0, os.SEEK_END) == 0:
            return False
        self._file.seek(-1, os.SEEK_END)
        return self._file.read(1) != b"\n"

    def close(self) -> None:
        self._file.close()
