"""Where requests go, and how the secrets in that are kept out of what we write."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx

from toolrail.errors import RunError
from toolrail.files import Json

T = TypeVar("T")

SHORTEST_SECRET = 6  # Anything shorter is a placeholder, and would match ordinary words.
_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|cookie|auth(?!or(?!i[sz]))", re.I)
_SCHEME = re.compile(r"^(?:bearer|basic) +", re.I)
# A property called `key` holds no secret, and hiding its type or values would spoil the replies.
_SCHEMAS = {"properties", "$defs", "definitions"}


class EndpointError(RunError, ValueError):
    """The URL or the key can't be used. The message quotes neither."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 300
    """In seconds. The gateway waits so long for each chunk, and the verifier for a whole reply."""
    retries: int = 4
    model: str | None = None
    extra_body: Json = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        try:
            url = httpx.URL(self.url)
            usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable:
            example = "must be a base URL such as http://127.0.0.1:8000/v1"
            raise EndpointError(f"the URL must start with http:// or https://, and {example}")
        if self.api_key and not re.fullmatch(r"[ -~]+", self.api_key.strip()):
            raise EndpointError("the API key holds a character that an HTTP header can't")

    def route(self, name: str) -> httpx.URL:
        url = httpx.URL(self.url)
        return url.copy_with(path=f"{url.path.rstrip('/')}/{name}")

    def is_at(self, base_url: str) -> bool:
        return self.url.rstrip("/") == base_url.rstrip("/")

    @property
    def is_local(self) -> bool:
        return httpx.URL(self.url).host in ("localhost", "127.0.0.1", "::1")

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key.strip()}"} if self.api_key else {}

    @property
    def public_url(self) -> str:
        """Without the parts that can hold a key."""
        url = httpx.URL(self.url).copy_with(userinfo=b"", query=None, fragment=None)
        return self.redact(str(url).rstrip("/"))

    @property
    def source(self) -> Json:
        """What a journal files replies under. Only a hash of it is stored."""
        return {"url": self.public_url, "model": self.model, "extra_body": self.extra_body}

    def redact(self, value: T) -> T:
        """The JSON value without any key. Servers quote keys in their errors."""
        url = httpx.URL(self.url)
        named = _named_secrets([self.extra_body, *({k: v} for k, v in url.params.multi_items())])
        found = [self.api_key, url.password or url.username, unquote(url.query.decode()), *named]
        secrets = [each for each in found if each and len(each) >= SHORTEST_SECRET]
        spellings = sorted({s for each in secrets for s in _spellings(each)}, key=len, reverse=True)
        redacted: T = _without(spellings, value) if secrets else value
        return redacted


def _named_secrets(value: Any, secret: bool = False) -> Iterator[str]:
    """Every string under a name such as `api_key`. Hiding all strings would spoil the replies."""
    if isinstance(value, str) and secret:
        yield from (value, _SCHEME.sub("", value))
    elif isinstance(value, list):
        for each in value:
            yield from _named_secrets(each, secret)
    elif isinstance(value, dict):
        for name, each in value.items():
            label = str(value.get("name")) if name == "value" else name  # A header, as a pair.
            if secret or name not in _SCHEMAS:
                yield from _named_secrets(each, secret or bool(_SECRET_NAME.search(label)))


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
