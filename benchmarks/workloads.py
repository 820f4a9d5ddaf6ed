"""Schemas, each with one valid document, from MaskBench and BFCL."""

import gzip
import json
from pathlib import Path

TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def maskbench(data):
    with gzip.open(Path(data) / "maskbench.jsonl.gz", "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            valid = [test["data"] for test in row["tests"] if test["valid"]]
            if valid:
                yield row["id"], row["schema"], valid[0]


def _closed_schema(schema):
    """BFCL writes Python's type names."""
    result = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in result:
        result["type"] = TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        result["properties"] = {k: _closed_schema(v) for k, v in schema["properties"].items()}
        result["additionalProperties"] = False
    if "items" in schema:
        result["items"] = _closed_schema(schema["items"])
    return result


def first_answer(options):
    """BFCL lists the acceptable values of each key; an empty string leaves the key out."""
    if isinstance(options, list):
        return [first_answer(item) for item in options]
    if not isinstance(options, dict):
        return options
    listed = {key: each if isinstance(each, list) else [each] for key, each in options.items()}
    given = {key: [value for value in values if value != ""] for key, values in listed.items()}
    return {key: first_answer(values[0]) for key, values in given.items() if values}


def bfcl_calls(data):
    """Tool sets of several tools, each with a right call."""
    for category in ("multiple", "live_multiple"):
        name = f"BFCL_v4_{category}.json"
        rows, answers = (
            map(json.loads, (Path(data) / folder / name).read_text("utf-8-sig").splitlines())
            for folder in ("bfcl", "bfcl/possible_answer")
        )
        for row, answer in zip(rows, answers, strict=True):
            tools = [{**f, "parameters": _closed_schema(f["parameters"])} for f in row["function"]]
            ((tool, options),) = answer["ground_truth"][0].items()
            arguments = first_answer(options)
            keys = next(each for each in tools if each["name"] == tool)["parameters"]["properties"]
            yield row["id"], tools, tool, {key: arguments[key] for key in keys if key in arguments}


def when2call(data):
    """Questions, their tools, and each answer that is given in words."""
    with gzip.open(Path(data) / "when2call/test.jsonl.gz", "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            for kind in ("direct", "request_for_info"):
                yield row["question"], list(map(json.loads, row["tools"])), row["answers"][kind]


def envelope(tools):
    """A tool set as the one JSON Schema that every engine can read."""
    return {
        "anyOf": [
            {
                "type": "object",
                "properties": {"name": {"const": tool["name"]}, "arguments": tool["parameters"]},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in tools
        ]
    }


def bfcl(data):
    for name, tools, tool, arguments in bfcl_calls(data):
        yield name, envelope(tools), {"name": tool, "arguments": arguments}


WORKLOADS = {"maskbench": maskbench, "bfcl": bfcl}
