"""Spherical interpolation of two tensors, and the paper's coefficient for each."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from toolrail.tune.merging.weights import Rows

NEARLY_PARALLEL = 0.9995
RAMP = (0.0, 0.3, 0.5, 0.7, 1.0)
SECOND_STAGE = 0.8

Method = Literal["spherical", "linear", "identical"]

_LAYER = re.compile(r"(.*?)(?:^|\.)(\d+)\.(.*)")
_ATTENTION = {"self_attn", "attn", "attention", "self_attention", "linear_attn"}
_MLP = {"mlp", "shared_mlp", "feed_forward", "ffn", "block_sparse_moe", "fc1", "fc2"}


@dataclass(frozen=True, slots=True)
class Step:
    """What became of one tensor in one stage."""

    t: float
    method: Method
    degrees: float | None
    """None if either tensor is zero."""


def slerp(a: Rows, b: Rows, t: float, chunks: Iterable[slice]) -> tuple[Rows, Step]:
    """From `a` at t = 0 to `b` at t = 1. Raises FloatingPointError if a value isn't finite."""
    aa = ab = bb = 0.0
    identical = True
    for chunk in chunks:
        x, y = a(chunk).flatten(), b(chunk).flatten()
        identical = identical and torch.equal(x, y)
        aa, ab, bb = aa + float(x @ x), ab + float(x @ y), bb + float(y @ y)
    if identical:  # This passes an attention mask's infinities, and never a NaN.
        return a, Step(t, "identical", 0.0)
    if not math.isfinite(aa + bb):
        raise FloatingPointError

    lengths = math.sqrt(aa) * math.sqrt(bb)
    angle = math.acos(min(max(ab / lengths, -1), 1)) if lengths else None
    method: Method = "linear"
    of_a, of_b = 1 - t, t
    if angle is not None and abs(ab / lengths) <= NEARLY_PARALLEL:
        method = "spherical"
        of_a, of_b = (math.sin(share * angle) / math.sin(angle) for share in (of_a, of_b))
    step = Step(t, method, angle and math.degrees(angle))
    return lambda rows: of_a * a(rows) + of_b * b(rows), step


def layer_schedule(names: Iterable[str]) -> dict[str, float]:
    """Attention goes from the first model to the second with depth, and MLPs the other way."""
    places = {name: _LAYER.fullmatch(name) for name in names}
    last: dict[str, int] = {}  # A model with an encoder has several stacks.
    for found in filter(None, places.values()):
        last[found[1]] = max(last.get(found[1], 0), int(found[2]))

    schedule = dict.fromkeys(places, 0.5)
    for name, place in places.items():
        if place and last[place[1]]:
            depth, parts = int(place[2]) / last[place[1]], set(place[3].split("."))
            t = float(np.interp(depth, np.linspace(0, 1, len(RAMP)), RAMP))
            schedule[name] = t if parts & _ATTENTION else 1 - t if parts & _MLP else 0.5
    return schedule
