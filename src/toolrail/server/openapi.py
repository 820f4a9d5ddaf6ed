"""Request bodies in the OpenAPI document, for routes that read their body themselves."""

from __future__ import annotations

from fastapi import FastAPI

from toolrail.apis.wire import Json, Wire

_schemas: Json = {}


def takes(model: type[Wire]) -> Json:
    """A route's `openapi_extra`. Names get the model's as a prefix, as the APIs share many."""
    name = model.__name__
    schema = model.model_json_schema(ref_template=f"#/components/schemas/{name}.{{model}}")
    _schemas.update({f"{name}.{part}": body for part, body in schema.pop("$defs", {}).items()})
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def add_request_schemas(app: FastAPI) -> None:
    """Complete the app's cached document, once all its routes are in."""
    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(_schemas)
