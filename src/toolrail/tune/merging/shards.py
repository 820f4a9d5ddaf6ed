"""Safetensors files, read and written one tensor at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from toolrail.tune.merging.errors import MergeError
from toolrail.tune.merging.weights import Rows, Weight, rows_of

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARD_BYTES = 5 * 10**9

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def read_shards(paths: Iterable[Path]) -> dict[str, Weight]:
    """Reads the headers only."""
    weights: dict[str, Weight] = {}
    for path in paths:
        try:
            with safe_open(path, "pt") as shard:
                views = {name: shard.get_slice(name) for name in shard.keys()}  # noqa: SIM118
                listed = {name: (v.get_shape(), v.get_dtype()) for name, v in views.items()}
        except (OSError, SafetensorError) as fault:
            raise MergeError(f"{path} is not a whole safetensors file: {fault}") from None
        for name, (shape, code) in listed.items():
            if name in weights:
                raise MergeError(f"{name} is in {path} and in another file of the same folder")
            if code not in _DTYPES:
                raise MergeError(f"{name} in {path} is {code}; merge the unquantised models")
            weights[name] = Weight(tuple(shape), _DTYPES[code], partial(_open, path, name))
    return weights


def _open(path: Path, name: str) -> Rows:
    # The file is mapped anew for each tensor: pages of a lasting map would stay resident.
    with safe_open(path, "pt") as shard:
        return rows_of(shard.get_tensor(name))


def write_shards(folder: Path, weights: Mapping[str, Weight], advance: Callable[[], None]) -> None:
    """`save_file` needs a whole shard in memory. This writes the header first, then streams."""
    shards = list(_split(weights))
    placed: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else SINGLE
        placed |= dict.fromkeys(shard, name)
        # The widest come first, which keeps every tensor aligned.
        ordered = dict(sorted(shard.items(), key=lambda item: -item[1].dtype.itemsize))
        with (folder / name).open("wb") as file:
            file.write(_header(ordered))
            for tensor, weight in ordered.items():
                file.writelines(_encode(tensor, weight))
                advance()
            file.flush()
            os.fsync(file.fileno())
    if len(shards) > 1:
        index = {"metadata": {"total_size": bytes_in(weights.values())}, "weight_map": placed}
        (folder / INDEX).write_text(json.dumps(index, indent=2))


def bytes_in(weights: Iterable[Weight]) -> int:
    return sum(weight.size * weight.dtype.itemsize for weight in weights)


def _split(weights: Mapping[str, Weight]) -> Iterator[dict[str, Weight]]:
    shard: dict[str, Weight] = {}
    filled = 0
    for name, weight in weights.items():
        if shard and filled + bytes_in([weight]) > SHARD_BYTES:
            yield shard
            shard, filled = {}, 0
        shard[name] = weight
        filled += bytes_in([weight])
    yield shard


def _header(weights: Mapping[str, Weight]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, weight in weights.items():
        start, end = end, end + bytes_in([weight])
        kind = _CODES[weight.dtype]
        entries[name] = {"dtype": kind, "shape": weight.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _encode(name: str, weight: Weight) -> Iterator[bytes]:
    rows = weight.open()
    for chunk in weight.chunks():
        exact = rows(chunk).flatten()
        rounded = exact.to(weight.dtype)
        if rounded.isinf().any() and (rounded.isinf() & exact.isfinite()).any():
            raise MergeError(f"{name} overflows {weight.dtype}; give --dtype float32")
        yield rounded.view(torch.uint8).numpy().tobytes()
