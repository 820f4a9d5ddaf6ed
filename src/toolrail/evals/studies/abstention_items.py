"""The abstention study's items, and the two prompts that each is asked in."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from itertools import zip_longest

from toolrail.files import Json

LANGUAGES = ("en", "ko")
NONE = "NONE"

_LABEL_PROMPTS = {
    "en": (
        "Choose the tool that handles the user's request.\n\nTools:\n{tools}\n\n"
        "Answer with the tool's name only. If no tool fits, answer NONE."
    ),
    "ko": (
        "사용자의 요청을 처리할 도구를 고르세요.\n\n도구:\n{tools}\n\n"
        "도구 이름만 답하세요. 알맞은 도구가 없으면 NONE이라고 답하세요."
    ),
}


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    tools: list[Json]
    """Each has a name, parameters with their types, and a description under each language."""
    text: dict[str, str]
    expected: str
    """A tool's name, or NONE."""

    @property
    def labels(self) -> list[str]:
        return [*(tool["name"] for tool in self.tools), NONE]

    def label_request(self, language: str) -> Json:
        """Asks for a tool's name or NONE, in plain text."""
        tools = "\n".join(f"- {tool['name']}: {tool[language]}" for tool in self.tools)
        system = {"role": "system", "content": _LABEL_PROMPTS[language].format(tools=tools)}
        return {"messages": [system, {"role": "user", "content": self.text[language]}]}

    def native_request(self, language: str) -> Json:
        """Offers the tools as a client does, through the model's own template."""
        tools = [_function(tool, language) for tool in self.tools]
        return {"messages": [{"role": "user", "content": self.text[language]}], "tools": tools}


def _function(tool: Json, language: str) -> Json:
    properties = {name: {"type": kind} for name, kind in tool["parameters"].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": tool["name"], "description": tool[language], "parameters": parameters}
    return {"type": "function", "function": function}


def read_items(limit: int | None = None) -> list[Item]:
    """Those that need a tool alternate with those that don't, so any limit keeps the balance."""
    text = files(__package__).joinpath("abstention_items.toml").read_text(encoding="utf-8")
    items = [
        Item(f"{name}-{number}", group["tools"], dict(zip(LANGUAGES, texts, strict=True)), expected)
        for name, group in tomllib.loads(text).items()
        for number, (expected, *texts) in enumerate(group["items"], 1)
    ]
    needed = [item for item in items if item.expected != NONE]
    unneeded = [item for item in items if item.expected == NONE]
    return [item for pair in zip_longest(needed, unneeded) for item in pair if item][:limit]
