"""Finding the tokens behind an object, a path or a hub id."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolrail.vocabulary.huggingface import read_tokenizer_json
from toolrail.vocabulary.table import TokenTable

Finder = Callable[[str], Path | None]
"""From a file's name to where it lies, or None if the model has no such file."""


def read_source(source: Any) -> TokenTable:
    if isinstance(source, str | os.PathLike):
        return _read_model(os.fspath(source))
    backend = getattr(source, "backend_tokenizer", source)
    if not hasattr(backend, "to_str"):
        raise TypeError(f"expected a tokenizer, a hub id or a folder, not {type(source).__name__}")
    table = read_tokenizer_json(json.loads(backend.to_str()))
    table.add_end_tokens(getattr(source, "eos_token_id", None))
    if name := getattr(source, "name_or_path", None):
        find = _folder_finder(Path(name)) if Path(name).is_dir() else _hub_finder(name)
        table.add_end_tokens(_config(find, "generation_config.json").get("eos_token_id"))
    return table


def _read_model(name: str) -> TokenTable:
    find = _folder_finder(Path(name)) if Path(name).is_dir() else _hub_finder(name)
    path = find("tokenizer.json")
    if path is None:
        raise ValueError(f"{name} has no tokenizer.json")
    table = read_tokenizer_json(json.loads(path.read_bytes()))
    table.add_end_tokens(_config(find, "tokenizer_config.json").get("eos_token"))
    table.add_end_tokens(_config(find, "generation_config.json").get("eos_token_id"))
    return table


def _config(find: Finder, name: str) -> dict[str, Any]:
    path = find(name)
    return dict(json.loads(path.read_bytes())) if path else {}


def _folder_finder(folder: Path) -> Finder:
    return lambda name: folder / name if (folder / name).is_file() else None


def _hub_finder(repository: str) -> Finder:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def find(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(repository, name))
        except EntryNotFoundError:
            return None

    return find
