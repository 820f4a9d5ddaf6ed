"""What happens to every request: an id, authentication, and an entry in the books."""

from __future__ import annotations

import asyncio
import hmac
import logging
import re
import secrets
import time
from contextlib import suppress
from functools import partial

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from toolrail.chat.errors import RequestError
from toolrail.pacing import off_loop
from toolrail.server.errors import error_response
from toolrail.server.origins import refuse_foreign_pages
from toolrail.server.playground.files import PAGE_FILES
from toolrail.server.sending import CLIENT_GONE, ClientStalled, Sender
from toolrail.server.service import Service, tenant_of

log = logging.getLogger("toolrail")

CLIENT_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
OPEN_PATHS = {"/health", *PAGE_FILES}


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        http = Request(scope)
        http.state.id = _request_id(http)
        http.state.body = http.state.outcome = None
        # A plugin may give the request a generator of its own, and add fields to the response.
        http.state.generator, http.state.additions = self._service.generator, {}
        started = time.perf_counter()
        sender = Sender(send, http.state.id, self._service.settings.client_timeout)
        with self._service.open_request():
            with suppress(ClientStalled):
                await self._answer(http, receive, sender)
            await self._account(http, sender.status or CLIENT_GONE, time.perf_counter() - started)
        # An idle connection keeps its last scope.
        http.state.body = http.state.outcome = http.state.generator = None

    async def _answer(self, http: Request, receive: Receive, send: Sender) -> None:
        settings = self._service.settings
        try:
            if not (settings.api_keys or settings.is_plugin):
                refuse_foreign_pages(http, settings)
            tenant = http.state.tenant = self._authenticate(http)
            with self._service.working_for(tenant) as http.state.body_claim:
                await self._app(http.scope, receive, send)
        except (Exception, asyncio.CancelledError) as error:
            response = error_response(http, error)
            if send.status is None:
                await response(http.scope, receive, send)

    def _authenticate(self, http: Request) -> str:
        """The caller's tenant: a digest of its key, or "" where no key is needed."""
        if not self._service.tenants or http.scope["path"] in OPEN_PATHS:
            return ""
        if self._service.settings.is_plugin and http.scope["path"] == "/metrics":
            return ""  # As open as vLLM's own.
        scheme, _, bearer = http.headers.get("authorization", "").partition(" ")
        offered = [http.headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""]
        matches = [
            tenant
            for key in offered
            for tenant in self._service.tenants
            if hmac.compare_digest(tenant_of(key.strip()), tenant)
        ]
        if not matches:
            raise RequestError(
                "The API key is missing or wrong.", code="invalid_api_key", status=401
            )
        return matches[0]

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
                await off_loop(partial(recorder.append, **entry, status=status, response=response))
            except OSError as error:
                log.error("%s was not recorded: %s", http.state.id, error)


def _request_id(http: Request) -> str:
    given = http.headers.get("x-request-id", "")
    return given if CLIENT_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}"
