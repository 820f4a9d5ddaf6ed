"""Our own words for what a template can't say: which tools there are, and what they returned."""

from __future__ import annotations

from collections.abc import Sequence

from toolrail import exact_json
from toolrail.chat.shortening import shortened
from toolrail.chat.template import Json
from toolrail.formats import Format
from toolrail.schema.quirks import with_plain_root
from toolrail.schema.tools import Tool


def function_json(tool: Tool) -> Json:
    """The definition that a prompt shows."""
    description = {} if tool.description is None else {"description": tool.description}
    parameters = shortened(with_plain_root(tool.parameters), tool.name)
    return {"name": tool.name, **description, "parameters": parameters}


def declare_tools(
    tools: Sequence[Json], format: Format, call_label: str | int, *, more: bool
) -> str:
    """List tools, with an example call in the model's format.

    Without both the tags and the example, a small model repeats a late list instead of using it.
    """
    listing = "\n".join(exact_json.dumps(tool, ensure_ascii=False) for tool in tools)
    example = format.render_calls([("function_name", {"parameter_name": "value"}, call_label)])
    return (
        f"You {'now also ' if more else ''}have access to these tools:\n"
        f"<tools>\n{listing}\n</tools>\n\n"
        "When a tool can help with the request, call it by replying in exactly this format, with "
        f"the tool's name and arguments filled in:\n{example.strip(chr(10))}"
    )


def withdraw_tools(names: Sequence[str]) -> str:
    return f"These tools are no longer available: {', '.join(names)}."


def quote_result(name: str | None, text: str) -> str:
    return f"{f'The tool {name}' if name else 'A tool'} returned:\n{text}"
