"""One HTTP exchange with the upstream, and what each way of failing means."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import httpx
from pydantic import ValidationError

from toolrail.apis.wire import Json
from toolrail.chat.errors import RequestError
from toolrail.gateway.reply import Chunk

CONNECT_SECONDS = 10
MAX_REPLY_BYTES = 256 * 2**20
MAX_MESSAGE = 1000
LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 300
    """The longest wait for a reply, or for the next chunk of a streamed one, in seconds."""
    retries: int = 4

    def __post_init__(self) -> None:
        if self.base_url.scheme not in ("http", "https") or not self.base_url.host:
            raise ValueError("its URL must start with http:// or https://")
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key.strip()):
            raise ValueError("its API key has characters that a header can't hold")

    @property
    def base_url(self) -> httpx.URL:
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise ValueError(f"its URL is malformed ({error})") from None
        return url.copy_with(path=url.path.rstrip("/") or "/v1")

    def route(self, path: str) -> httpx.URL:
        return self.base_url.copy_with(path=f"{self.base_url.path}/{path}")

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key.strip()}"} if self.api_key else {}

    def first_model(self) -> str:
        """Raises ValueError, with the cause, if the upstream doesn't name one."""
        advice = "start it first, or give MODEL"
        try:
            listing = httpx.get(self.route("models"), headers=self.headers, timeout=CONNECT_SECONDS)
            if listing.status_code in (401, 403):
                raise ValueError("it wants another API key; set TOOLRAIL_UPSTREAM_API_KEY")
        except httpx.HTTPError as error:
            raise ValueError(f"it can't be reached ({error}); {advice}") from None
        try:
            return str(listing.json()["data"][0]["id"])
        except (ValueError, LookupError, TypeError):
            status = listing.status_code
            raise ValueError(f"it lists no model (HTTP {status}); give MODEL") from None


class Fault(RequestError):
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
        self._endpoint = endpoint
        self._url = endpoint.route("chat/completions")
        self._client = httpx.AsyncClient(
            headers={"content-type": "application/json", **endpoint.headers},
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),  # The server's queue is the limit.
        )

    async def chunks(self, body: Json) -> AsyncGenerator[Chunk, None]:
        """An empty chunk once the request is accepted, then the reply's. Closing it hangs up."""
        async with contextlib.aclosing(self._exchange(body)) as chunks:
            while True:
                try:
                    async with asyncio.timeout(self._endpoint.timeout):
                        chunk = await anext(chunks, None)
                except (TimeoutError, httpx.TimeoutException):
                    raise Fault("The upstream timed out.", "upstream_timeout", 504) from None
                except httpx.HTTPError as error:
                    cause = self._quote(str(error) or type(error).__name__)
                    raise Fault(f"The connection to the upstream failed: {cause}") from None
                except ValidationError:
                    raise Fault("The upstream's reply is not a chat completion.") from None
                if chunk is None:
                    return
                if chunk.error:
                    raise Fault(f"The upstream failed: {self._quote(_details(chunk.error)[0])}")
                yield chunk

    async def close(self) -> None:
        await self._client.aclose()

    async def _exchange(self, body: Json) -> AsyncGenerator[Chunk, None]:
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        async with self._client.stream("POST", self._url, content=content) as response:
            if not response.is_success:
                raise self._refusal(response, await _whole(response))
            yield Chunk()
            if "text/event-stream" not in response.headers.get("content-type", ""):
                yield Chunk.model_validate_json(await _whole(response))
                return
            async for data in _events(response):
                if data == b"[DONE]":
                    return
                yield Chunk.model_validate_json(data)

    def _refusal(self, response: httpx.Response, body: bytes) -> RequestError:
        status = response.status_code
        if status in (401, 403):  # Its message may quote our key, and the client's is not at fault.
            message = f"The upstream refused the gateway's API key (HTTP {status})."
            return RequestError(message, code="upstream_failed", status=502)
        try:
            said, code = _details(Chunk.model_validate_json(body).error or body.decode())
        except ValueError:
            said, code = body.decode(errors="replace"), None
        message = f"The upstream answered HTTP {status}: {self._quote(said)}"
        if status == 429:
            return Fault(message, "upstream_rate_limited", 429, _retry_after(response))
        if status >= 500 or status in (408, 409):
            return Fault(message, wait=_retry_after(response))
        if code == "tool_use_failed":  # The upstream's own check caught an invalid call.
            return Fault(message, "regeneration_exhausted", 422, wait=0)
        if status in (400, 413, 422):
            return RequestError(message, code=code and self._quote(code), status=status)
        return RequestError(message, code="upstream_failed", status=502)

    def _quote(self, said: str) -> str:
        key = (self._endpoint.api_key or "").strip()
        return (said.replace(key, "[key]") if key else said).strip()[:MAX_MESSAGE]


def _details(error: Any) -> tuple[str, str | None]:
    """An error's message and code, in whichever shape it came."""
    if not isinstance(error, dict):
        return str(error), None
    code = error.get("code")
    return str(error.get("message", error)), code if isinstance(code, str) else None


def _retry_after(response: httpx.Response) -> float | None:
    seconds = response.headers.get("retry-after", "")
    return float(seconds) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", seconds) else None


async def _limited(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for data in response.aiter_bytes():
        if (size := size + len(data)) > MAX_REPLY_BYTES:
            message = f"The upstream's reply is over {MAX_REPLY_BYTES} bytes."
            raise RequestError(message, code="upstream_failed", status=502)
        yield data


async def _whole(response: httpx.Response) -> bytes:
    return b"".join([data async for data in _limited(response)])


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    """The data of each event. httpx's own lines also end at U+2028, which JSON strings may hold."""
    pending, data = b"", []
    async for received in _limited(response):
        *lines, pending = LINE_END.split(pending + received)
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line and (event := b"\n".join(data).strip()):
                data = []
                yield event
    if event := b"\n".join([*data, pending.removeprefix(b"data:")]).strip():
        yield event
