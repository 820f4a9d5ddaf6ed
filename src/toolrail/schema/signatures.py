"""Describes a Pydantic model or a typed function as a tool."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

from pydantic import (
    ConfigDict,
    Field,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    create_model,
)

from toolrail.errors import SchemaError


def describe(source: Callable[..., object]) -> tuple[str, str | None, dict[str, Any]]:
    """Its name, its description and the schema of its arguments."""
    name = getattr(source, "__name__", "")
    if not name or name == "<lambda>":
        raise SchemaError(f"{source!r} has no name to be called by")
    try:
        model = source if isinstance(source, type) else _model_of_arguments(source, name)
        schema = TypeAdapter(model).json_schema()
    except (PydanticUserError, PydanticUndefinedAnnotation, NameError, ValueError) as fault:
        reason = str(fault).partition("\n")[0]
        raise SchemaError(f"its types have no JSON Schema: {reason}", tool=name) from fault
    schema.pop("title", None)
    schema.pop("description", None)
    return name, inspect.cleandoc(source.__doc__) if source.__doc__ else None, schema


def _model_of_arguments(function: Callable[..., object], name: str) -> type:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    takes_others = False
    for index, (key, parameter) in enumerate(inspect.signature(function).parameters.items()):
        takes_others |= parameter.kind is parameter.VAR_KEYWORD
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            # Under an alias, a parameter may have a name that models reserve, like `schema`.
            hint = typing.Annotated[hints.get(key, Any), Field(alias=key)]  # type: ignore[valid-type]
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field_{index}"] = (hint, default)
    config = ConfigDict(extra="allow" if takes_others else "ignore")
    return create_model(name, __config__=config, **fields)
