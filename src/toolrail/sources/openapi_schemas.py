"""An OpenAPI file's references, and its schemas as those of a request. Nothing is fetched."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from toolrail.files import Json
from toolrail.schema.subschemas import map_subschemas

_NOT_FOR_TOOLS = re.compile(r"\$id|\$schema|xml|externalDocs|writeOnly|x-(?!nullable|enum).*")


class Components:
    def __init__(self, document: Json) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        """By reference, its name under `$defs`."""
        self._definitions: dict[str, tuple[Any, list[str]]] = {}
        """By reference, its schema for a request and the references in that."""

    def resolved(self, value: Any) -> Any:
        """What a `$ref` names, with the fields beside it. ValueError if that isn't in the file."""
        seen = set()
        while isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
            if not reference.startswith("#"):
                raise ValueError(f"{reference!r} is outside this file, and is never fetched")
            if reference in seen or not isinstance(target := self._target(reference), dict):
                raise ValueError(f"{reference!r} names nothing in this file")
            seen.add(reference)
            value = target | {key: it for key, it in value.items() if key != "$ref"}
        return value

    def standalone(self, schema: Json) -> Json:
        """For a request, with every definition that it reaches under its own `$defs`."""
        pending: list[str] = []
        schema, reached = self._for_request(schema, pending), {}
        for reference in pending:
            if (name := self._names[reference]) not in reached:
                reached[name], inner = self._definition(reference)
                pending += inner
        return schema | ({"$defs": reached} if reached else {})

    def without_read_only(self, schema: Json, inherited: frozenset[str] = frozenset()) -> Json:
        """Only the server sets such a property, so it is neither offered nor required."""
        hidden = inherited | {
            name
            for part in self._parts(schema)
            if isinstance(part.get("properties"), dict)
            for name, value in part["properties"].items()
            if any(each.get("readOnly") is True for each in self._parts(value))
        }
        if not hidden:
            return schema
        schema = map_subschemas(
            schema,
            lambda part, keyword, _: (
                self.without_read_only(part, hidden) if keyword.endswith("Of") else part
            ),
        )
        if isinstance(properties := schema.get("properties"), dict):
            schema["properties"] = {key: it for key, it in properties.items() if key not in hidden}
        if isinstance(required := schema.get("required"), list):
            schema["required"] = [name for name in required if str(name) not in hidden]
        return schema

    def _parts(self, schema: Any) -> Iterator[Json]:
        """The schema, and those that apply to the same value through `$ref` and `allOf`."""
        pending, seen = [schema], set()
        while pending:
            if isinstance(part := pending.pop(), dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                pending.append(self._target(part.get("$ref")))
                pending += part["allOf"] if isinstance(part.get("allOf"), list) else []

    def _definition(self, reference: str) -> tuple[Any, list[str]]:
        if reference not in self._definitions:
            target, inner = self._target(reference), list[str]()
            schema = self._for_request(target, inner) if isinstance(target, dict) else target
            self._definitions[reference] = schema, inner
        return self._definitions[reference]

    def _for_request(self, schema: Json, references: list[str]) -> Json:
        """A reference to nothing in the file stays, and is noted when the tool is compiled."""
        kept = {key: it for key, it in schema.items() if not _NOT_FOR_TOOLS.fullmatch(key)}
        schema = map_subschemas(
            self.without_read_only(kept), lambda part, *_: self._for_request(part, references)
        )
        if self._target(reference := schema.get("$ref")) is not None:
            references.append(str(reference))
            schema["$ref"] = f"#/$defs/{self._name(str(reference))}"
        if schema.get("type") == "string" and isinstance(listed := schema.get("enum"), list):
            # YAML's authors leave the quotes off numbers.
            schema["enum"] = [_as_text(value) for value in listed]
        return schema

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            last = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
            is_own = reference == f"#/components/schemas/{last}"
            self._names[reference] = last if is_own else f"{last}+{len(self._names)}"
        return self._names[reference]

    def _target(self, reference: object) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return None
        value: Any = self._document
        for escaped in unquote(reference).split("/")[1:]:
            if isinstance(value, list):
                value = {str(index): item for index, item in enumerate(value)}
            step = escaped.replace("~1", "/").replace("~0", "~")
            value = value.get(step) if isinstance(value, dict) else None
        return value


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value
