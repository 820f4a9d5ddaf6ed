"""Which web pages may use the server.

Without a key, any page that the user visits could: by posting to a local address, or by pointing
its own name at one.
"""

from __future__ import annotations

import ipaddress
import re

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from toolrail.chat.errors import RequestError
from toolrail.server.service import Settings

_LOOPBACK = r"([\w-]+\.)*localhost|127(\.\d+){3}|\[::1\]"
LOOPBACK_ORIGIN = re.compile(rf"[\w+.-]+://({_LOOPBACK})(:\d+)?")
# No page can point an address, or one of these reserved names, at anything.
FIXED_HOST = re.compile(rf"{_LOOPBACK}|\d+(\.\d+){{3}}|\[[\da-f:.]+\]|host\.docker\.internal|")
PORT = re.compile(r":\d+\Z")


def with_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    return CORSMiddleware(
        app,
        allow_origins=settings.origins,
        allow_origin_regex=LOOPBACK_ORIGIN.pattern,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["x-request-id", "request-id", "retry-after"],
    )


def refuse_foreign_pages(http: Request, settings: Settings) -> None:
    host, origin = http.headers.get("host", "").lower(), http.headers.get("origin")
    name = PORT.sub("", host)
    is_known = FIXED_HOST.fullmatch(name) or name in map(str.lower, settings.hosts)
    if not is_known and is_loopback((http.scope.get("server") or [""])[0]):
        message = f"This server has no API key, so the host {name!r} needs --allow-host."
        raise RequestError(message, code="host_not_allowed", status=403)
    if origin is None or origin in settings.origins or LOOPBACK_ORIGIN.fullmatch(origin):
        return
    if not (is_known and origin.partition("://")[2] == host):
        message = f"This server has no API key, so pages from {origin!r} need --allow-origin."
        raise RequestError(message, code="origin_not_allowed", status=403)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
