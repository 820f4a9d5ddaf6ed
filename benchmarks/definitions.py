"""What shorter definitions save in tokens, and whether they cost right calls.

    python benchmarks/definitions.py BFCL_FOLDER --out results/definitions --source .mcp.json

Each source is an MCP config or an OpenAPI file. Decoding is greedy, and a run resumes.
"""

import argparse
import json
import random
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Literal
from unittest import mock

from pydantic import Field, create_model
from transformers import AutoTokenizer

import toolrail
from toolrail.chat.conversation import Conversation, User
from toolrail.chat.prompt import Prompter
from toolrail.chat.shortening import shortened
from toolrail.evals.bfcl import read_items
from toolrail.evals.bfcl_scoring import mistake
from toolrail.evals.replies import Reply
from toolrail.evals.runner import Runner
from toolrail.evals.statistics import paired
from toolrail.evals.studies.subject import Model
from toolrail.schema import read_tools

MAX_REQUEST = 1000  # Characters.
TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict}
ARMS = {
    "whole": lambda: mock.patch("toolrail.chat.declarations.shortened", lambda schema, _: schema),
    "short": nullcontext,
}


def python_type(schema, name):
    if "enum" in schema and schema["type"] != "array":
        return Literal[tuple(schema["enum"])]
    if schema["type"] == "array":
        return list[python_type(schema["items"], name)] if "items" in schema else list
    if not schema.get("properties"):
        return TYPES[schema["type"]]
    fields = {}
    for key, part in schema["properties"].items():
        kind, description = python_type(part, key.title()), part.get("description")
        default = ... if key in schema.get("required", ()) else part.get("default")
        field = Field(default, alias=key, description=description)
        fields[f"field_{key}"] = (kind | None if default is None else kind, field)
    return create_model(name, **fields)


def by_pydantic(schema, name):
    return python_type(schema, f"{name}Arguments").model_json_schema()


def like_zod(schema, name=None):
    """What Zod 4's `toJSONSchema` adds."""
    schema = ({"$schema": "http://json-schema.org/draft-07/schema#"} if name else {}) | schema
    if schema["type"] == "integer":
        schema |= {"minimum": 1 - 2**53, "maximum": 2**53 - 1}
    if "items" in schema:
        schema["items"] = like_zod(schema["items"])
    if "properties" in schema:
        properties = {key: like_zod(part) for key, part in schema["properties"].items()}
        schema |= {"properties": properties, "additionalProperties": False}
    return schema


def sampled_items(folder, count):
    """Each with its request. Two generators write the tools in turn, so every prompt changes."""
    items = read_items(folder, ["simple_python", "live_simple"])
    items = [item for item in items if item.functions[0]["parameters"]["properties"]]
    items = [item for item in items if len(json.dumps(item.request())) <= MAX_REQUEST]
    for index, item in enumerate(random.Random(0).sample(items, count)):
        body, writer = item.request(), (by_pydantic, like_zod)[index % 2]
        tool = body["tools"][0]["function"]
        tool["parameters"] = writer(tool["parameters"], tool["name"])
        assert shortened(tool["parameters"], tool["name"]) != tool["parameters"]
        yield item, writer.__name__, {**body, "temperature": 0, "max_tokens": 128}


async def answer(subject, task):
    try:
        return (await subject.answer(task["body"])).model_dump()
    except toolrail.ConflictError:
        return Reply().model_dump()


def right_calls(chosen, options):
    model, right = Model(options.model, engine_args=options.flags), {}
    for arm, setting in ARMS.items():
        tasks = [{"body": body} for _, _, body in chosen]
        for task in tasks if arm == "short" else ():  # Other shortening is another task.
            tool = task["body"]["tools"][0]["function"]
            task["shown"] = shortened(tool["parameters"], tool["name"])
        with setting():
            runner = Runner(options.out / arm, options.concurrency)
            outcomes = runner.run(tasks, model.source, model.worker(answer))
        right[arm] = {
            item.id: float(mistake(item, Reply(**outcome).calls) is None)
            for (item, _, _), outcome in zip(chosen, outcomes, strict=True)
        }
    counts = Counter()
    for item, writer, _ in chosen:
        counts.update({f"{writer}, {arm}": int(right[arm][item.id]) for arm in ARMS})
    return {**counts, "short less whole": paired(right["whole"], right["short"])}


def prompt_tokens(prompter, tools):
    """What the tools add to a prompt that has one already."""
    first = read_tools([{"name": "first"}])

    def length(more):
        return len(prompter.prompt(Conversation((User("Hi"),), (*first, *more))).tokens)

    counts = {"tools": len(tools)}
    for arm, setting in ARMS.items():
        with setting():
            counts[arm] = sum(length([tool]) for tool in tools) - len(tools) * length([])
    return counts | {"saved": round(1 - counts["short"] / counts["whole"], 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--source", type=Path, action="append", default=[])
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("flags", nargs="*", help="For the runtime, after --.")
    options = parser.parse_intermixed_args()
    chosen = list(sampled_items(options.folder, options.items))
    groups = {}
    for _, writer, body in chosen:
        groups.setdefault(writer, []).extend(read_tools(body["tools"]))
    for path in options.source:
        with toolrail.open_tools(path) as tools:
            for tool in tools:
                groups.setdefault(tool.source, []).extend(read_tools([tool]))
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompter = Prompter(tokenizer, toolrail.Vocabulary.from_tokenizer(tokenizer))
    for name, tools in groups.items():
        print(name, json.dumps(prompt_tokens(prompter, tools)), flush=True)
    print(json.dumps(right_calls(chosen, options), indent=2))


if __name__ == "__main__":
    main()
