"""One HTTP exchange with the upstream, and what each way of failing means."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

import httpx

from toolrail import exact_json
from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError
from toolrail.client.endpoint import Endpoint
from toolrail.client.transport import (
    ReplyTooLarge,
    StatusError,
    Transport,
    first_model,
    read_all,
    read_events,
)
from toolrail.gateway.reply import DONE, Chunk
from toolrail.pacing import off_loop

CONNECT_SECONDS = 10
MAX_MESSAGE = 1000
ACCEPTED = Chunk()
OBJECT_ARGUMENTS = re.compile(r'"arguments"\s*:\s*\{')
OVERFLOW = "context_length_exceeded"
OVERFLOW_WORDS = re.compile(
    r"context.length.exceeded|maximum (?:context|prompt|model) length|(?:prompt|input) is too long"
    r"|exceed.{0,40}(?:context (?:size|window|l)|maximum number of tokens)"
    r"|(?:longer|greater) than the (?:model's )?context|reduce the length of the messages",
    re.IGNORECASE,
)


class TransientFailure(RequestError):
    """A failure that another attempt may not meet. The client gets it if attempts run out."""

    def __init__(
        self,
        message: str,
        code: str = "upstream_failed",
        status: int = 502,
        wait: float | None = None,
    ) -> None:
        super().__init__(message, code=code, status=status)
        self.wait = wait
        """Seconds until the next attempt; None leaves it to the back-off."""


class Upstream:
    def __init__(self, endpoint: Endpoint) -> None:
        if not httpx.URL(endpoint.url).path.strip("/"):
            endpoint = replace(endpoint, url=str(endpoint.route("v1")))
        self._endpoint = endpoint
        self._transport = Transport(endpoint, connect_seconds=CONNECT_SECONDS, bad_utf8="strict")

    def first_model(self) -> str:
        """Raises ValueError, with the cause, if the upstream doesn't name one."""
        try:
            return first_model(self._endpoint, CONNECT_SECONDS)
        except httpx.HTTPError as error:
            cause = f"it can't be reached ({error}); start it first, or give MODEL"
        except StatusError as error:
            cause = f"it lists no model (HTTP {error.status}); give MODEL"
            if error.status in (401, 403):
                cause = "it wants another API key; set TOOLRAIL_UPSTREAM_API_KEY"
        raise ValueError(cause)

    async def chunks(self, body: Json) -> AsyncGenerator[Chunk, None]:
        """An empty chunk once the request is accepted, then the reply's. Closing it hangs up."""
        content = await off_loop(_encoded, body)
        left = self._endpoint.timeout  # Only time spent waiting on the upstream counts.
        async with contextlib.aclosing(self._exchange(content)) as chunks:
            while True:
                asked = time.monotonic()
                try:
                    async with asyncio.timeout(left):
                        await asyncio.sleep(0)  # A fast upstream must not keep the event loop.
                        chunk = await anext(chunks, None)
                except (TimeoutError, httpx.TimeoutException):
                    raise TransientFailure(
                        "The upstream timed out.", "upstream_timeout", 504
                    ) from None
                except httpx.HTTPError as error:
                    cause = self._quote(str(error) or type(error).__name__)
                    raise TransientFailure(
                        f"The connection to the upstream failed: {cause}"
                    ) from None
                except StatusError as error:
                    raise self._refusal(error) from None
                except ReplyTooLarge as error:
                    message = f"The upstream's {error}."
                    raise RequestError(message, code="upstream_failed", status=502) from None
                except ValueError:
                    raise TransientFailure(
                        "The upstream's reply is not a chat completion."
                    ) from None
                if chunk is None:
                    return
                if chunk.error:
                    raise self._failure(chunk.error)
                left -= time.monotonic() - asked
                if chunk.says_something or chunk is ACCEPTED:
                    left = self._endpoint.timeout
                yield chunk

    async def close(self) -> None:
        await self._transport.aclose()

    async def _exchange(self, content: bytes) -> AsyncGenerator[Chunk, None]:
        async with self._transport.post(content) as (is_stream, text):
            yield ACCEPTED
            if not is_stream:
                yield _chunk(await read_all(text))
                return
            async for data in read_events(text):
                if data == "[DONE]":
                    yield DONE
                    return
                yield _chunk(data)

    def _refusal(self, error: StatusError) -> RequestError:
        status, body = error.status, error.body
        if status in (401, 403):  # Its message may quote our key, and the client's is not at fault.
            message = f"The upstream refused the gateway's API key (HTTP {status})."
            return RequestError(message, code="upstream_failed", status=502)
        try:
            said, code = _details(Chunk.model_validate_json(body).error or body)
        except ValueError:
            said, code = body, None
        message = f"The upstream answered HTTP {status}: {self._quote(said)}"
        if status == 429:
            return TransientFailure(message, "upstream_rate_limited", 429, error.retry_after)
        if OVERFLOW_WORDS.search(f"{code} {said}"):
            return _overflow(message)
        if error.transient:
            return TransientFailure(message, wait=error.retry_after)
        if status in (400, 413, 422):
            return RequestError(message, code=code and self._quote(code), status=status)
        return RequestError(message, code="upstream_failed", status=502)

    def _failure(self, error: Any) -> RequestError:
        """For an error in the body of a reply whose status said that all was well."""
        said, code = _details(error)
        message = f"The upstream failed: {self._quote(said)}"
        if OVERFLOW_WORDS.search(f"{code} {said}"):
            return _overflow(message)
        fields = ("type", "code", "status", "status_code")
        kinds = {str(error.get(name)) for name in fields} if isinstance(error, dict) else set()
        if kinds & {"invalid_request_error", "BadRequestError", "tool_use_failed", "400"}:
            return RequestError(message, code=code and self._quote(code))
        return TransientFailure(message)

    def _quote(self, said: str) -> str:
        key = (self._endpoint.api_key or "").strip()
        return (said.replace(key, "[key]") if key else said).strip()[:MAX_MESSAGE]


def _encoded(body: Json) -> bytes:
    return exact_json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _chunk(text: str) -> Chunk:
    chunk = Chunk.model_validate_json(text)
    # Where arguments are an object and not text, pydantic's parser has rounded their numbers.
    has_object = OBJECT_ARGUMENTS.search(text)
    return Chunk.model_validate(exact_json.loads_verbatim(text)) if has_object else chunk


def _overflow(message: str) -> RequestError:
    """Agents shorten their history at this code, or at these words."""
    return RequestError(f"The prompt is too long. {message}", param="messages", code=OVERFLOW)


def _details(error: Any) -> tuple[str, str | None]:
    """An error's message and code, in whichever shape it came."""
    if not isinstance(error, dict):
        return str(error), None
    code, metadata = error.get("code"), error.get("metadata")
    # OpenRouter has the provider's own words apart from its message.
    raw = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return f"{error.get('message', error)} {raw}".strip(), code if isinstance(code, str) else None
