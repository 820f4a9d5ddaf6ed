"""What must be remembered about each row is kept on disk, so that memory stays flat."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from toolrail.errors import RunError


@contextmanager
def scratch_database(*tables: str) -> Iterator[sqlite3.Connection]:
    """Its file is private to the user, and gone when the block ends or the process dies."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(";".join(["pragma journal_mode = off", *tables]))
            yield database
    except sqlite3.OperationalError as fault:
        raise RunError(f"can't keep a temporary file ({fault}); set TMPDIR") from None


def fingerprint(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
