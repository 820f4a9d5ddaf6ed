"""Finds the parameters of a Python callable that are a model's to give, and their types."""

import inspect
import operator
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import typing_extensions
from pydantic import PydanticInvalidForJsonSchema, PydanticSchemaGenerationError, TypeAdapter
from pydantic_core import PydanticOmit

_INJECTED = re.compile(
    r"(agents|fastmcp|google\.adk|lang(chain|graph)\w*|mcp|pydantic_ai)\.(.*\.)?"
    r"(\w*Context(Wrapper)?|ToolRuntime|RunnableConfig|Injected\w+)"
)
"""The types and markers by which agent frameworks pass a tool something of their own."""


class Parameters(NamedTuple):
    function: Any
    """What is called in the end, inside any partials."""
    offered: list[Parameter]
    """Each with its annotation evaluated."""
    positions: list[Parameter]
    """What takes the positional arguments of a call, offered or not."""
    withheld: list[str]
    """The names that a partial binds, or that only Python code can give a value."""


def parameters_of(source: Callable[..., object]) -> Parameters:
    function, bound_count, bound_names = _inside_partials(source)
    every = list(inspect.signature(function).parameters.values())
    positions = [each for each in every if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    withheld = [*(each.name for each in positions[:bound_count]), *bound_names]
    names, offered = _namespace(function), []
    for each in (each for each in every if each.name not in withheld):
        holder = SimpleNamespace(__annotations__={"it": each.annotation})
        hint = typing.get_type_hints(holder, names, include_extras=True)["it"]
        with suppress(RecursionError):  # Pydantic then says which `TypedDict` to use.
            hint = for_pydantic(hint)
        if _is_for_python(hint, each):
            withheld.append(each.name)
        else:
            offered.append(each.replace(annotation=hint))
    return Parameters(function, offered, positions[bound_count:], withheld)


def _inside_partials(source: Any) -> tuple[Any, int, list[str]]:
    """`inspect` loses what a partial binds once `update_wrapper` has named it."""
    inner = inspect.unwrap(source, stop=lambda it: isinstance(it, partial) or inspect.ismethod(it))
    if not isinstance(inner, partial):
        return source, 0, []
    function, count, names = _inside_partials(inner.func)
    return function, count + len(inner.args), [*names, *inner.keywords]


def _namespace(function: Any) -> dict[str, Any]:
    """The names that its postponed annotations can use, local ones too while they exist."""
    owner = getattr(function, "__self__", function)
    function = inspect.unwrap(function)
    if not inspect.isroutine(function):
        method = "__init__" if isinstance(function, type) else "__call__"
        function = inspect.unwrap(getattr(function, method))
    names = dict(getattr(function, "__globals__", {}))
    scope = getattr(function, "__qualname__", "").rpartition(".<locals>.")[0]
    frame = inspect.currentframe() if scope else None
    while frame and frame.f_code.co_qualname != scope:
        frame = frame.f_back
    nested = {name: it for name, it in vars(type(owner)).items() if isinstance(it, type)}
    return names | dict(frame.f_locals if frame else {}) | nested


def _parts(hint: Any) -> Iterator[Any]:
    """The type itself, the members of its union, and its `Annotated` markers."""
    yield get_origin(hint) or hint
    if get_origin(hint) in (Annotated, typing.Union, UnionType):
        yield from (part for argument in get_args(hint) for part in _parts(argument))


def _is_for_python(hint: Any, parameter: Parameter) -> bool:
    classes = (part if isinstance(part, type) else type(part) for part in _parts(hint))
    if any(
        _INJECTED.fullmatch(f"{each.__module__}.{each.__name__.partition('[')[0]}")
        for each in classes
    ):
        return True
    if hint is Parameter.empty or parameter.default is Parameter.empty:
        return False
    try:
        TypeAdapter(tuple[hint]).json_schema()
    except (PydanticSchemaGenerationError, PydanticInvalidForJsonSchema, PydanticOmit):
        return True  # Such as a client or a callback, which then keeps its default.
    return False


def for_pydantic(hint: Any) -> Any:
    """Before Python 3.12, Pydantic takes only the `TypedDict` of `typing_extensions`."""
    if sys.version_info >= (3, 12):
        return hint
    if typing.is_typeddict(hint):
        rebuilt = typing_extensions.TypedDict(hint.__name__, keys_of(hint))  # type: ignore[misc]
        rebuilt.__doc__ = hint.__doc__
        return rebuilt
    arguments = tuple(map(for_pydantic, get_args(hint)))
    if arguments == get_args(hint):
        return hint
    origin = get_origin(hint)
    if origin is UnionType:
        return reduce(operator.or_, arguments)
    return origin[arguments if len(arguments) > 1 else arguments[0]]


def keys_of(typed_dict: Any) -> dict[str, Any]:
    """Each key of a `TypedDict`, with a type that says whether it is required."""
    keys = {}
    for key, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
        is_marked = get_origin(hint) in (typing.Required, typing.NotRequired)
        is_plain = is_marked or key in typed_dict.__required_keys__
        keys[key] = for_pydantic(hint if is_plain else typing.NotRequired[hint])
    return keys
