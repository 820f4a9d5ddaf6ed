"""Handing the cores over from the thread that loaded a model to the one that runs it."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

SOFT_PAUSE = 1


def dismiss_openmp_threads() -> None:
    """End this thread's OpenMP team. It gets a new one if it needs one.

    GNU OpenMP counts idle teams too. With more threads than cores it sleeps at every barrier
    rather than spin, and a pass has hundreds of them.
    """
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # It isn't loaded, or is older than GCC 9.
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(SOFT_PAUSE)
