"""Which items a stage trains on, and in what order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

from toolrail.files import Json
from toolrail.tune.items import Answer, Axis, Item
from toolrail.tune.training.settings import Calls

T = TypeVar("T")


def schedule(
    sets: Mapping[Axis, Sequence[Item]],
    weights: Mapping[Axis, int],
    count: int,
    calls: Calls,
    random: Random,
) -> list[Item]:
    """`count` items, from the axes in proportion to their weights."""
    groups, taken, total = [], 0, sum(weights.values())
    for axis, weight in weights.items():
        size = count * (taken + weight) // total - count * taken // total
        taken += weight
        items = sets[axis]
        is_mixed = axis == "calls"
        groups.append(mixed(items, size, calls, random) if is_mixed else _draw(items, size, random))
    return _spread(groups)


def mixed(items: Sequence[Item], count: int, settings: Calls, random: Random) -> list[Item]:
    """The fix for over-calling: a set share of the targets are text, whatever the traffic's is.

    Some are calls with their tool taken away. If the traffic has no text targets, all are.
    """
    calling = [item for item in items if item.wants_call]
    declining = [item for item in items if not item.wants_call]
    if not calling:
        return _draw(declining, count, random)
    texts = round(count * settings.text_share)
    refusals = round(texts * settings.refusal_share) if declining else texts
    tools = {_name(tool): tool for item in items for tool in item.request.get("tools") or ()}
    refused = [
        without_its_tools(item, list(tools.values()), settings.refusal, random)
        for item in _draw(calling, refusals, random)
    ]
    kept = _draw(calling, count - texts, random), _draw(declining, texts - refusals, random)
    return _spread([*kept, refused])


def without_its_tools(item: Item, others: Sequence[Json], refusal: str, random: Random) -> Item:
    """The request without the tools that answer it. If that leaves none, it gets another."""
    needed = {call.name for call in item.reference.calls} if item.reference else set()

    def remaining(tools: Sequence[Json] | None) -> list[Json]:
        return [tool for tool in tools or () if _name(tool) not in needed]

    messages = [
        {**message, "tools": remaining(message["tools"])} if message.get("tools") else message
        for message in item.request["messages"]
    ]
    tools, spare = remaining(item.request.get("tools")), remaining(others)
    if spare and not tools and not any(message.get("tools") for message in messages):
        tools = [random.choice(spare)]
    request = {**item.request, "messages": messages, "tools": tools, "tool_choice": "auto"}
    return Item(
        id=f"{item.id} without its tools",
        axis="calls",
        request=request,
        reference=Answer(content=refusal),
    )


def _name(tool: Json) -> str:
    return str((tool.get("function") or tool.get("custom") or tool).get("name"))


def _draw(items: Sequence[T], count: int, random: Random) -> list[T]:
    """Each item once before any twice."""
    drawn: list[T] = []
    while len(drawn) < count:
        drawn += random.sample(items, min(len(items), count - len(drawn)))
    return drawn


def _spread(groups: Sequence[Sequence[T]]) -> list[T]:
    """Interleaved evenly, so that every batch has about the mix of the whole."""
    placed = [((n + 0.5) / len(group), each) for group in groups for n, each in enumerate(group)]
    return [each for _, each in sorted(placed, key=lambda pair: pair[0])]
