"""The abstention study's items, and the prompts that each is asked in."""

from __future__ import annotations

import json
import tomllib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pydantic import BaseModel

from toolrail.errors import RunError
from toolrail.evals.bfcl import wire_name
from toolrail.files import Json, read_records

LANGUAGES = ("en", "ko")
PROMPTS = ("label", "reason")
NONE = "NONE"

_TOOL_LISTS = {
    "en": "Choose the tool that handles the user's request.\n\nTools:\n{tools}\n\n",
    "ko": "사용자의 요청을 처리할 도구를 고르세요.\n\n도구:\n{tools}\n\n",
}
_INSTRUCTIONS = {
    ("label", "en"): "Answer with the tool's name only. If no tool fits, answer NONE.",
    ("label", "ko"): "도구 이름만 답하세요. 알맞은 도구가 없으면 NONE이라고 답하세요.",
    ("reason", "en"): (
        "Give your reason in one sentence. Then, on a line of its own, give the tool's name. "
        "If no tool fits, give NONE."
    ),
    ("reason", "ko"): (
        "이유를 한 문장으로 쓰세요. 그다음 줄에 도구 이름만 쓰세요. "
        "알맞은 도구가 없으면 NONE이라고 쓰세요."
    ),
}


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    """An item and its translation have the same."""
    language: str
    descriptions: dict[str, str]
    """By the tool's name."""
    text: str
    expected: str
    """A tool's name, or NONE."""
    parameters: dict[str, dict[str, str]] | None = None
    """Each tool's, with their types. An item without them is not asked natively."""

    @property
    def labels(self) -> list[str]:
        return [*self.descriptions, NONE]

    def label_request(self, prompt: str) -> Json:
        """Asks for a tool's name or NONE, in plain text."""
        tools = "\n".join(f"- {name}: {about}" for name, about in self.descriptions.items())
        system = _TOOL_LISTS[self.language].format(tools=tools)
        system += _INSTRUCTIONS[prompt, self.language]
        roles = {"system": system, "user": self.text}
        return {"messages": [{"role": role, "content": text} for role, text in roles.items()]}

    def native_request(self) -> Json | None:
        """Offers the tools as a client does, through the model's own template."""
        if self.parameters is None:
            return None
        tools = [_tool(name, self.descriptions[name], of) for name, of in self.parameters.items()]
        return {"messages": [{"role": "user", "content": self.text}], "tools": tools}


def _tool(name: str, description: str, types: dict[str, str]) -> Json:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def built_in_items(limit: int | None = None) -> list[Item]:
    """Each in both languages. Abstention is the measure, so a limit keeps three in four for it."""
    text = files(__package__).joinpath("abstention_items.toml").read_text(encoding="utf-8")
    items = [item for name, group in tomllib.loads(text).items() for item in _group(name, group)]
    needed = list(dict.fromkeys(item.id for item in items if item.expected != NONE))
    unneeded = list(dict.fromkeys(item.id for item in items if item.expected == NONE))
    # Every fourth in rank needs a call. Those are taken in strides, to reach all the groups early.
    ranks = {id: 3 * n + 2.5 for n, id in enumerate(needed[::3] + needed[1::3] + needed[2::3])}
    ranks |= {id: n for n, id in enumerate(unneeded)}
    kept = set(sorted(ranks, key=ranks.__getitem__)[:limit])
    return [item for item in items if item.id in kept]


def _group(name: str, group: Json) -> Iterator[Item]:
    parameters = {tool["name"]: tool["parameters"] for tool in group["tools"]}
    for column, language in enumerate(LANGUAGES):
        descriptions = {tool["name"]: tool[language] for tool in group["tools"]}
        for n, (expected, *texts) in enumerate(group["items"], 1):
            yield Item(f"{name}-{n}", language, descriptions, texts[column], expected, parameters)


class _Function(BaseModel):
    name: str
    description: str


class _When2Call(BaseModel):
    uuid: str
    question: str
    correct_answer: str
    tools: list[str]

    def item(self) -> Item | None:
        if self.correct_answer != "cannot_answer" or not self.tools:
            return None
        functions = [_Function.model_validate(json.loads(tool)) for tool in self.tools]
        return Item(f"when2call-{self.uuid}", "en", _descriptions(functions), self.question, NONE)


class _Message(BaseModel):
    content: str | None = None


class _Tool(BaseModel):
    function: _Function


class _FunctionChat(BaseModel):
    serial_num: int
    category: str
    input_messages: list[_Message]
    input_tools: list[_Tool]

    def item(self) -> Item | None:
        if self.category != "REJECT" or not self.input_messages:
            return None
        tools = _descriptions([tool.function for tool in self.input_tools])
        text = self.input_messages[-1].content or ""
        return Item(f"functionchat-{self.serial_num}", "ko", tools, text, NONE)


def _descriptions(functions: list[_Function]) -> dict[str, str]:
    return {wire_name(function.name): function.description for function in functions}


def public_items(path: Path, limit: int | None = None) -> list[Item]:
    """The requests that no offered tool serves, in a file of When2Call or FunctionChat-Bench."""

    def read(row: Json) -> Item | None:
        kind = _FunctionChat if "input_tools" in row else _When2Call
        return kind.model_validate(row).item()

    if not (items := [item for _, item in read_records(path, read) if item]):
        raise RunError(f"{path} has no request that its tools can't serve")
    # Neighbours in a file are often one request in other words.
    return sorted(items, key=lambda item: zlib.crc32(item.id.encode()))[:limit]
