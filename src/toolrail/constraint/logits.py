"""Masks for a whole batch, and their effect on logits."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolrail import _native
from toolrail._native import Matcher

_MAX_DEFAULT_THREADS = 8


def fill_masks(
    matchers: Sequence[Matcher | None], masks: Any, *, threads: int | None = None
) -> None:
    """Fill row i of a 2-D int32 array from matcher i, without the GIL. None allows every token."""
    if threads is None:
        threads = min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS)
    if threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    _native.fill_masks(matchers, masks, threads)


def apply_mask(logits: Any, mask: Any) -> None:
    """Set forbidden logits to minus infinity, in place, in a NumPy array or a torch tensor.

    `logits` is one row or a batch; `mask` is one mask for all rows, or one for each. Logits past
    the end of the mask are forbidden.
    """
    if logits.ndim not in (1, 2) or mask.ndim not in (1, 2):
        raise ValueError("logits and masks must each be one row, or a batch of rows")
    if str(mask.dtype) not in ("int32", "torch.int32"):
        raise TypeError(f"a mask must be int32, not {mask.dtype}")
    if "float" not in str(logits.dtype):
        raise TypeError(f"logits must be floating point, not {logits.dtype}")
    rows, masks = (array if array.ndim == 2 else array[None] for array in (logits, mask))
    if len(masks) not in (1, len(rows)):
        raise ValueError(f"there are {len(rows)} rows of logits, but {len(masks)} masks")
    if _is_native(rows, "float32") and _is_native(masks, "int32"):
        _native.apply_masks(rows, masks)
    elif isinstance(rows, np.ndarray):
        as_bytes = np.ascontiguousarray(masks).astype("<i4", copy=False).view(np.uint8)
        allowed = np.unpackbits(as_bytes, axis=1, count=rows.shape[1], bitorder="little")
        np.copyto(rows, -np.inf, where=allowed == 0)
    else:
        _apply_with_torch(rows, masks)


def _is_native(array: Any, dtype: str) -> bool:
    if isinstance(array, np.ndarray):
        return bool(array.dtype == dtype and array.flags.c_contiguous and array.flags.writeable)
    is_plain = array.is_cpu and array.is_contiguous() and not array.requires_grad
    return bool(is_plain and str(array.dtype) == f"torch.{dtype}")


def _apply_with_torch(rows: Any, masks: Any) -> None:
    """Only the packed bits travel to the device; they are unpacked there."""
    import torch

    words = torch.as_tensor(masks).to(rows.device)
    bits = torch.arange(32, dtype=torch.int32, device=rows.device)
    forbidden = ((words[:, :, None] >> bits) & 1 == 0).flatten(1)[:, : rows.shape[1]]
    rows[:, : forbidden.shape[1]].masked_fill_(forbidden, -torch.inf)
    rows[:, forbidden.shape[1] :] = -torch.inf
