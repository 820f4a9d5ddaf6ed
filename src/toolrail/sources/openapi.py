"""Each operation of an OpenAPI 3 file as a tool."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import httpx
from pydantic import BaseModel, ConfigDict, Field

from toolrail.errors import FileError
from toolrail.files import Json, describe
from toolrail.sources.openapi_client import ApiClient
from toolrail.sources.openapi_requests import (
    FORM,
    PLACEHOLDER,
    STYLES,
    Media,
    Parameter,
    Route,
    is_json,
)
from toolrail.sources.openapi_schemas import Components
from toolrail.sources.tools import Listing, RemoteTool

METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace", "query")
MAX_NAME = 64  # The most that hosted APIs take.
_PLAIN_OBJECT = {"type", "properties", "required", "title", "description", "nullable", "xml"}
_PLAIN_OBJECT |= {"example", "examples"}


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML may leave the quotes off.


class _Variable(_Part):
    default: str


class _Server(_Part):
    url: str
    variables: dict[str, _Variable] = {}

    def address(self) -> str:
        defaults = {name: variable.default for name, variable in self.variables.items()}
        return PLACEHOLDER.sub(lambda found: defaults.get(found[1], found[0]), self.url)


class _Info(_Part):
    title: str | None = None


class _Shared(_Part):
    schemes: dict[str, Json] = Field(default={}, alias="securitySchemes")


class _Document(_Part):
    info: _Info = _Info()
    servers: list[_Server] = []
    paths: Json = {}
    components: _Shared = _Shared()


class _Body(_Part):
    description: str | None = None
    required: bool = False
    content: dict[str, Media | None] = {}


class _Operation(_Part):
    summary: str | None = None
    description: str | None = None
    deprecated: bool = False
    servers: list[_Server] | None = None
    parameters: list[Json] | None = None
    body: Json | None = Field(default=None, alias="requestBody")


@contextmanager
def open_api(
    document: Json,
    base_url: str | None,
    headers: Mapping[str, str],
    query: Mapping[str, str],
    timeout: float,
) -> Iterator[Listing]:
    version = str(document.get("openapi", document.get("swagger")))
    if "openapi" not in document or version.partition(".")[0] != "3":
        how = "; convert it, as with swagger2openapi" if "swagger" in document else ""
        kind = "Swagger" if "swagger" in document else "OpenAPI"
        raise FileError(f"it is {kind} {version:.20}, and only OpenAPI 3 is read{how}")
    with httpx.Client(timeout=timeout) as http:
        try:
            api = _Api(document, http, base_url, headers, query)
        except ValueError as fault:
            raise FileError(describe(fault)) from None
        yield api.listing()


class _Api:
    def __init__(
        self,
        document: Json,
        http: httpx.Client,
        base_url: str | None,
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> None:
        self._components = Components(document)
        self._document = _Document.model_validate({k: v for k, v in document.items() if v})
        schemes = map(self._components.resolved, self._document.components.schemes.values())
        self._client = ApiClient(http, list(schemes), headers, query)
        self._base_url = base_url

    def listing(self) -> Listing:
        """An operation that can't be called never fails the others."""
        listing, names = Listing(), set[str]()
        for path, written in self._document.paths.items():
            try:
                item = {} if path.startswith("x-") else self._components.resolved(written or {})
                if not isinstance(item, dict) or (item and not path.startswith("/")):
                    raise ValueError("a path starts with /, and holds an object")
            except ValueError as fault:
                listing.left_out[path] = str(fault)
                continue
            for method in (key for key in item if key in METHODS):
                names.add(name := _unused(_name(method, path, item[method]), names))
                try:
                    listing.tools.append(self._tool(name, method, path, item))
                except ValueError as fault:
                    listing.left_out[name] = describe(fault)
                except RecursionError:
                    listing.left_out[name] = "its schema is nested too deeply"
        return listing

    def _tool(self, name: str, method: str, path: str, item: Json) -> RemoteTool:
        shared, own = _Operation.model_validate(item), _Operation.model_validate(item[method])
        parameters = self._parameters(path, [*(shared.parameters or ()), *(own.parameters or ())])
        properties = {key: _schema_of(each) for key, each in parameters.items()}
        required = [key for key, it in parameters.items() if it.required or it.place == "path"]
        body = _Body.model_validate(self._components.resolved(own.body or {}))
        media_type, schema = _chosen_media(body)
        body_argument = None
        if media_type and (fields := self._fields(schema, body, parameters)):
            properties |= fields["properties"]
            required += fields.get("required", [])
        elif media_type:
            body_argument = _unused("body", parameters)
            properties[body_argument] = _described(schema, body.description)
            required += [body_argument] if body.required else []
        route = Route(method.upper(), path, parameters, media_type, body_argument, body.required)
        servers = own.servers or shared.servers or self._document.servers
        server = self._base_url or (servers[0].address() if servers else "")
        arguments = {"type": "object", "properties": properties}
        return RemoteTool(
            name,
            _description(own, shared) or f"{route.method} {path}",
            self._components.standalone(arguments | ({"required": required} if required else {})),
            read_only=method in ("get", "head"),
            source=self._document.info.title or "API",
            send=partial(self._client.send, server, route),
        )

    def _parameters(self, path: str, written: list[Json]) -> dict[str, Parameter]:
        """By argument. Where two have one name, each gets its place before it."""
        implied = [
            {"name": name, "in": "path", "schema": {"type": "string"}}
            for name in PLACEHOLDER.findall(path)
        ]
        read = map(Parameter.model_validate, map(self._components.resolved, implied + written))
        latest = {(each.place, each.name): each for each in read}
        offered = [each for key, each in latest.items() if not self._client.is_operators(*key)]
        counts, named = Counter(each.name for each in offered), dict[str, Parameter]()
        for each in offered:
            if each.style not in STYLES:
                raise ValueError(f"{each.name} has the style {each.style}, which can't be sent")
            if each.place == "path" and f"{{{each.name}}}" not in path:
                raise ValueError(f"the path has no place for {each.name}")
            is_alone = counts[each.name] == 1
            named[each.name if is_alone else _unused(f"{each.place}_{each.name}", counts)] = each
        return named

    def _fields(self, schema: Json, body: _Body, taken: Container[str]) -> Json | None:
        """The body's own properties, if they can stand beside the parameters and mean the same."""
        with suppress(ValueError):
            schema = self._components.without_read_only(self._components.resolved(schema))
        limits = {key for key in schema.keys() - _PLAIN_OBJECT if not key.startswith("x-")}
        if schema.get("additionalProperties") is False:
            limits.remove("additionalProperties")
        properties, required = schema.get("properties"), schema.get("required", [])
        if limits or not isinstance(properties, dict) or not isinstance(required, list):
            return None
        clashes = any(str(name) in taken for name in (*properties, *required))
        return None if clashes or not properties or (required and not body.required) else schema


