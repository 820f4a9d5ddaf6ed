"""A client for any Chat Completions endpoint. It retries, and it keeps the key out of replies."""

from __future__ import annotations

import asyncio
import json
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx

from toolrail.errors import RunError
from toolrail.evals.completions import BadCompletion, read_stream, read_whole
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Work
from toolrail.files import Json

T = TypeVar("T")

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
MAX_ERROR_LENGTH = 500
SHORTEST_SECRET = 6  # Anything shorter is a placeholder, and would match ordinary words.
_PASSING_STATUSES = {408, 409, 429}
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|credential|cookie|auth(?!or(?!i[sz]))", re.IGNORECASE
)
_SCHEME = re.compile(r"^(?:bearer|basic) +", re.IGNORECASE)
# A property called `key` holds no secret, and hiding its type or values would spoil the replies.
_SCHEMAS = {"properties", "$defs", "definitions"}


class _Failure(Exception):
    def __init__(self, message: str, *, passing: bool = True, pause: float = 0.0) -> None:
        super().__init__(message)
        self.passing = passing
        self.pause = pause
        self.attempts = 1


class _Unreachable(_Failure):
    """No request would fare better, so it ends the run."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    extra_body: Json = field(default_factory=dict, repr=False)
    retries: int = 3
    timeout: float = 600.0

    def __post_init__(self) -> None:
        try:
            url = httpx.URL(self.url)
            usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable:
            raise RunError("URL must be a base URL such as http://127.0.0.1:8000/v1")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise RunError("the API key holds a character that an HTTP header can't")

    @property
    def public_url(self) -> str:
        """Without the parts that can hold a key."""
        url = httpx.URL(self.url).copy_with(userinfo=b"", query=None, fragment=None)
        return self.redact(str(url).rstrip("/"))

    @property
    def source(self) -> Json:
        return {"url": self.public_url, "model": self.model, "extra_body": self.extra_body}

    def redact(self, value: T) -> T:
        """The JSON value without any key. Servers quote keys in their errors."""
        url = httpx.URL(self.url)
        named = [each for name, each in url.params.multi_items() if _names_secret(name)]
        named += _secrets_in(self.extra_body)
        found = [self.api_key, url.password or url.username, unquote(url.query.decode()), *named]
        secrets = [each for each in found if isinstance(each, str) and len(each) >= SHORTEST_SECRET]
        spellings = sorted({s for each in secrets for s in _spellings(each)}, key=len, reverse=True)
        redacted: T = _without(spellings, value) if secrets else value
        return redacted

    def with_model(self) -> Endpoint:
        """The endpoint, asking for its first model unless one is named."""
        return self if self.model else replace(self, model=asyncio.run(self._first_model()))

    async def _first_model(self) -> str:
        async def listing() -> httpx.Response:
            response = await client.get(self._route("models"))
            await _check_status(response)
            return response

        async with self._client() as client:
            try:
                response, _ = await self._with_retries(listing)
                return str(response.json()["data"][0]["id"])
            except _Failure as failure:
                cause = str(failure)
            except (ValueError, LookupError, TypeError):
                cause = "none is listed"
        advice = "check that the URL ends in /v1, or give --model"
        raise RunError(f"can't list the models of {self.public_url} ({cause}); {advice}")

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Work]:
        """Sends a request body, and gives its `Reply` as JSON."""

        async def work(body: Json) -> Json:
            return self.redact((await self._answer(client, body)).model_dump())

        async with self._client() as client:
            yield work

    async def _answer(self, client: httpx.AsyncClient, body: Json) -> Reply:
        content = json.dumps({**body, **self.extra_body, "model": self.model})
        try:
            reply, attempts = await self._with_retries(lambda: self._post(client, content))
        except _Failure as failure:
            return Reply(error=str(failure), attempts=failure.attempts)
        return reply.model_copy(update={"attempts": attempts})

    async def _post(self, client: httpx.AsyncClient, content: str) -> Reply:
        started = time.perf_counter()
        async with client.stream("POST", self._route("chat/completions"), content=content) as sent:
            await _check_status(sent)
            if "text/event-stream" in sent.headers.get("content-type", ""):
                reply = await read_stream(sent.aiter_bytes(), started)
            else:
                reply = await read_whole(await sent.aread())
        return reply.model_copy(update={"seconds": time.perf_counter() - started})

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> tuple[T, int]:
        attempts = 0
        while True:
            attempts += 1
            try:
                return await self._once(attempt), attempts
            except _Failure as failure:
                if not failure.passing or attempts > self.retries:
                    raise self._final(failure, attempts) from None
                backoff = FIRST_PAUSE * 2 ** min(attempts - 1, 16) * random.uniform(0.75, 1.25)
                await asyncio.sleep(min(max(backoff, failure.pause), LONGEST_PAUSE))

    async def _once(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await attempt()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise _Unreachable(f"no connection: {str(error) or 'timed out'}") from None
        except TimeoutError:
            raise _Failure(f"no whole answer within {self.timeout:g} seconds") from None
        except (httpx.HTTPError, BadCompletion) as error:
            raise _Failure(str(error) or type(error).__name__) from None

    def _final(self, failure: _Failure, attempts: int) -> Exception:
        message = self.redact(str(failure))[:MAX_ERROR_LENGTH]
        if isinstance(failure, _Unreachable):
            return RunError(f"can't use {self.public_url}: {message}")
        failure.args, failure.attempts = (message,), attempts
        return failure

    def _route(self, name: str) -> httpx.URL:
        url = httpx.URL(self.url)
        return url.copy_with(path=f"{url.path.rstrip('/')}/{name}")

    def _client(self) -> httpx.AsyncClient:
        key = {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return httpx.AsyncClient(
            headers={"content-type": "application/json", **key},
            timeout=httpx.Timeout(None, connect=30),
            limits=httpx.Limits(max_connections=None),  # The runner bounds them.
        )


async def _check_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    await response.aread()
    status = response.status_code
    message = f"HTTP {status}: {response.text.strip()}"
    if status == 401:
        raise _Unreachable(f"it wants another --api-key. {message}", passing=False)
    pause = response.headers.get("retry-after", "")
    passing = status in _PASSING_STATUSES or status >= 500
    raise _Failure(message, passing=passing, pause=float(pause) if pause.isdecimal() else 0.0)


def _names_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Every string that lies, at any depth, under a name that suggests a secret."""
    if isinstance(value, str) and secret:
        yield from (value, _SCHEME.sub("", value))
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(each, secret)
    elif isinstance(value, dict):
        for name, each in value.items():
            label = str(value.get("name")) if name == "value" else name  # A header, as a pair.
            if secret or name not in _SCHEMAS:
                yield from _secrets_in(each, secret or _names_secret(label))


def _spellings(secret: str) -> tuple[str, ...]:
    """As it is, and as a server's JSON may escape it."""
    escaped = json.dumps(secret)[1:-1]
    return secret, escaped, escaped.replace("/", "\\/")


def _without(secrets: list[str], value: Any) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, "[key]")
    elif isinstance(value, list | tuple):
        return [_without(secrets, each) for each in value]
    elif isinstance(value, dict):
        return {_without(secrets, key): _without(secrets, each) for key, each in value.items()}
    return value
