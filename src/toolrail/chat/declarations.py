"""Our own words for what a template can't say: which tools there are, and what they returned."""

from __future__ import annotations

import json
from collections.abc import Sequence

from toolrail.chat.template import Json
from toolrail.formats import Format


def declare_tools(tools: Sequence[Json], format: Format, call_label: str | int) -> str:
    """Introduce the first tools of a conversation, with an example call in the model's format."""
    example = format.render_calls([("function_name", {"parameter_name": "value"}, call_label)])
    return (
        f"You have access to these tools:\n{_listing(tools)}\n\n"
        "When a tool can help with the request, call it by replying in exactly this format, with "
        f"the tool's name and arguments filled in:\n{example.strip(chr(10))}"
    )


def declare_more_tools(tools: Sequence[Json]) -> str:
    return f"You now also have access to these tools, called in the same way:\n{_listing(tools)}"


def withdraw_tools(names: Sequence[str]) -> str:
    return f"These tools are no longer available: {', '.join(names)}."


def quote_result(name: str | None, text: str) -> str:
    return f"{f'The tool {name}' if name else 'A tool'} returned:\n{text}"


def _listing(tools: Sequence[Json]) -> str:
    return "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