def _name(method: str, path: str, operation: Any) -> str:
    given = operation.get("operationId") if isinstance(operation, dict) else None
    words = re.findall(r"[A-Za-z0-9_-]+", str(given or ""))
    return "_".join(words or re.findall(r"[A-Za-z0-9_-]+", f"{method} {path}"))


def _unused(name: str, taken: Container[str]) -> str:
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    options = (name[: MAX_NAME - len(ending)] + ending for ending in endings)
    return next(option for option in options if option not in taken)


def _description(own: _Operation, shared: _Operation) -> str:
    summary = (own.summary or shared.summary or "").strip()
    details = (own.description or shared.description or "").strip()
    parts = (
        "Deprecated." if own.deprecated else "",
        "" if summary in details else summary,
        details,
    )
    return "\n".join(filter(None, parts))


def _schema_of(parameter: Parameter) -> Json:
    media = next(iter(parameter.content.values()), parameter)
    return _described(_as_object(media.json_schema), parameter.description)


def _as_object(schema: Json | bool) -> Json:
    return schema if isinstance(schema, dict) else {"allOf": [schema]}


def _described(schema: Json, description: str | None) -> Json:
    texts = dict.fromkeys(filter(None, (description, schema.get("description"))))
    return schema | {"description": "\n".join(map(str, texts))} if texts else schema


def _chosen_media(body: _Body) -> tuple[str | None, Json]:
    """JSON if the operation takes it, or else a form, or else text."""
    offers = {
        "application/json" if kind in ("*/*", "application/*+json") else kind: media or Media()
        for kind, media in body.content.items()
    }
    for fits in (is_json, lambda kind: kind.startswith(FORM)):
        if kind := next(filter(fits, offers), None):
            return kind, _as_object(offers[kind].json_schema)
    if kind := next((kind for kind in offers if kind.startswith("text/")), None):
        return kind, {"type": "string"} | _as_object(offers[kind].json_schema)
    if offers:
        raise ValueError(f"its body is {', '.join(offers)}; only JSON, forms and text can be sent")
    return None, {}
