"""One server's entry in an MCP config."""

from __future__ import annotations

import logging
import os
import re
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from toolrail.sources.redaction import Redactor

log = logging.getLogger("toolrail")

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_SWITCH = re.compile(r"true|false|--[a-z-]+")


class Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}


def read_entry(name: str, written: object) -> tuple[Entry, Redactor]:
    """With its variables expanded. Any value but a file's path or a switch may be a secret."""
    if not isinstance(written, dict):
        raise ValueError("its entry must be an object")
    secrets: dict[str, str] = {}
    known = {key: it for key, it in written.items() if key in Entry.model_fields and it is not None}
    entry = Entry.model_validate(_expanded(known, secrets))
    if bool(entry.command) == bool(entry.url):
        raise ValueError("its entry needs either a command or a url")
    if entry.type and (entry.type == "stdio") != bool(entry.command):
        raise ValueError(f"the type {entry.type} needs a {'url' if entry.command else 'command'}")
    unused = ("headers",) if entry.command else ("args", "env", "cwd")
    for key, value in written.items():
        if value and (key in unused or key not in known):
            log.warning("MCP server %r: %r has no effect here", name, key)
    if entry.url:
        url = urlsplit(entry.url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("its url must start with http:// or https://")
        secrets |= {"path": url.path, "query": url.query, "login": url.netloc.rpartition("@")[0]}
    arguments = {f"args[{index}]": value for index, value in enumerate(entry.args)}
    values = arguments | entry.env | entry.headers | secrets
    return entry, Redactor({label: it for label, it in values.items() if not _is_plain(it)})


def _is_plain(value: str) -> bool:
    """A model can't mend its call if an error hides the folder that it may use."""
    return bool(_SWITCH.fullmatch(value)) or os.path.exists(value)  # noqa: PTH110, which may raise.


def _expanded(value: Any, used: dict[str, str]) -> Any:
    def lookup(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None and not os.environ.get(name):
            return default
        if name not in os.environ:
            raise ValueError(f"the variable {name} is not set")
        used[f"${name}"] = os.environ[name]
        return os.environ[name]

    if isinstance(value, dict):
        return {key: _expanded(item, used) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, used) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value
