"""The tools that could find a value which the model has only guessed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from toolrail.chat.conversation import AnyTool, ToolCall, as_function
from toolrail.schema import Tool
from toolrail.turn.rules.arguments import values_of
from toolrail.turn.spelling import words_of

_READING = {
    *("get", "list", "ls", "search", "find", "lookup", "query", "read", "view", "show"),
    *("retrieve", "describe", "estimate"),
}
_VAGUE = {
    *("id", "name", "number", "no", "code", "key"),
    *("a", "all", "by", "for", "from", "in", "of", "on", "the", "to", "with"),
}


def lookups_for(
    argument: str, value: object, call: ToolCall, tools: Mapping[str, AnyTool]
) -> list[str]:
    """Tools that only read, speak of the same thing, and don't need the value. Best first."""
    wanted, given = _nouns(argument) or _nouns(call.name), values_of(call).keys()
    described = _nouns(_description_of(argument, tools.get(call.name))) - _nouns(call.name)
    by_name, by_subject, by_text = Counter[str](), Counter[str](), Counter[str]()
    for tool in map(as_function, tools.values()):
        required = tool.parameters.get("required")
        needs = required if isinstance(required, list) else []
        if tool.name != call.name and argument not in needs and only_reads(tool):
            named = _nouns(tool.name)
            by_name[tool.name] = 2 * len(wanted & named) + len(described & named)
            # A figure, such as a price, is among the details of what the call is about.
            if not isinstance(value, str) and all(str(key) in given for key in needs):
                by_subject[tool.name] = len(needs)
            by_text[tool.name] = len(wanted & _nouns(tool.description or ""))
    return [name for name, _ in (+by_name or +by_subject or +by_text).most_common()]


def only_reads(tool: Tool) -> bool:
    """Few tools are marked so. In `get_or_create_user`, the verb doesn't tell."""
    words = words_of(tool.name.rpartition("__")[2].rpartition(".")[2])
    return tool.read_only or (bool(words) and words[0] in _READING and not {"or", "and"} & {*words})


def _description_of(argument: str, tool: AnyTool | None) -> str:
    properties = as_function(tool).parameters.get("properties") if tool else None
    schema = properties.get(argument) if isinstance(properties, dict) else None
    return str(schema.get("description", "")) if isinstance(schema, dict) else ""


def _nouns(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(text)} - _VAGUE - _READING
