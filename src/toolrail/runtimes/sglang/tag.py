"""An envelope travels as a request's structural tag.

Any client of SGLang can write one of those, so ours are signed. The front end makes the key, and
the schedulers that it starts inherit it.
"""

from __future__ import annotations

import base64
import hmac
import os

KEY_VARIABLE = "TOOLRAIL_ENGINE_KEY"
PREFIX = "toolrail:"


def as_tag(envelope: bytes) -> str:
    text = base64.b64encode(envelope).decode()  # SGLang refuses a NUL, even an escaped one.
    return f"{PREFIX}{_signature(text, os.environ[KEY_VARIABLE])}:{text}"


def envelope_in(tag: str) -> bytes:
    """Raises ValueError for an imitation."""
    signature, _, text = tag.removeprefix(PREFIX).partition(":")
    key = os.environ.get(KEY_VARIABLE)
    if not key or not hmac.compare_digest(signature.encode(), _signature(text, key).encode()):
        raise ValueError(f"the tag is not signed with this server's {KEY_VARIABLE}")
    return base64.b64decode(text)


def _signature(text: str, key: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()
