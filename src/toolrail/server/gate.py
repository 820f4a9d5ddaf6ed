"""What happens to every request: an id, authentication, and an entry in the books."""

from __future__ import annotations

import hashlib
import hmac
import logging
import re
import secrets
import time

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolrail.chat.errors import RequestError
from toolrail.server.body import CLIENT_GONE
from toolrail.server.errors import error_response
from toolrail.server.playground.files import PAGE_FILES
from toolrail.server.service import Service

log = logging.getLogger("toolrail")

CLIENT_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
OPEN_PATHS = {"/health", *PAGE_FILES}


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._key_digests = [_digest(key) for key in service.settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        http = Request(scope)
        http.state.id = _request_id(http)
        http.state.body = http.state.outcome = None
        started, status = time.perf_counter(), CLIENT_GONE

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                id_header = (b"x-request-id", http.state.id.encode())
                message = {**message, "headers": [*message["headers"], id_header]}
            await send(message)

        try:
            http.state.tenant = self._authenticate(http)
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            await error_response(http, error)(scope, receive, send_with_id)
        await self._account(http, status, time.perf_counter() - started)

    def _authenticate(self, http: Request) -> str:
        """The caller's tenant: a digest of its key, or "" where no key is needed."""
        if not self._key_digests or http.scope["path"] in OPEN_PATHS:
            return ""
        scheme, _, bearer = http.headers.get("authorization", "").partition(" ")
        offered = [http.headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""]
        matches = [
            digest
            for key in offered
            for digest in self._key_digests
            if hmac.compare_digest(_digest(key.strip()), digest)
        ]
        if not matches:
            raise RequestError(
                "The API key is missing or wrong.", code="invalid_api_key", status=401
            )
        return matches[0].hex()

    async def _account(self, http: Request, status: int, seconds: float) -> None:
        # A stream's status line goes out before it is known how the stream ends.
        status, response = http.state.outcome or (status, None)
        route = getattr(http.scope.get("route"), "path", "other")
        self._service.metrics.observe_request(route, status, seconds)
        level = logging.DEBUG if route in ("/health", "/metrics") else logging.INFO
        log.log(level, "%s %s %s %d %.2fs", http.state.id, http.method, route, status, seconds)
        if (recorder := self._service.recorder) and http.state.body is not None:
            entry = {"id": http.state.id, "route": route, "request": http.state.body}
            try:
                await run_in_threadpool(recorder.append, **entry, status=status, response=response)
            except OSError as error:
                log.error("%s was not recorded: %s", http.state.id, error)


def _request_id(http: Request) -> str:
    given = http.headers.get("x-request-id", "")
    return given if CLIENT_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}"


def _digest(key: str) -> bytes:
    """Digests have one length, so comparing them gives away not even a key's length."""
    return hashlib.sha256(key.encode()).digest()
