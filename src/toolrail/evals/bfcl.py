"""The Berkeley Function Calling Leaderboard's files, read into chat requests."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from toolrail.errors import RunError
from toolrail.files import Json, read_records

CALL_CATEGORIES = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
)
CATEGORIES = (*CALL_CATEGORIES, "irrelevance", "live_irrelevance", "live_relevance")
"""The single-turn Python categories. The others need BFCL's own sandboxes or parsers."""

# `any` is a string both to BFCL's own conversion and to its checker.
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_FILE_NAME = re.compile(r"BFCL_v(\d+)_(\w+)\.jsonl?")

Expected = dict[str, dict[str, list[Any]]]
"""One call: its name, and each parameter's acceptable values. "" lets it be left out."""


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    category: str
    messages: list[Json]
    functions: list[Json]
    """As BFCL writes them, with Python's type names."""
    expected: list[Expected]
    """Empty in the relevance categories, which ask only whether there is a call."""

    @property
    def wants_call(self) -> bool:
        return "irrelevance" not in self.category

    def request(self) -> Json:
        """A Chat Completions body, without a model or sampling fields."""
        tools = list(map(as_tool, self.functions))
        return {"messages": self.messages, **({"tools": tools} if tools else {})}


def as_tool(function: Json) -> Json:
    return {
        "type": "function",
        "function": {
            "name": wire_name(function["name"]),
            "description": function.get("description") or "",
            "parameters": json_schema(function["parameters"]),
        },
    }


def wire_name(name: str) -> str:
    """OpenAI refuses dots in names, so BFCL sends underscores."""
    return name.replace(".", "_")


def json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        converted["type"] = _JSON_TYPES.get(kind, kind)
    if isinstance(properties := schema.get("properties"), dict):
        converted["properties"] = {key: json_schema(each) for key, each in properties.items()}
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    return converted


def read_items(
    folder: Path, categories: Sequence[str] = (), *, limit: int | None = None, seed: int = 0
) -> list[Item]:
    """The folder's items, shuffled, from each category in turn; so a larger limit only adds."""
    files = _question_files(folder)
    if missing := [category for category in categories if category not in files]:
        raise RunError(f"{folder} has no category {missing[0]!r}; choose from {', '.join(files)}")
    groups = [_read_category(name, files[name]) for name in dict.fromkeys(categories or files)]
    for group in groups:
        random.Random(seed).shuffle(group)
    return [item for row in zip_longest(*groups) for item in row if item][:limit]


def _question_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise RunError(f"{folder} is not a folder")
    named = [
        (found, path) for path in folder.iterdir() if (found := _FILE_NAME.fullmatch(path.name))
    ]
    named.sort(key=lambda pair: int(pair[0][1]))  # The latest version wins.
    files = {"simple_python" if found[2] == "simple" else found[2]: path for found, path in named}
    if not files.keys() & CATEGORIES:
        raise RunError(f"{folder} has no BFCL files, such as BFCL_v4_simple_python.json")
    return {category: files[category] for category in CATEGORIES if category in files}


class _Parameters(BaseModel):
    properties: dict[str, Json] = {}
    required: list[str] = []


class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: _Parameters


class _Question(BaseModel):
    id: str
    question: list[list[Json]] = Field(min_length=1, max_length=1)
    function: list[_Function]


class _Answer(BaseModel):
    id: str
    ground_truth: list[Expected] = Field(min_length=1)


def _read_category(category: str, path: Path) -> list[Item]:
    answers: dict[str, list[Expected]] = {}
    answer_path = path.parent / "possible_answer" / path.name
    if category in CALL_CATEGORIES:
        answers = {
            a.id: a.ground_truth for _, a in read_records(answer_path, _Answer.model_validate)
        }

    def read(row: Json) -> Item:
        question = _Question.model_validate(row)
        if answers and question.id not in answers:
            raise ValueError(f"{question.id} has no answer in {answer_path}")
        expected = answers.get(question.id, [])
        return Item(question.id, category, question.question[0], row["function"], expected)

    return [item for _, item in read_records(path, read)]
