"""A stage of training: what it will see, and what it has left on disk."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolrail.errors import RunError
from toolrail.files import Json, read_text, write_atomically
from toolrail.tune.config import Config
from toolrail.tune.items import Item
from toolrail.tune.training.settings import STAGES, StageName

VERSION = 1
RECORD = "training.json"


@dataclass(frozen=True, slots=True)
class Stage:
    name: StageName
    start: str
    """The model that it begins from."""
    items: Sequence[Item]
    """In the order of training."""
    steps: int
    kl: float
    key: str
    """A digest of all that decides its outcome."""


def checkpoint_folder(config: Config, name: StageName) -> Path:
    return config.out / "checkpoints" / name


def read_record(config: Config, name: StageName) -> Json | None:
    """The record of a finished stage, or else of one under way."""
    for folder in (config.model_folder(name), checkpoint_folder(config, name)):
        if (path := folder / RECORD).exists():
            try:
                record = json.loads(read_text(path))
            except json.JSONDecodeError:
                record = None
            if not isinstance(record, dict) or record.get("version") != VERSION:
                raise RunError(f"{path} is damaged, or from another version of Toolrail")
            return record
    return None


def write_record(folder: Path, stage: Stage, history: Sequence[Json]) -> None:
    record = {"version": VERSION, "stage": stage.name, "key": stage.key, "history": history}
    write_atomically(folder / RECORD, json.dumps(record) + "\n", private=False)


def refuse_leftovers(config: Config, stage: Stage) -> None:
    """Neither overwrite the work of other settings or data, nor pass it off as this stage's."""
    folder, record = config.model_folder(stage.name), read_record(config, stage.name)
    if folder.exists() and not (folder / RECORD).exists():
        raise RunError(f"{folder} was not written by training; move it, or choose another out")
    if record and record.get("key") != stage.key:
        old = folder if folder.exists() else checkpoint_folder(config, stage.name)
        raise RunError(f"{old} is from other settings or data; delete it, or choose another out")
    # Training is not exactly repeatable, so a new base would not be the one they learnt on.
    later = ", ".join(name for name in STAGES[1:] if read_record(config, name))
    if later and stage.name == "sft" and not folder.exists():
        raise RunError(f"{folder} is gone, so delete what was trained on it: {later}")


def last_checkpoint(folder: Path) -> str | None:
    """The record is added once a checkpoint is whole, so one that was cut short lacks it."""
    whole = [path.parent for path in folder.glob(f"checkpoint-*/{RECORD}")]
    return str(max(whole, key=lambda p: int(p.name.rpartition("-")[2]))) if whole else None
