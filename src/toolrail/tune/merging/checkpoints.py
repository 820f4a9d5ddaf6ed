"""An input of a merge: a model or an adapter, in a folder or on the hub."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass
from pathlib import Path

from toolrail.files import Json
from toolrail.tune.merging.adapters import apply_adapter, check_supported
from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.shards import INDEX, SINGLE, read_shards
from toolrail.tune.merging.tying import HEAD, with_both_ends
from toolrail.tune.merging.weights import Weight
from toolrail.vocabulary.locations import is_hub_id

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER = "adapter_model.safetensors"
VOCABULARY_FILES = (
    "tokenizer.json",
    "*.model",
    "*.tiktoken",
    "tekken.json",
    "vocab.*",
    "merges.txt",
)
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZER_SETTINGS = (TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json")
TEMPLATE_FILES = ("chat_template.*", "additional_chat_templates/*.jinja")
OTHER_FILES = ("generation_config.json", "*processor_config.json", "LICENSE*", "NOTICE*")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: str
    folders: tuple[Path, ...]
    """An adapter's own, then its base's."""
    config: Json | None
    weights: dict[str, Weight]

    def files(self, patterns: tuple[str, ...]) -> dict[str, Path]:
        """By name. An adapter's files come before its base's."""
        found = (files_in(folder, patterns) for folder in reversed(self.folders))
        return {name: path for each in found for name, path in each.items()}

    @property
    def is_adapter(self) -> bool:
        return len(self.folders) > 1


def files_in(folder: Path, patterns: tuple[str, ...]) -> dict[str, Path]:
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return {str(path.relative_to(folder)): path for path in found if path.is_file()}


def read_checkpoint(name: str, base: str | None = None) -> Checkpoint:
    folder = _locate(name)
    if not (folder / ADAPTER_CONFIG).is_file():
        return _read_model(name, folder)

    settings = read_json(folder / ADAPTER_CONFIG)
    check_supported(name, settings)
    if not (folder / ADAPTER).is_file():
        raise MergeError(f"{name} has no {ADAPTER}, and pickled weights are never read")
    try:
        model = _read_base(folder, settings, base)
    except MergeError as error:
        advice = "" if base else "; name it with --base"
        raise MergeError(f"can't read the base of the adapter {name}: {error}{advice}") from None
    saved, folders = read_shards([folder / ADAPTER]), (folder, *model.folders)
    weights = apply_adapter(name, settings, saved, model.weights, model.config or {}, folders)
    return Checkpoint(name, folders, _resized_config(name, model, weights), weights)


def _resized_config(name: str, base: Checkpoint, weights: dict[str, Weight]) -> Json | None:
    """The base's config, with room for the tokens that an adapter adds."""
    grown = [key for key, weight in weights.items() if weight.shape != base.weights[key].shape]
    if not grown or base.config is None:
        return base.config
    before, size = base.weights[grown[0]].shape, weights[grown[0]].shape[0]
    if HEAD in weights and len(grown) < 2 and base.weights[HEAD].shape == before:
        raise MergeError(f"{name} resizes {grown[0]}, and not the model's other end")
    config = copy.deepcopy(base.config)
    for part in (config, config.get("text_config") or {}):
        part.update(dict.fromkeys(part.keys() & {"vocab_size"}, size))
    return config


def read_json(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as fault:
        raise MergeError(f"can't read {path}: {fault}") from None
    if not isinstance(value, dict):
        raise MergeError(f"{path} must hold a JSON object")
    return value


def _read_base(adapter: Path, settings: Json, given: str | None) -> Checkpoint:
    if given:
        return _read_model(given, _locate(given))
    if (adapter / SINGLE).is_file() or (adapter / INDEX).is_file():
        return _read_model(str(adapter), adapter)
    if not (name := settings.get("base_model_name_or_path")):
        raise MergeError(f"{ADAPTER_CONFIG} names none")
    folder = _locate(name, settings.get("revision"))
    if (folder / ADAPTER_CONFIG).is_file():
        raise MergeError(f"{name} is an adapter itself")
    return _read_model(name, folder)


def _read_model(name: str, folder: Path) -> Checkpoint:
    config = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else None
    if config and config.get("quantization_config"):
        raise MergeError(f"{name} is quantised; merge the unquantised models")
    if (folder / SINGLE).is_file():  # As in transformers, it wins over a stale index.
        weights = read_shards([folder / SINGLE])
    elif (folder / INDEX).is_file():
        weights = _read_indexed(folder)
    else:
        weights = read_shards(p for p in sorted(folder.glob("*.safetensors")) if p.name != ADAPTER)
    if not weights:
        raise MergeError(f"{name} has no safetensors weights, and pickled ones are never read")
    return Checkpoint(name, (folder,), config, with_both_ends(weights, config))


def _read_indexed(folder: Path) -> dict[str, Weight]:
    placed = read_json(folder / INDEX).get("weight_map")
    if not isinstance(placed, dict) or not all(isinstance(each, str) for each in placed.values()):
        raise MergeError(f"{folder / INDEX} has no weight_map from tensors to files")
    weights = read_shards(folder / name for name in sorted(set(placed.values())))
    if missing := sorted(placed.keys() - weights.keys()):
        raise MergeError(f"{folder / INDEX} lists {missing[0]}, which is in none of its files")
    return weights


def _locate(name: str, revision: str | None = None) -> Path:
    if (path := Path(name).expanduser()).is_dir():
        return path
    if path.exists():
        raise MergeError(f"{name} is a file; give the model's folder")
    if not is_hub_id(name) or ("/" in name and path.parent.is_dir()):
        raise MergeError(f"there is no folder {name}")

    import httpx
    from huggingface_hub import snapshot_download

    wanted = [CONFIG, ADAPTER_CONFIG, ADAPTER, INDEX, "model*.safetensors"]
    wanted += [*VOCABULARY_FILES, *TOKENIZER_SETTINGS, *TEMPLATE_FILES, *OTHER_FILES]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except (OSError, ValueError, httpx.HTTPError) as fault:
        cause = str(fault).partition("\n")[0]
        raise MergeError(f"{name} is not a folder, and the hub can't give it: {cause}") from None
