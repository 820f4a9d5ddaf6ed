"""Recordings: requests and their outcomes, one JSON object a line."""

from __future__ import annotations

import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from toolrail import exact_json
from toolrail.apis.wire import Json
from toolrail.schema.tools import SCHEMA_FIELDS

VERSION = 1
REDACTED = "[redacted]"
SECRET_KEY = re.compile(
    r"(authorization|headers|env|password|secret|credentials?|api.?key|access.?key|\btoken"
    r"|(auth|authorization|access|bearer|refresh|session).?token|cache_salt)$",
    re.IGNORECASE,
)
# What the model reads. It must replay as it was, and may well have a property named "headers".
CONVERSATION_KEYS = frozenset(
    [
        *("messages", "input", "output", "content", "choices", "conflicts", "input_examples"),
        *(*SCHEMA_FIELDS, "schema", "structured_outputs", "chat_template_kwargs"),
    ]
)


class Recorder:
    """Appends each line unbuffered, so a crash can tear only that line."""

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
        entry = _without_secrets({**entry, "status": status, "response": response})
        line = exact_json.dumps(entry).encode() + b"\n"
        with self._lock:
            rest = memoryview(b"\n" + line if self._ends_torn() else line)
            while rest:  # After a short write, the next one goes on or raises the cause.
                rest = rest[self._file.write(rest) :]

    def _ends_torn(self) -> bool:
        if self._file.seek(0, os.SEEK_END) == 0:
            return False
        self._file.seek(-1, os.SEEK_END)
        return self._file.read(1) != b"\n"

    def close(self) -> None:
        self._file.close()


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if not isinstance(value, dict):
        return value
    kept = dict(value)
    for key, item in value.items():
        if key.endswith("url") and isinstance(item, str):  # Its path is often a key.
            kept[key] = re.sub(r"(?s)//(?:[^/]*@)?([^/?#]*).*", rf"//\1/{REDACTED}", item)
        elif item and SECRET_KEY.search(key):
            kept[key] = dict.fromkeys(item, REDACTED) if isinstance(item, dict) else REDACTED
        elif key not in CONVERSATION_KEYS:
            kept[key] = _without_secrets(item)
        elif key in ("messages", "input") and isinstance(item, list):
            kept[key] = list(map(_with_clean_tools, item))
    return kept


def _with_clean_tools(message: Any) -> Any:
    """A message can add tools, and with them an MCP server."""
    if isinstance(message, dict) and "tools" in message:
        return {**message, "tools": _without_secrets(message["tools"])}
    return message
