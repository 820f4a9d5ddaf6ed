"""The merge's folder: where it may be, how it appears, and the files beside the weights."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from toolrail.tune.merging import checkpoints
from toolrail.tune.merging.checkpoints import TOKENIZER_CONFIG, Checkpoint, files_in, read_json
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.tying import KEY


def check_destination(out: Path, models: Sequence[Checkpoint]) -> None:
    place = Path(os.path.realpath(out))
    for folder in (folder for model in models for folder in model.folders):
        if place.is_relative_to(folder.resolve()):
            raise MergeError(f"{out} would overwrite or change the input {folder}; choose another")
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise MergeError(f"{out} already exists, and nothing is overwritten; choose a new folder")
    if place.is_mount() or place == Path.cwd():
        raise MergeError(f"{out} can't be replaced in one step; choose a folder inside it")


@contextmanager
def staged(out: Path, size: int) -> Iterator[Path]:
    """A scratch folder that becomes `out` if all goes well, and otherwise disappears."""
    place = Path(os.path.realpath(out))
    scratch = place.with_name(f".{place.name}.{secrets.token_hex(4)}.partial")
    try:
        scratch.mkdir(parents=True)
        if (free := shutil.disk_usage(scratch).free) < size:
            raise MergeError(f"{out} needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} are free")
        yield scratch
        scratch.rename(place)
    except OSError as fault:
        raise MergeError(f"can't write {out}: {fault}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def copy_files(models: Sequence[Checkpoint], folder: Path) -> list[str]:
    """Files come from the first input that has them, or else a base. Returns notes on them."""
    bases = [each for model in models for each in model.folders[1:]]
    is_base = {each.resolve() for each in bases}.__contains__
    own = sorted((model.folders[0] for model in models), key=lambda each: is_base(each.resolve()))
    sources = [*own, *bases]

    def first(patterns: tuple[str, ...]) -> dict[str, Path]:
        """They belong together: another folder's file of special tokens would overrule these."""
        return next(filter(None, (files_in(each, patterns) for each in sources)), {})

    chosen = first(checkpoints.VOCABULARY_FILES)
    notes = [] if chosen else ["no input has a tokenizer, so add one before serving the merge"]
    chosen |= first(checkpoints.TOKENIZER_SETTINGS)
    for source in reversed(sources):
        chosen |= files_in(source, checkpoints.OTHER_FILES)
    if templated := [(each, found) for each in sources if (found := _templates(each))]:
        owner, templates = templated[0]
        if files := files_in(owner, checkpoints.TEMPLATE_FILES):
            chosen |= files
        elif (path := chosen.get(TOKENIZER_CONFIG)) != owner / TOKENIZER_CONFIG:
            chosen.pop(TOKENIZER_CONFIG, None)
            settings = (read_json(path) if path else {}) | {"chat_template": templates[0]}
            (folder / TOKENIZER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")
        notes += [
            f"the chat template of {other} differs; the merge takes that of {owner}"
            for other, theirs in templated
            if theirs != templates and other in own
        ]
    for name, path in chosen.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, folder / name)
    return notes


def _templates(folder: Path) -> list[object]:
    """Newer checkpoints keep theirs in files, and older ones in the tokenizer's config."""
    if files := files_in(folder, checkpoints.TEMPLATE_FILES):
        return [path.read_text("utf-8", "replace") for path in files.values()]
    configs = files_in(folder, (TOKENIZER_CONFIG,)).values()
    return [found for path in configs if (found := read_json(path).get("chat_template"))]


def write_config(
    models: Sequence[Checkpoint], folder: Path, dtype: torch.dtype, *, untie: bool
) -> list[str]:
    original = next((model.config for model in models if model.config is not None), None)
    if original is None:
        return [f"no input has a {checkpoints.CONFIG}, so add one before serving the merge"]
    config = json.loads(json.dumps(original))
    for part in filter(None, (config, config.get("text_config"))):
        for key in part.keys() & {"dtype", "torch_dtype"}:
            part[key] = str(dtype).removeprefix("torch.")
        if untie:
            part[KEY] = False
    (folder / checkpoints.CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    return ["the model's own code is not copied"] if "auto_map" in config else []
