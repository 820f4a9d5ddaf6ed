"""Sends an API's requests, with the operator's credentials, which no argument can replace."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import httpx

from toolrail.errors import FileError
from toolrail.files import Json
from toolrail.sources.openapi_requests import Route
from toolrail.sources.redaction import Redactor
from toolrail.sources.tools import ToolError

_CREDENTIAL = re.compile(r"(.*[-_])?(api[-_]?key|(access|auth|api|private)[-_]?token)")
_OWN_HEADER = re.compile(
    r"accept|content-(type|length)|transfer-encoding|host|cookie|(proxy-)?authorization"
    r"|x-(http-)?method(-override)?"
)
_SECRET_NAME = re.compile(r"auth|cookie|credential|key|password|secret|signature|token")
_SHORTEST_SECRET = 8
_ERROR_SHOWN = 2000


class ApiClient:
    def __init__(
        self,
        http: httpx.Client,
        schemes: Sequence[Json],
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> None:
        for name, value in (*headers.items(), *query.items()):
            if not isinstance(value, str) or not value.isprintable():
                raise FileError(f"the value of {name} must be one line of text")
        self._http, self._headers, self._query = http, dict(headers), dict(query)
        values = {**headers, **query}
        self._redact = Redactor(values)
        self._given = {("header", name.lower()) for name in headers}
        self._given |= {("query", name.lower()) for name in query}
        self._declared = {(each.get("in"), str(each.get("name")).lower()) for each in schemes}
        # A link to the next page repeats the key. A version or a language is data, and stays.
        keys = {name for _, name in self._declared}
        self._without_keys = Redactor(
            {
                name: value
                for name, value in values.items()
                if len(value) >= _SHORTEST_SECRET
                and (name.lower() in keys or _SECRET_NAME.search(name.lower()))
            }
        )

    def is_operators(self, place: str, name: str) -> bool:
        """Whether a parameter is kept from the model."""
        name = name.lower()
        if place == "cookie" or (place == "header" and _OWN_HEADER.fullmatch(name)):
            return True
        is_known = (place, name) in self._given or (place, name) in self._declared
        return is_known or (place != "path" and _CREDENTIAL.fullmatch(name) is not None)

    def send(self, server: str, route: Route, arguments: Json) -> str:
        if not server.startswith(("http://", "https://")):
            raise ToolError("the file names no server in full; open it with base_url=")
        query = list(route.query_for(arguments))
        for name, _ in query:
            if self.is_operators("query", name):
                raise ToolError(f"{name} is set by the operator, and can't be given")
        headers = httpx.Headers()
        if (body := route.body_for(arguments)) is not None:
            headers["Content-Type"] = route.media_type or ""
        try:
            headers.update(route.headers_for(arguments))
            headers.update(self._headers)
            url = httpx.URL(server.rstrip("/") + route.path_for(arguments))
            url = url.copy_merge_params(httpx.QueryParams([*query, *self._query.items()]))
            response = self._http.request(route.method, url, headers=headers, content=body)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as fault:
            raise ToolError(self._redact(f"{type(fault).__name__}: {fault}")) from None
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        text = _text_of(response)
        if not response.is_success:  # A redirect too, since it would take the credentials along.
            raise ToolError(f"{status}: {self._redact(text)[:_ERROR_SHOWN]}" if text else status)
        return self._without_keys(text) or status


def _text_of(response: httpx.Response) -> str:
    kind = response.headers.get("content-type", "text/plain")
    if not response.content or re.search("^text/|json|xml|yaml|charset", kind):
        return response.text
    return f"[{len(response.content)} bytes of {kind} left out]"
