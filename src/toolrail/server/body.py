"""Reading a request's JSON body, within the limits."""

from __future__ import annotations

import asyncio
import json
import math
import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from starlette.requests import ClientDisconnect, Request

from toolrail import exact_json
from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError
from toolrail.pacing import off_loop, pace
from toolrail.server.sending import CLIENT_GONE
from toolrail.server.service import service_of

T = TypeVar("T")

MAX_DEPTH = 512
MAX_VALUES = 1_000_000
"""Ten thousand tools have about a third as many. A tiny value costs up to 30 times its size."""
UPLOAD_TIMEOUTS = 10
"""How many of the client's time-outs a whole body may take, however steadily it drips."""
SCAN_BYTES = 2**16
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
SURROGATE = re.compile("[\ud800-\udfff]")


async def read_body(http: Request) -> Json:
    known: Json | None = http.state.body  # A plugin's middleware may have read it.
    return await read_request(http, lambda body: body) if known is None else known


async def read_request(http: Request, interpret: Callable[[Json], T]) -> T:
    """What `interpret` makes of the body. It runs off the loop, straight after the parse."""
    known, data = http.state.body, bytearray()

    def parse_and_interpret() -> T:
        body = http.state.body = _decode(data) if known is None else known
        data.clear()
        return interpret(body)

    try:
        if known is None:
            await _receive(http, data)
        return await off_loop(parse_and_interpret)
    finally:
        data.clear()  # An error's traceback would keep it until the next garbage collection.


async def _receive(http: Request, data: bytearray) -> None:
    settings, now = service_of(http).settings, asyncio.get_running_loop().time
    limit, seconds = settings.max_body_bytes, settings.client_timeout
    message = f"The request body is over the limit of {limit} bytes."
    if int(http.headers.get("content-length", 0)) > limit:
        raise RequestError(message, code="body_too_large", status=413)
    deadline = now() + UPLOAD_TIMEOUTS * seconds
    try:
        async with asyncio.timeout(seconds) as timeout:
            async for chunk in http.stream():
                if len(data) + len(chunk) > limit:
                    raise RequestError(message, code="body_too_large", status=413)
                if chunk and not http.state.body_claim.grow(len(chunk)):
                    message = "The server holds too many request bodies. Try again shortly."
                    raise RequestError(message, code="queue_full", status=429)
                data += chunk
                timeout.reschedule(min(now() + seconds, deadline))
    except ClientDisconnect:
        raise RequestError("The request body ended early.", status=CLIENT_GONE) from None
    except TimeoutError:
        message = (
            f"The request body may pause for {seconds:g} s, "
            f"and take {UPLOAD_TIMEOUTS * seconds:g} s in all."
        )
        raise RequestError(message, code="client_timeout", status=408) from None


def _check_values(data: bytearray) -> None:
    """Counts the commas and opening brackets outside strings, since a parse can't be paused."""
    values, in_string, escape = 0, False, b""
    for start in range(0, len(data), SCAN_BYTES):
        pace()
        piece = (escape + data[start : start + SCAN_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").split(b'"')
        values += sum(map(b"".join(parts[in_string::2]).count, (b",", b"[", b"{")))
        in_string ^= len(parts) % 2 == 0
        if values > MAX_VALUES:
            message = f"The request body has over {MAX_VALUES:,} JSON values."
            raise RequestError(message, code="body_too_large", status=413)


def _decode(data: bytearray) -> Json:
    if len(data) > MAX_VALUES:
        _check_values(data)
    try:
        text = data.decode("utf-8-sig")
        pace()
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
        pace()
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise RecursionError
