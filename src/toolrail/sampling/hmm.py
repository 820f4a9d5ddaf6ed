"""A hidden Markov model of a language model's outputs, and its file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from toolrail.files import write_atomically

FORMAT, VERSION = "toolrail-hmm", "1"
_ARRAYS = ("initial", "transitions", "emissions", "bucket_of")


class HMM:
    """`initial[h]` starts in state h, `transitions[h, g]` goes on to g, and `emissions[h, t]` is
    the chance that h emits token t.

    Rare tokens may share a column of `emissions`: `bucket_of[t]` then names the column of each.
    """

    def __init__(
        self,
        initial: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        bucket_of: ArrayLike | None = None,
    ) -> None:
        self.initial, self.transitions, self.emissions = (
            np.array(array, np.float64, order="C") for array in (initial, transitions, emissions)
        )
        states, buckets = self.initial.size, self.emissions.shape[-1] if self.emissions.ndim else 0
        shapes = [self.initial.shape, self.transitions.shape, self.emissions.shape]
        if shapes != [(states,), (states, states), (states, buckets)]:
            raise ValueError(f"an HMM's arrays must be [H], [H, H] and [H, V], not {shapes}")
        self.bucket_of = np.array(range(buckets) if bucket_of is None else bucket_of, np.int64)
        if self.bucket_of.ndim != 1 or ((self.bucket_of < 0) | (self.bucket_of >= buckets)).any():
            raise ValueError(f"bucket_of must give each token a column from 0 to {buckets - 1}")
        sizes = np.bincount(self.bucket_of, minlength=buckets)
        rows = (self.initial, self.transitions, self.emissions * sizes)
        for name, array in zip(_ARRAYS, rows, strict=False):
            if not ((array >= 0).all() and np.allclose(array.sum(-1), 1, atol=1e-3)):
                raise ValueError(f"an HMM's {name} must hold probabilities that sum to 1")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> HMM:
        return read(Path(path))[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        write(Path(path), self)


def require(module: str, user: str) -> None:
    if find_spec(module) is None:
        raise ImportError(f"{user} needs {module}; run: pip install 'toolrail[serve]'")


def read(path: Path) -> tuple[HMM, dict[str, str]]:
    """The model, and the file's metadata."""
    require("safetensors", "An HMM's file")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"{path} is not an HMM; `toolrail distil` makes one")
            if (version := metadata.get("version")) != VERSION:
                raise ValueError(f"{path} has HMM version {version}; this Toolrail reads {VERSION}")
            return HMM(*(file.get_tensor(name) for name in _ARRAYS)), metadata
    except (SafetensorError, OSError, TypeError) as error:
        raise ValueError(f"can't read the HMM {path}: {error}") from None


def write(path: Path, hmm: HMM, metadata: Mapping[str, str] | None = None) -> None:
    require("safetensors", "An HMM's file")
    from safetensors.numpy import save

    arrays = {name: getattr(hmm, name) for name in _ARRAYS}
    content = save(arrays, {**(metadata or {}), "format": FORMAT, "version": VERSION})
    write_atomically(path, content, private=False)
