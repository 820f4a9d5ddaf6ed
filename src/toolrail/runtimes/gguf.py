"""Finding a GGUF file, on disk or on the hub."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

HUB_NAME = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(?::(?P<tag>[\w.-]+)|/(?P<file>.+\.gguf))?", re.I)
PART = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)", re.I)
# Image encoders, models that only write drafts, and statistics for quantising.
ACCESSORY = re.compile(r"mmproj|\b(mtp|eagle3|dflash|dspark)-|^(?!.*[Qq]\d).*imatrix")
USUAL_QUANTISATIONS = ("Q4_K_M", "Q8_0")


def is_gguf(model: str) -> bool:
    """Whether a model's name is a GGUF file's, or a GGUF repository's."""
    path = Path(model).expanduser()
    if path.is_file():  # Ollama's files, for one, have no suffix.
        with path.open("rb") as file:
            return file.read(4) == b"GGUF" or path.suffix.lower() == ".gguf"
    if path.is_dir():
        return any(path.glob("*.gguf")) and not (path / "config.json").exists()
    hub = HUB_NAME.fullmatch(model)
    return model.lower().endswith("gguf") or bool(hub and hub["tag"])


@cache
def locate(model: str) -> Path:
    """The file that a path, `owner/repo`, `owner/repo:TAG` or `owner/repo/file.gguf` names."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path / choose([file.name for file in path.iterdir()])[0]
    if path.is_file():
        return path
    hub = HUB_NAME.fullmatch(model)
    if not hub or hub["repo"].lower().endswith(".gguf") or model.startswith("."):
        raise ValueError("there is no such file")
    from huggingface_hub import hf_hub_download

    parts = choose(_list_files(hub["repo"]), hub["file"] or hub["tag"])
    try:
        downloaded = [hf_hub_download(hub["repo"], part) for part in parts]
    except Exception as error:  # The hub client has many errors of its own.
        raise ValueError(f"it can't be downloaded: {_first_line(error)}") from error
    return Path(downloaded[0])


def choose(files: Sequence[str], wanted: str | None = None) -> list[str]:
    """The parts of the one model that `wanted`, a file or a quantisation, picks."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        is_model = file == wanted or not ACCESSORY.search(file.rpartition("/")[2])
        if file.lower().endswith(".gguf") and is_model:
            models.setdefault(PART.sub("", file), []).append(file)
    if not models:
        raise ValueError("it has no GGUF file")
    if not wanted and len(models) == 1:
        return next(iter(models.values()))
    for tag in [wanted] if wanted else USUAL_QUANTISATIONS:
        word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.I)
        named = [name for name, parts in models.items() if tag in parts]
        if found := named or [name for name in models if word.search(name)]:
            if plainest := _plainest(found):
                return models[plainest]
            break
    raise ValueError(f"name one of its files: {', '.join(parts[0] for parts in models.values())}")


def _plainest(names: Sequence[str]) -> str | None:
    """The name that the others only add words to, as `m-UD-Q4_K_M` does to `m-Q4_K_M`."""
    shortest, *others = sorted(names, key=len)
    words = re.compile(r"[^-./]+").findall
    return shortest if all({*words(shortest)} < {*words(other)} for other in others) else None


def _list_files(repo: str) -> list[str]:
    from huggingface_hub import list_repo_files, scan_cache_dir
    from huggingface_hub.errors import CacheNotFound

    try:
        return list(list_repo_files(repo))
    except Exception as error:  # Offline, what was downloaded before will do.
        try:
            copies = [copy for copy in scan_cache_dir().repos if copy.repo_id == repo]
        except CacheNotFound:
            copies = []
        if cached := {
            file.file_path.relative_to(revision.snapshot_path).as_posix()
            for copy in copies
            for revision in copy.revisions
            for file in revision.files
        }:
            return sorted(cached)
        message = f"there is no such file, and the hub doesn't have it: {_first_line(error)}"
        raise ValueError(message) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
