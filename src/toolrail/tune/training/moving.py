"""What lets a run go on after its folder, or its model's, has been moved."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path

from toolrail.files import Json, read_records, write_atomically
from toolrail.tune.adapters import is_adapter
from toolrail.tune.config import Config
from toolrail.tune.training.settings import STAGES
from toolrail.tune.training.stages import RECORD

_ORIGIN = "model-origin.json"


def original_model(config: Config) -> str:
    """Where the same weights lay when the run began. The stages' keys hold that path."""
    if (path := config.out / _ORIGIN).exists():
        origin = _read(path)
        if origin.get("sha256") == _model_digest(config.model):
            return str(origin.get("path"))
    return config.model


def record_model(config: Config) -> None:
    if Path(config.model).is_dir():
        origin = {"path": original_model(config), "sha256": _model_digest(config.model)}
        write_atomically(config.out / _ORIGIN, json.dumps({"version": 1, **origin}) + "\n")


def follow_move(config: Config) -> None:
    """Points the trained adapters at their base, if that has moved and is surely the same."""
    supervised = config.model_folder("sft")
    for folder in map(config.model_folder, STAGES[1:]):
        if not (is_adapter(folder) and (folder / RECORD).exists()):
            continue
        base = Path(_read(folder / "adapter_config.json").get("base_model_name_or_path") or "")
        if base.parts[-2:] == supervised.parts[-2:] and supervised.exists():
            update_adapter_base(folder, str(supervised))
        elif not base.exists() and original_model(config) != config.model:
            update_adapter_base(folder, config.model)


def update_adapter_base(folder: Path, base: str) -> None:
    """PEFT stores the base's absolute path, and merging and evaluation follow it."""
    if (path := folder / "adapter_config.json").exists():
        settings = _read(path)
        if (updated := settings | {"base_model_name_or_path": base}) != settings:
            write_atomically(path, json.dumps(updated, indent=2), private=False)


def _read(path: Path) -> Json:
    return read_records(path, dict)[0][1]


@functools.cache
def _model_digest(model: str) -> str:
    digest = hashlib.sha256()
    for path in [*Path(model).glob("config.json"), *sorted(Path(model).glob("*.safetensors"))]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
