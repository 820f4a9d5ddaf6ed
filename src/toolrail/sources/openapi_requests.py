"""From a call's arguments to an HTTP request, in which each of them is only ever a value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field

from toolrail.files import Json
from toolrail.sources.tools import ToolError

FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
STYLES = {
    "simple": ",",
    "form": ",",
    "deepObject": ",",
    "spaceDelimited": " ",
    "pipeDelimited": "|",
}
"""With the separator that each puts between items."""


class Media(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    json_schema: Json | bool = Field(default={}, alias="schema")


class Parameter(Media):
    name: str
    place: str = Field(alias="in", pattern="^(path|query|header|cookie)$")
    description: str | None = None
    required: bool = False
    style: str = "form"
    explode: bool | None = None
    content: dict[str, Media] = {}


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    parameters: Mapping[str, Parameter]
    """By the argument that gives each."""
    media_type: str | None
    body_argument: str | None
    """None if the body is an object of the other arguments."""
    needs_body: bool

    def path_for(self, arguments: Json) -> str:
        values = {}
        for name, parameter in self.parameters.items():
            if parameter.place == "path":
                values[parameter.name] = _joined(parameter, arguments.get(name), quoted=True)
        segments = []
        for template in self.path.partition("#")[0].split("/"):
            segments.append(segment := PLACEHOLDER.sub(lambda found: values[found[1]], template))
            if segment != template and segment in ("", ".", ".."):  # It would name another path.
                raise ToolError(f"{template} in the path can't be {segment!r}")
        return "/".join(segments)

    def query_for(self, arguments: Json) -> Iterator[tuple[str, str]]:
        own = {each.name for each in self.parameters.values() if each.place == "query"}
        for parameter, value in self._given("query", arguments):
            explodes = parameter.explode or (
                parameter.explode is None and parameter.style == "form"
            )
            if parameter.style == "deepObject":
                yield from _pairs(parameter.name, value)
            elif parameter.content or not explodes or not isinstance(value, dict | list):
                yield parameter.name, _joined(parameter, value)
            elif isinstance(value, list):
                yield from _pairs(parameter.name, value)
            elif taken := own.intersection(value) - {parameter.name}:
                raise ToolError(f"{min(taken)} is an argument, and can't be in {parameter.name}")
            else:
                yield from (pair for key, part in value.items() for pair in _pairs(key, part))

    def headers_for(self, arguments: Json) -> dict[str, str]:
        return {it.name: _joined(it, value) for it, value in self._given("header", arguments)}

    def body_for(self, arguments: Json) -> bytes | None:
        body = {name: value for name, value in arguments.items() if name not in self.parameters}
        is_spread = self.media_type and not self.body_argument
        if not is_spread and (unknown := body.keys() - {self.body_argument}):
            raise ToolError(f"there is no argument named {min(unknown)}")
        if self.media_type is None or not (body or self.needs_body):
            return None
        value = body.get(self.body_argument) if self.body_argument else body
        if is_json(self.media_type):
            return json.dumps(value, ensure_ascii=False).encode()
        if not self.media_type.startswith(FORM) or not isinstance(value, dict):
            return _text(value).encode()
        pairs = (pair for key, part in value.items() for pair in _pairs(key, part))
        return "&".join(f"{quote(k, safe='')}={quote(v, safe='')}" for k, v in pairs).encode()

    def _given(self, place: str, arguments: Json) -> Iterator[tuple[Parameter, Any]]:
        for name, parameter in self.parameters.items():
            if parameter.place == place and arguments.get(name) is not None:
                yield parameter, arguments[name]


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().endswith(("/json", "+json"))


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _joined(parameter: Parameter, value: Any, *, quoted: bool = False) -> str:
    def spelled(item: object) -> str:
        return quote(_text(item), safe="") if quoted else _text(item)

    separator = STYLES[parameter.style]
    if value is None:
        return ""
    if any(map(is_json, parameter.content)):
        return spelled(json.dumps(value, ensure_ascii=False))
    if isinstance(value, dict):
        link = "=" if parameter.explode else separator
        return separator.join(spelled(key) + link + spelled(part) for key, part in value.items())
    return separator.join(map(spelled, value if isinstance(value, list) else [value]))


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """A list repeats its name, and what is nested goes in brackets, as servers expect."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _pairs(f"{name}[{key}]", part)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pairs(f"{name}[{index}]" if isinstance(item, dict | list) else name, item)
    elif value is not None:
        yield name, _text(value)
