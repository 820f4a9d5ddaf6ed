"""Reads a user's own format from a JSON file of `Format`'s fields."""

from __future__ import annotations

import inspect
import json
from pathlib import Path

from toolrail.formats.format import Format

VERSION = 1


def read_format(path: Path) -> Format:
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise ValueError("expected a JSON object")
        if (version := fields.pop("version", VERSION)) != VERSION:
            raise ValueError(f"its version is {version!r}, and this release reads {VERSION}")
        if unknown := fields.keys() - inspect.signature(Format).parameters.keys():
            raise ValueError(f"unknown field {min(unknown)!r}")
        return Format(**{"name": path.stem, **fields})
    except (OSError, TypeError, ValueError, RecursionError) as fault:
        raise ValueError(f"can't read the format in {path}: {fault}") from None
