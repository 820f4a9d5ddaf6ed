"""Tells an MCP config from an OpenAPI file, and opens either."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from toolrail.errors import FileError
from toolrail.files import Json, json_values, read_text
from toolrail.sources.tools import CALL_SECONDS, START_SECONDS, Listing, RemoteTool

log = logging.getLogger("toolrail")

_JSON_KEY = re.compile(r'"(openapi|swagger|mcpServers|servers)"\s*:')
_YAML_KEY = re.compile(r"""^\s?["']?(openapi|swagger|mcpServers)["']? *:""", re.MULTILINE)
_REQUEST_KEYS = ("messages", "input", "request")


class SourceError(ValueError):
    """A file of tools can't be read, or one of its servers failed. The message names the cause."""


@contextmanager
def open_tools(
    path: str | os.PathLike[str],
    *,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    start_timeout: float = START_SECONDS,
    call_timeout: float = CALL_SECONDS,
) -> Iterator[list[RemoteTool]]:
    """The tools of an MCP config or an OpenAPI file, which can be called until the block ends.

    A config starts programs, so open only one that you trust. For OpenAPI, `base_url` replaces
    the file's servers, and `headers` and `query` go with every call, unseen by the model.
    """
    with ExitStack() as stack:
        try:
            document = source_in(read_text(Path(path).expanduser()))
            if document is None:
                raise FileError("it has neither 'mcpServers' nor 'openapi' at its top level")
            opened = open_source(document, base_url, headers, query, start_timeout, call_timeout)
            listing = stack.enter_context(opened)
            if listing.failures:
                raise FileError("; ".join(listing.failures))
        except FileError as fault:
            raise SourceError(f"can't open {os.fspath(path)}: {fault}") from None
        for name, reason in listing.left_out.items():
            log.warning("%s was left out: %s", name, reason)
        yield listing.tools


def source_in(text: str) -> Json | None:
    """The config or the API that the text holds, or None if it is something else."""
    if text.lstrip().startswith(("{", "[")):
        values = list(islice(json_values(text), 2)) if _JSON_KEY.search(text) else []
        # A config starts programs, so a list, a recording or a saved request is never one.
        document = values[0][1] if len(values) == 1 and text.lstrip()[0] == "{" else None
        if isinstance(document, ValueError):
            raise FileError(f"line {values[0][0]} is {document}")
    elif _YAML_KEY.search(text):
        from toolrail.sources.yaml_values import read_yaml

        document = read_yaml(text)
    else:
        return None
    if not isinstance(document, dict) or not document.keys().isdisjoint(_REQUEST_KEYS):
        return None
    is_config = "mcpServers" in document or isinstance(document.get("servers"), dict)
    return document if is_config or _is_api(document) else None


def open_source(
    document: Json,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    start_timeout: float = START_SECONDS,
    call_timeout: float = CALL_SECONDS,
) -> AbstractContextManager[Listing]:
    if _is_api(document):
        from toolrail.sources.openapi import open_api

        return open_api(document, base_url, headers or {}, query or {}, call_timeout)
    if base_url or headers or query:
        raise FileError("base_url, headers and query are for OpenAPI; an MCP config has its own")
    if find_spec("mcp") is None:
        message = "an MCP config needs mcp; run: pip install 'toolrail[mcp]'"
        raise ModuleNotFoundError(message, name="mcp")
    from toolrail.sources.mcp_servers import open_servers

    entries = document.get("mcpServers", document.get("servers"))
    return open_servers(entries, start_timeout, call_timeout)


def _is_api(document: Json) -> bool:
    return "openapi" in document or "swagger" in document
