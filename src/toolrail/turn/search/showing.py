"""What the model sees: the search tool, its results, and only the tools that are loaded."""

from __future__ import annotations

from collections.abc import Iterable

from toolrail import exact_json
from toolrail.apis.offer import Offer
from toolrail.chat.conversation import (
    Assistant,
    Conversation,
    Message,
    Search,
    ToolCall,
    ToolChange,
    ToolResult,
)
from toolrail.chat.request import Deferral
from toolrail.pacing import pace
from toolrail.schema import Tool

ERRORS = {
    "invalid_tool_input": "That can't be searched for. Try a few plain words.",
    "execution_time_exceeded": "That pattern takes too long. Try a few plain words.",
    "too_many_requests": "No more searches. Use the tools that you have, or answer in words.",
}


def search_tool(deferral: Deferral) -> Tool:
    wanted = "A regular expression for" if deferral.by_pattern else "A few keywords from"
    text = {"type": "string", "description": f"{wanted} the tool's name or description."}
    parameters = {"type": "object", "properties": {deferral.key: text}, "required": [deferral.key]}
    about = "Load more tools. Use it only if you need a tool and none of the others fits."
    return Tool(deferral.search_name, about, parameters)


def as_shown(conversation: Conversation, deferral: Deferral) -> Conversation:
    """Each deferred tool comes where it is first found or called, so earlier text never changes."""
    deferred = {tool.name: tool for tool in conversation.tools if tool.name in deferral.names}
    at_start = tuple(tool for tool in conversation.tools if tool.name not in deferred)
    offer, shown = Offer(at_start), list[Message]()

    def load(names: Iterable[str]) -> list[ToolChange]:
        return offer.add(deferred[name] for name in names if name in deferred)

    for message in conversation.messages:
        pace()
        match message:
            case ToolChange(search=Search() as search):
                shown += [] if search.is_exact else _as_call(search, deferral.search_name)
                shown += load(search.found)
            case ToolChange(added, removed):
                for name in removed:
                    deferred.pop(name, None)
                    shown += offer.remove(name)
                shown += offer.add(added)
            case Assistant(calls=calls):
                if changes := load(call.name for call in calls):
                    at = len(shown)  # A turn may come in parts, and nothing must divide them.
                    while at and isinstance(shown[at - 1], Assistant):
                        at -= 1
                    shown[at:at] = changes
                shown.append(message)
            case _:
                shown.append(message)
    return Conversation(tuple(shown), at_start)


def _as_call(search: Search, name: str) -> list[Message]:
    """Only the model sees its searches as calls. To reviews and rules they are none."""
    call = ToolCall(search.id, name, exact_json.dumps(search.arguments, ensure_ascii=False))
    return [Assistant(calls=(call,)), ToolResult(search.id, _result(search))]


def _result(search: Search) -> str:
    if search.error:
        return ERRORS.get(search.error, "The search failed.")
    return f"Tools loaded: {', '.join(search.found)}" if search.found else "No tool matches."
