"""Shorter definitions say the same, and only the prompt gets them."""

import copy
import json
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

import toolrail
from tests.server.harness import call_text, scripted_generator
from toolrail.chat.shortening import shortened, without_clutter

TEXT = {"type": "string"}


class Address(BaseModel):
    zip_code: str


class CreatePostArguments(BaseModel):
    title: str
    size: int = Field(3, title="Size in pages", le=9)
    tone: Literal["dry", "warm"] | None = None
    note: str | None = Field(None, description="For the editor.", max_length=9)
    address: Address


def having(**properties):
    return {"type": "object", "properties": properties}


def test_a_generated_schema_keeps_only_what_its_author_wrote():
    schema = CreatePostArguments.model_json_schema()
    before = copy.deepcopy(schema)
    assert shortened(schema, "mcp__blog__create_post") == having(
        title=TEXT,
        size={"type": "integer", "title": "Size in pages", "default": 3, "maximum": 9},
        tone={"anyOf": [{**TEXT, "enum": ["dry", "warm"]}, {"type": "null"}]},
        note={"type": ["string", "null"], "maxLength": 9, "description": "For the editor."},
        address=having(zip_code=TEXT) | {"required": ["zip_code"]},
    ) | {"required": ["title", "address"]}
    assert schema == before


def test_what_zod_adds_goes():
    count = {"type": "integer", "minimum": 0, "maximum": 2**53 - 1}
    side = {"anyOf": [{**TEXT, "const": "left"}, {**TEXT, "const": "right"}]}
    added = {"$schema": "http://json-schema.org/draft-07/schema#", "additionalProperties": False}
    assert shortened(having(count=count, side=side) | added, "f") == having(
        count={"type": "integer", "minimum": 0}, side={**TEXT, "enum": ["left", "right"]}
    )


DATA = {"title": "A", "$schema": "x", "default": None, "$defs": {"b": 1}}


@pytest.mark.parametrize(
    "schema",
    [
        having(a={"enum": [DATA]}, b={"const": DATA}) | {"default": DATA, "examples": [DATA]},
        having(a={"default": DATA}),
        having(**dict.fromkeys(("title", "$schema", "$defs", "default", "definitions"), TEXT)),
        having(price={"title": "Price ($)"}, usd_to_eur={"title": "Eur To Usd"}),
        having(a=TEXT) | {"title": "Deletes everything", "additionalProperties": True},
        having() | {"additionalProperties": False},
        having(a={"$ref": "#/$defs/x"}, b={"$ref": "#/$defs/x"}) | {"$defs": {"x": TEXT}},
        having(a={"$ref": "#/$defs/x"}) | {"$defs": {"x": {"items": {"$ref": "#/$defs/x"}}}},
        having(a={"$ref": "#here"}) | {"$defs": {"x": {"$anchor": "here"}}},
        having(a={"anyOf": [TEXT, {"type": "null"}]}, b={"$ref": "#/properties/a/anyOf/0"}),
        having(a={"$ref": "#/$defs/x", "description": "Mine."})
        | {"$defs": {"x": {"description": "Its own."}}},
        {"properties": [1], "anyOf": [True, 3], "$defs": 3, "title": 4, "allOf": []},
    ],
)
def test_what_carries_meaning_stays(schema):
    assert shortened(schema, "f") == schema


def test_definitions_go_unless_they_are_reached():
    definitions = {"Cat": having(toy={"$ref": "#/$defs/Toy"}), "Toy": TEXT}
    unused = {"Loop": {"items": {"$ref": "#/$defs/Loop"}}, "Far": {"$ref": "other.json"}}
    schema = having(pet={"$ref": "#/$defs/Cat"})
    whole = schema | {"$defs": definitions | unused}
    assert without_clutter(whole, "f") == schema | {"$defs": definitions}
    assert shortened(whole, "f") == having(pet={"title": "Cat", **having(toy=TEXT)})


def test_a_long_chain_of_definitions_stays_shallow_and_whole():
    chain = {f"d{i}": {"items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(2000)}
    schema = having(a={"$ref": "#/$defs/d0"}) | {"$defs": chain | {"d2000": TEXT}}
    validator = Draft202012Validator(shortened(schema, "f"))
    assert validator.is_valid({"a": json.loads("[" * 30 + "]" * 30)})


def test_a_schema_too_deep_to_shorten_is_shown_as_it_is():
    schema = having(a=json.loads('{"items":' * 500 + "{}" + "}" * 500))
    assert shortened(schema, "f")["properties"] is schema["properties"]


def test_the_standards_test_suite_gets_the_same_verdicts(shared_data):
    lines = (shared_data / "json-schema-test-suite" / "draft2020-12.jsonl").read_text().splitlines()
    changed = 0
    for case in map(json.loads, lines):
        schema, text = case["schema"], json.dumps(case["schema"])
        needs_more = "localhost" in text or "\\\\p{" in text or '"additionalProperties": f' in text
        if isinstance(schema, bool) or needs_more:
            continue
        short = shortened(schema, "f")
        changed += short.items() != {k: v for k, v in schema.items() if k != "$schema"}.items()
        for test in case["tests"] if "$ref" not in text or "http" not in json.dumps(short) else ():
            verdicts = {Draft202012Validator(it).is_valid(test["data"]) for it in (schema, short)}
            assert len(verdicts) == 1, case["description"]
    assert changed > 10


def test_what_the_prompt_leaves_out_is_still_enforced():
    count = {"type": "integer", "title": "Count", "maximum": 2**53 - 1}
    tool = {"name": "f", "parameters": having(count=count) | {"$defs": {"Unused": TEXT}}}
    generator = scripted_generator(call_text("f", {"count": 2**53}))
    with toolrail.Model(generator) as model, pytest.raises(toolrail.ConflictError):
        model.chat("Count.", [tool], on_conflict="error")
    assert '{"count": {"type": "integer"}}' in generator.runtime.prompt
    assert "Unused" not in generator.runtime.prompt
