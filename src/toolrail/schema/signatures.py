"""Describes a Pydantic model or a typed function as a tool, and converts a call's arguments."""

import inspect
import json
import typing
from contextlib import suppress
from copy import deepcopy
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, NotRequired, Optional, get_args, get_origin

import docstring_parser
import typing_extensions
from pydantic import Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python
from pydantic_core import SchemaError as CoreError

from toolrail import exact_json
from toolrail.errors import SchemaError
from toolrail.schema.exact_values import validate_exactly
from toolrail.schema.parameters import Parameters, for_pydantic, keys_of, parameters_of
from toolrail.schema.python_types import AcceptedValues

_OTHERS = "**"  # The key under which the arguments for `**kwargs` are validated.

_NO_SCHEMA = (PydanticUserError, CoreError, NameError, TypeError, ValueError, RecursionError)


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def describe(source: Any) -> tuple[str, str | None, dict[str, Any]]:
    """Its name, its description and the schema of its arguments."""
    try:
        described = _of_class(source) if isinstance(source, type) else _of_function(source)
    except _NO_SCHEMA as fault:
        reason = "its types have no JSON Schema: " + str(fault).partition("\n")[0]
        raise SchemaError(reason, tool=getattr(source, "__name__", repr(source))) from fault
    if described[0] == "<lambda>":
        raise SchemaError(f"{source!r} has no name to be called by")
    return described


def convert_arguments(source: Any, arguments_json: str) -> Any:
    """A call's arguments in the tool's own types: a model's instance, or a function's `Arguments`.

    Raises Pydantic's `ValidationError` for what no schema could say, such as a validator's rule.
    """
    if isinstance(source, type):
        return validate_exactly(TypeAdapter(for_pydantic(source)), arguments_json)
    parameters = parameters_of(source)
    adapter = _adapter(parameters)
    if _OTHERS in (named := _schema(adapter)["properties"]):
        given = exact_json.loads_verbatim(arguments_json)
        others = {key: given.pop(key) for key in list(given) if key not in named or key == _OTHERS}
        arguments_json = exact_json.dumps(given | {_OTHERS: others})
    kwargs = validate_exactly(adapter, arguments_json)
    rest = [kwargs.pop(p.name, ()) for p in parameters.offered if p.kind is p.VAR_POSITIONAL]
    by_position = [p for p in parameters.positions if any(rest) or p.kind is p.POSITIONAL_ONLY]
    args = [kwargs.pop(each.name, each.default) for each in by_position]
    if any(each is Parameter.empty for each in args):
        raise TypeError(f"{source!r} needs a value for one of {parameters.withheld}")
    others = kwargs.pop(_OTHERS, {})
    return Arguments((*args, *(item for items in rest for item in items)), kwargs | others)


def _of_class(source: type) -> tuple[str, str | None, dict[str, Any]]:
    schema = _schema(TypeAdapter(for_pydantic(source)))
    return source.__name__, _description(schema.pop("description", None), schema, []), schema


def _of_function(source: Any) -> tuple[str, str | None, dict[str, Any]]:
    parameters = parameters_of(source)
    schema, inner = _schema(_adapter(parameters)), parameters.function
    if others := schema["properties"].pop(_OTHERS, None):
        schema["additionalProperties"] = others.get("additionalProperties") or True
        names = [*parameters.withheld, *(each.name for each in parameters.positions)]
        if taken := [name for name in dict.fromkeys(names) if name not in schema["properties"]]:
            schema["propertyNames"] = {"not": {"enum": taken}}
    name = getattr(source, "__name__", getattr(inner, "__name__", type(inner).__name__))
    text = getattr(source, "__dict__", {}).get("__doc__") or inspect.getdoc(inner)
    if not text and inspect.ismethod(inner.__call__):
        text = inner.__call__.__doc__
    return name, _description(text, schema, parameters.withheld), schema


def _adapter(parameters: Parameters) -> TypeAdapter[Any]:
    """A `TypedDict` can have any key, where a model reserves names such as `schema`."""
    keys: dict[str, Any] = {}
    for each in parameters.offered:
        hint: Any = Any if each.annotation is each.empty else each.annotation
        if remarks := [it for it in getattr(hint, "__metadata__", ()) if isinstance(it, str)]:
            hint = Annotated[hint, Field(description=remarks[0])]
        if each.kind is each.VAR_POSITIONAL:
            if each.annotation is not each.empty:
                keys[each.name] = NotRequired[list[hint]]
        elif each.kind is not each.VAR_KEYWORD:
            keys[each.name] = _with_default(hint, each.default)
        elif get_origin(hint) in (typing.Unpack, typing_extensions.Unpack):
            unpacked = keys_of(get_args(hint)[0])
            keys |= {key: it for key, it in unpacked.items() if key not in parameters.withheld}
        else:
            keys[_OTHERS] = NotRequired[dict[str, hint]]
    return TypeAdapter(typing_extensions.TypedDict("Arguments", keys))  # type: ignore[operator]


def _with_default(hint: Any, default: object) -> Any:
    if default is Parameter.empty:
        return hint
    if isinstance(default, FieldInfo):
        return Annotated[hint, default]
    if default is None and hint is not Any:  # `limit: int = None` is common, and takes None.
        inner, *markers = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        hint = Annotated[inner | None, *markers] if markers else Optional[hint]  # noqa: UP045
    # The default is only shown. The function supplies it, so that a shared one is never copied.
    with suppress(PydanticSerializationError, ValueError):
        shown = json.loads(json.dumps(to_jsonable_python(default), allow_nan=False))
        hint = Annotated[hint, Field(json_schema_extra={"default": shown})]
    return NotRequired[hint]


def _schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=AcceptedValues)
    if "$ref" in schema:  # A recursive model. Templates and APIs look for properties at the root.
        schema |= deepcopy(schema["$defs"][schema.pop("$ref").rpartition("/")[2]])
    schema.pop("title", None)
    return schema


def _description(text: str | None, schema: dict[str, Any], withheld: list[str]) -> str | None:
    """Moves what a docstring says of each parameter into that parameter's schema."""
    text, properties = inspect.cleandoc(text or ""), schema.get("properties", {})
    docstring = docstring_parser.parse(text)
    # The parser drops text that it has no place for, such as a paragraph after the last section.
    is_whole = len(docstring_parser.compose(docstring).split()) >= len(text.split())
    moved = [each for each in docstring.params if each.arg_name in (*properties, *withheld)]
    for each in moved:
        if each.description and each.arg_name in properties:
            properties[each.arg_name].setdefault("description", each.description)
    if moved and is_whole:
        docstring.meta = [each for each in docstring.meta if each not in moved]
        text = docstring_parser.compose(docstring).strip()
    return text or None
