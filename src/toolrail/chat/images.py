"""A conversation is text. For a model that reads images, a mark stands where each one goes."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Digits come through whatever a template does to text, and no client can guess these.
_SECRET = f"8{secrets.randbelow(10**24):024}"
IMAGE_MARK = re.compile(rf"{_SECRET}(\d{{6}})")
"""Its group is the image's place among the gathered URLs."""

_urls: ContextVar[list[str] | None] = ContextVar("image_urls", default=None)


@contextmanager
def gathering_images() -> Iterator[list[str]]:
    """The images of a request that is read meanwhile become marks. Yields their URLs."""
    urls: list[str] = []
    token = _urls.set(urls)
    try:
        yield urls
    finally:
        _urls.reset(token)


def mark_image(url: str) -> str | None:
    """None unless images are being gathered."""
    if (urls := _urls.get()) is None:
        return None
    urls.append(url)
    return f"{_SECRET}{len(urls) - 1:06}"
