"""Giving back to the system the memory that a heavy request took."""

from __future__ import annotations

import ctypes
import gc
import sys


def release_memory() -> None:
    gc.collect()  # A failed request's frames are in a cycle with its error.
    # glibc keeps what each thread has freed for that thread's own later use.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
