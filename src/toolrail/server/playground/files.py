"""The page's files. They are the same on every server, so they need no API key."""

from __future__ import annotations

from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# Trusted types make the browser refuse any string that would be read as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}

PAGE_FILES = {
    "/" if file.name == "index.html" else f"/playground/{file.name}": file
    for file in (files(__package__) / "page").iterdir()
    if PurePath(file.name).suffix in _MEDIA_TYPES
}


def page_file(http: Request) -> Response:
    file = PAGE_FILES[http.scope["route"].path]
    return Response(file.read_bytes(), 200, _HEADERS, _MEDIA_TYPES[PurePath(file.name).suffix])
