"""Keeps an operator's secrets out of messages that quote a server or a library."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from urllib.parse import quote_plus

_SHORTEST_VALUE = 4
# A token is also quoted without its "Bearer", and a password without its URL.
_LONG_PART = re.compile(r"[^\s=:;@&?/]{8,}")


class Redactor(logging.Filter):
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """Each secret is shown as its key, which says where it was set."""
        super().__init__()
        self._labels = {
            text: f"<{label}>"
            for label, value in secrets.items()
            for text in (value.strip(), quote_plus(value), *_LONG_PART.findall(value))
            if len(text) >= _SHORTEST_VALUE
        }
        longest_first = sorted(self._labels, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._labels[found[0]], text)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args, record.exc_info = self(record.getMessage()), None, None
        return True
