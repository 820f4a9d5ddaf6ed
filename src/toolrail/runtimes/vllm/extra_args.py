"""An envelope travels in a request's `extra_args`.

vLLM's clients can set those too, but only to what JSON can hold, and that has no bytes.
"""

from __future__ import annotations

from typing import Any

KEY = "toolrail"
SALT_KEY = "toolrail_salt"  # Workers aren't told a request's cache salt.


def envelope_in(sampling_params: Any) -> bytes | None:
    envelope = ((sampling_params and sampling_params.extra_args) or {}).get(KEY)
    return envelope if isinstance(envelope, bytes) else None
