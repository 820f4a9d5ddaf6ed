"""Failures, as the HTTP responses that each API's clients expect."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from toolrail import exact_json
from toolrail.apis.wire import Json, anthropic_error, openai_error
from toolrail.chat.errors import RequestError
from toolrail.errors import BudgetError, SchemaError
from toolrail.gateway.upstream import TransientFailure
from toolrail.runtimes.interface import OverloadedError

log = logging.getLogger("toolrail")

HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


def as_request_error(http: Request, error: BaseException) -> RequestError:
    match error:
        case RequestError():
            return error
        case SchemaError():
            return RequestError(
                str(error), param="tools" if error.tool else None, code="invalid_schema"
            )
        case BudgetError():
            return RequestError(str(error), param="max_tokens", code="budget_too_small")
        case OverloadedError():
            return RequestError(f"The model is busy: {error}", code="queue_full", status=429)
        case asyncio.CancelledError():  # That is how uvicorn ends what outlives the grace.
            message = "The server shut down before the request was finished. Send it again."
            return RequestError(message, code="shutting_down", status=503)
        case HTTPException():
            message = f"{error.detail}: {http.method} {http.url.path}"
            return RequestError(message, status=error.status_code)
    log.error("%s failed", http.state.id, exc_info=error)
    message = f"The server failed; its log has the cause under {http.state.id}."
    return RequestError(message, code="internal_error", status=500)


def error_json(http: Request, error: RequestError) -> Json:
    anthropic = "/v1/messages" in http.scope["path"]
    return anthropic_error(error) if anthropic else openai_error(error)


def json_response(
    body: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Escaped to ASCII, so that even a lone surrogate quoted from a schema can be sent."""
    return Response(exact_json.dumps(body), status, headers, "application/json")


def error_response(http: Request, error: BaseException) -> Response:
    refusal = as_request_error(http, error)
    headers = error.headers if isinstance(error, HTTPException) else HEADERS.get(refusal.status)
    if isinstance(error, TransientFailure) and error.wait:
        headers = {"retry-after": str(math.ceil(error.wait))}
    http.state.outcome = (refusal.status, error_json(http, refusal))
    return json_response(error_json(http, refusal), refusal.status, headers)
