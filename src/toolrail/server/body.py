"""Reading a request's JSON body, within the limits."""

from __future__ import annotations

import json
import math
import re
from typing import NoReturn

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from toolrail import exact_json
from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError
from toolrail.server.service import service_of

CLIENT_GONE = 499
MAX_DEPTH = 512
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
SURROGATE = re.compile("[\ud800-\udfff]")


async def read_body(http: Request) -> Json:
    body = await run_in_threadpool(_decode, await _receive(http))
    http.state.body = body
    return body


async def _receive(http: Request) -> bytearray:
    limit = service_of(http).settings.max_body_bytes
    message = f"The request body is over the limit of {limit} bytes."
    if int(http.headers.get("content-length", 0)) > limit:
        raise RequestError(message, code="body_too_large", status=413)
    data = bytearray()
    try:
        async for chunk in http.stream():
            data += chunk
            if len(data) > limit:
                raise RequestError(message, code="body_too_large", status=413)
    except ClientDisconnect:
        raise RequestError("The request body ended early.", status=CLIENT_GONE) from None
    return data


def _decode(data: bytearray) -> Json:
    try:
        text = data.decode("utf-8-sig")
        body = _parse(text)
        _check_depth(body)
        if SURROGATE_ESCAPE.search(text):
            # JavaScript clients that shorten a tool result often cut an emoji in half.
            body = _parse(SURROGATE.sub("\ufffd", exact_json.dumps(body, ensure_ascii=False)))
    except RecursionError:
        raise RequestError(f"The request body is nested over {MAX_DEPTH} deep.") from None
    except ValueError as error:
        raise RequestError(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise RequestError("The request body must be a JSON object.")
    return body


def _parse(text: str) -> object:
    return json.loads(
        text, parse_constant=_refuse_constant, parse_float=_finite, parse_int=exact_json.number
    )


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _finite(text: str) -> object:
    if math.isinf(float(text)):
        raise ValueError(f"{text[:40]} is too large for a double")
    return exact_json.number(text)


def _check_depth(body: object) -> None:
    level = [body]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise RecursionError
