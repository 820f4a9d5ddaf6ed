"""Tools from an OpenAPI file. FastAPI writes one, and reads the requests that are made from it."""

import json
from typing import Annotated

import pytest
import yaml
from fastapi import Body, FastAPI, Form, Header, HTTPException, Query, Request
from fastapi.responses import RedirectResponse
from jsonschema import Draft202012Validator
from pydantic import BaseModel

import toolrail
from tests.server.harness import serving
from toolrail.schema.enforcement import enforcement_of_tool

KEY = "sk-not-for-a-log"
app = FastAPI()


class Part(BaseModel):
    sku: str
    parts: list["Part"] = []


@app.get("/files/{name}", operation_id="files/get")
def get_file(name: str, tags: Annotated[list[str], Query()], x_trace: Annotated[int, Header()]):
    return {"name": name, "tags": tags, "x-trace": x_trace}


@app.post("/parts", operation_id="add")
def add(part: Part, dry: bool):
    return part.model_dump(exclude_unset=True) | {"dry": dry}


@app.put("/parts/{sku}", operation_id="replace")
def replace(sku: str, part: Part):
    return {"sku": sku, "body": part.model_dump(exclude_unset=True)}


@app.post("/sums", operation_id="sum")
def total(numbers: Annotated[list[int], Body()]):
    return {"body": numbers}


@app.post("/notes", operation_id="note")
def note(text: Annotated[str, Form()]):
    return {"text": text}


@app.get("/refuse", operation_id="refuse")
def refuse(request: Request, api_key: str, moved: bool = False):
    if moved:
        return RedirectResponse("/openapi.json")
    raise HTTPException(403, f"{request.headers['authorization']} and {api_key} won't do")


@app.get("/pages", operation_id="pages")
def pages(request: Request):
    return {"next": f"?{request.url.query}"}


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    (path := tmp_path_factory.mktemp("api") / "api.json").write_text(json.dumps(app.openapi()))
    query = {"api_key": "second/key=", "version": "2024-01-01"}
    secrets = {"headers": {"Authorization": f"Bearer {KEY}"}, "query": query}
    with serving(app) as url, toolrail.open_tools(path, base_url=url[:-3], **secrets) as opened:
        yield {tool.name: tool for tool in opened}


@pytest.fixture
def read(tmp_path):
    def tools_in(document):
        text = document if isinstance(document, str) else json.dumps(document)
        (tmp_path / "api").write_text(text)
        with toolrail.open_tools(tmp_path / "api") as opened:
            return opened

    return tools_in


def posting(schema, **components):
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    paths = {"/a": {"post": {"requestBody": body}}}
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": components}}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("files_get", {"name": "é ?a=1#%2F", "tags": ["x&y=z", "a,b+"], "x-trace": 7}),
        ("add", {"sku": "a", "parts": [{"sku": "b", "parts": []}], "dry": True}),
        ("replace", {"sku": "old", "body": {"sku": "new"}}),
        ("sum", {"body": [1, 2]}),
        ("note", {"text": "a&b=c é+"}),
    ],
)
def test_the_server_gets_the_arguments_that_the_schema_takes(tools, name, arguments):
    validator = Draft202012Validator(tools[name].parameters)
    assert validator.is_valid(arguments) and not validator.is_valid({})
    assert enforcement_of_tool(tools[name]).status == "exact"
    assert json.loads(tools[name](**arguments)) == arguments
    assert tools[name].read_only == (name == "files_get")


@pytest.mark.parametrize("name", ["..", "", "../refuse"])
def test_an_argument_never_names_another_path(tools, name):
    with pytest.raises(toolrail.ToolError, match=r"can't be|404"):
        tools["files_get"](name=name, tags=["a"])


def test_credentials_are_sent_and_never_shown_or_redirected(tools):
    assert list(tools["refuse"].parameters["properties"]) == ["moved"]
    with pytest.raises(toolrail.ToolError, match=r"403.*<Authorization> and <api_key> won't"):
        tools["refuse"]()
    with pytest.raises(toolrail.ToolError, match="307"):
        tools["refuse"](moved=True)
    with pytest.raises(toolrail.ToolError, match="no argument named api_key"):
        tools["refuse"](api_key="mine")
    assert json.loads(tools["pages"]()) == {"next": "?api_key=<api_key>&version=2024-01-01"}


def test_yaml_gives_the_same_tools_as_json(read):
    assert read(yaml.safe_dump(app.openapi(), sort_keys=False)) == read(app.openapi())


def test_yaml_is_read_as_its_author_meant(read):
    (tool,) = read("""
openapi: 3.0.0
info: {title: }
x-shared: &shared {in: query, required: true}
paths:
  /a:
    get:
      parameters:
        - {<<: *shared, name: on, schema: {type: string, enum: [no, 2024-01-01, 12:30, 1.10, 007]}}
        - {<<: *shared, name: 2, schema: {type: number, multipleOf: 0.01, maximum: 1e1}}
""")
    assert tool.parameters["properties"] == {
        "on": {"type": "string", "enum": ["no", "2024-01-01", "12:30", "1.10", "007"]},
        "2": {"type": "number", "multipleOf": 0.01, "maximum": 10},
    }
    assert {"multipleOf", "maximum"} <= set(enforcement_of_tool(tool).enforced)


def test_what_only_the_server_sets_is_neither_offered_nor_required(read):
    base = {"properties": {"id": {"readOnly": True}, "name": {}}}
    pet = {"allOf": [{"$ref": "#/components/schemas/Base"}, {"required": ["id", "name"]}]}
    (tool,) = read(posting({"$ref": "#/components/schemas/Pet"}, Base=base, Pet=pet, Unused={}))
    validator = Draft202012Validator(tool.parameters)
    assert validator.is_valid({"body": {"name": "Rex"}}) and not validator.is_valid({"body": {}})
    assert '"id"' not in json.dumps(tool.parameters) and "Unused" not in tool.parameters["$defs"]


def test_a_bad_operation_is_reported_and_fails_no_other(read, caplog):
    outside = {"parameters": [{"$ref": "common.yaml#/page"}]}
    named = {"operationId": "x" * 80}
    paths = {"/a": {"get": named, "put": outside}, "/b": {"get": named, "put": 3}}
    opened = read({"openapi": "3.1.0", "paths": paths})
    assert [tool.name for tool in opened] == ["x" * 64, "x" * 62 + "_2"]
    assert "put_a was left out: 'common.yaml#/page' is outside this file" in caplog.text
    assert "put_b was left out" in caplog.text
    with pytest.raises(toolrail.ToolError, match="base_url"):
        opened[0]()


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "2.0"}', "only OpenAPI 3"),
        ('{"openapi": "3.0.0",\n"paths": {,}}', "line 2"),
        ('{"openapi": "3.0.0", "paths": [1]}', "paths"),
        ("openapi: 3.0.0\npaths: [}", "line 2 is not valid YAML"),
        ("openapi: 3.0.0\npaths: {}\npaths: {}", "line 3: the key 'paths' is repeated"),
        (f"openapi: 3.0.0\na0: &a0 1\n{ALIASES}", "aliases stand for over"),
        ("openapi: 3.0.0\npaths: " + "[" * 2000, "too deeply|nesting depth"),
        ('{"tools": []}', "neither 'mcpServers' nor 'openapi'"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unreadable_file_names_the_cause(read, text, cause):
    with pytest.raises(toolrail.SourceError, match=cause):
        read(text)
