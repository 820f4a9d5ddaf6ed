"""Which weights a run's merge was made from, so that a stale one is never scored."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from toolrail.files import read_records, write_atomically
from toolrail.tune.config import Config
from toolrail.tune.items import AXES

_RECORD = ".experts.json"


def record_experts(config: Config, merged: Path) -> None:
    content = {"version": 1, "sha256": _digests(config)}
    write_atomically(merged / _RECORD, json.dumps(content) + "\n", private=False)


def retrained_since_merge(config: Config) -> list[str]:
    """None are known for a merge without a record: an older one, or the user's own."""
    if not (path := config.model_folder("merged") / _RECORD).exists():
        return []
    recorded = read_records(path, dict)[0][1].get("sha256", {})
    return [name for name, digests in _digests(config).items() if recorded.get(name) != digests]


def _digests(config: Config) -> dict[str, list[str]]:
    """Of the content, which outlasts a copy of the run as paths and times don't."""
    folders = {name: config.model_folder(name) for name in ("sft", *AXES)}
    return {
        name: list(map(_digest, sorted(folder.glob("*.safetensors"))))
        for name, folder in folders.items()
        if folder.exists()
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
