from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.schema.oracle import member
from toolrail.errors import SchemaError
from toolrail.schema import Tool, build_shape, read_tools

SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}}
NAMED = {"name": "lamp", "description": "Switch it."}


class McpTool(BaseModel):
    name: str
    description: str
    input_schema: dict = Field(alias="inputSchema")


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "function", "function": {**NAMED, "parameters": SCHEMA}},
        {"type": "function", **NAMED, "parameters": SCHEMA},
        {**NAMED, "input_schema": SCHEMA},
        {"type": "custom", **NAMED, "input_schema": SCHEMA},
        {**NAMED, "inputSchema": SCHEMA},
        McpTool(**NAMED, inputSchema=SCHEMA),
        Tool("lamp", "Switch it.", SCHEMA),
    ],
)
def test_every_form_is_the_same_tool(entry):
    assert read_tools([entry]) == [Tool("lamp", "Switch it.", SCHEMA, strict=False)]


def test_strict_and_absent_parameters():
    (tool,) = read_tools([{"type": "function", "function": {"name": "a", "strict": True}}])
    assert tool.strict
    assert member(build_shape(tool.parameters, tool="a").shape, {})


class Stop(BaseModel):
    """Add a stop."""

    town: str
    then: "Stop | None" = None


def travel(
    stop: Stop, schema: Literal["rail", "bus"], seats: Annotated[int, Field(ge=1)] = 1, note=None
):
    """Book a trip."""


@pytest.mark.parametrize(
    ("source", "description", "valid", "invalid"),
    [
        (Stop, "Add a stop.", {"town": "a", "then": {"town": "b"}}, {"town": "a", "then": {}}),
        (
            travel,
            "Book a trip.",
            {"stop": {"town": "a"}, "schema": "bus", "note": [1]},
            {"stop": {"town": "a"}, "schema": "bus", "seats": 0},
        ),
    ],
)
def test_models_and_functions(source, description, valid, invalid):
    (tool,) = read_tools([source])
    assert (tool.name, tool.description) == (source.__name__, description)
    shape = build_shape(tool.parameters, tool=tool.name).shape
    assert member(shape, valid)
    assert not member(shape, invalid)


def opaque(error: SchemaError):
    pass


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (NAMED, "list of tools"),
        (["lamp"], "not a tool"),
        ([NAMED, NAMED], "two tools"),
        ([{"type": "function", "function": "lamp"}], "must be an object"),
        ([{"type": "web_search", "name": "a"}], "web_search"),
        ([{"name": ""}], "needs a name"),
        ([{"name": "a", "parameters": "{}"}], "schema object"),
        ([{"name": "a", "strict": "yes"}], "strict"),
        ([lambda: None], "no name"),
        ([opaque], "no JSON Schema"),
    ],
)
def test_malformed_tools(tools, cause):
    with pytest.raises(SchemaError, match=cause):
        read_tools(tools)
