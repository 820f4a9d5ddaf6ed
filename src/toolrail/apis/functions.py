"""Function tools, as all three APIs declare them."""

from __future__ import annotations

from typing import Self

from pydantic import model_validator

from toolrail.apis.wire import Wire
from toolrail.chat.errors import RequestError
from toolrail.errors import SchemaError
from toolrail.schema import Tool, read_tools

SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "schema", "json_schema", "function")


class Declaration(Wire):
    """Refuses a schema in the wrong place, which would otherwise go unenforced."""

    @model_validator(mode="after")
    def _refuse_stray_schema(self) -> Self:
        for name in self.unknown_fields():
            if name in SCHEMA_FIELDS:
                raise ValueError(f"{name!r} doesn't belong here, so it would not be enforced")
        return self


def function_tool(
    name: str,
    description: str | None,
    parameters: object,
    strict: bool | None,
    at: str,
    annotations: object = None,
) -> Tool:
    if not (isinstance(parameters, dict | None) or parameters is True or parameters == []):
        parameters = {"allOf": [parameters]}  # Compiling then rules out this tool and no other.
    fields = {"name": name, "description": description, "parameters": parameters, "strict": strict}
    try:
        return read_tools([{**fields, "annotations": annotations}])[0]
    except SchemaError as error:
        raise RequestError(f"{at}: {error}", param=at) from None
