"""Rules that the log's good runs obey.

A run is what the model does from a user's message to its answer. It is good if it gets that far
and no tool returns an error.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from toolrail.chat.conversation import Assistant, Conversation, ToolResult, User
from toolrail.chat.history import is_error
from toolrail.chat.rules import Rule
from toolrail.evals.audit.conduct import MAX_REPEATS, SOURCES, Conduct, conduct_of

MIN_RUNS = 5
MAX_EXCEPTIONS = 0.1
"""A loop or an id from nowhere is a fault even where no tool noticed, unless it is this common."""
REPEATS_TRIED = (2, 5, MAX_REPEATS)


@dataclass(frozen=True, slots=True)
class Proposal:
    rule: Rule
    good_runs: int
    """Those that the rule covers, and that obey it."""
    stopped_calls: int
    """Valid calls, anywhere in the log, that break it."""


def good_run_before_answer(conversation: Conversation) -> list[Conduct]:
    """Its calls, or none if it isn't good."""
    messages, tools = conversation.messages, conversation.offered_tools()
    start = max((at for at, each in enumerate(messages) if isinstance(each, User)), default=0)
    if any(isinstance(each, ToolResult) and is_error(each) for each in messages[start:]):
        return []
    return [
        conduct
        for at, message in enumerate(messages[start:], start)
        if isinstance(message, Assistant) and message.calls
        for conduct in conduct_of(message.calls, messages[:at], tools)
        if conduct
    ]


class Evidence:
    """For each rule that could be proposed, how many good runs it covers and how many obey it."""

    def __init__(self) -> None:
        self.good_runs = 0
        self._within_repeats: Counter[int] = Counter()
        self._with_id: Counter[tuple[str, str]] = Counter()
        self._with_known_id: Counter[tuple[str, str]] = Counter()
        self._with_tool: Counter[str] = Counter()
        self._after_lookup: Counter[tuple[str, str, str]] = Counter()

    def add(self, run: Sequence[Conduct]) -> None:
        self.good_runs += 1
        most = max(call.repeats for call in run)
        self._within_repeats.update(limit for limit in REPEATS_TRIED if most < limit)
        for tool in {call.tool for call in run}:
            calls = [call for call in run if call.tool == tool]
            ids = {name for call in calls for name in call.ids}
            unknown = {name for call in calls for name in call.from_nowhere}
            lookups = frozenset.intersection(*(call.looked_up for call in calls))
            self._with_tool[tool] += 1
            self._with_id.update((tool, name) for name in ids)
            self._with_known_id.update((tool, name) for name in ids - unknown)
            self._after_lookup.update((tool, *lookup) for lookup in lookups)

    def rules(self) -> Iterator[tuple[Rule, int]]:
        """Each with the good runs that obey it."""
        for limit in REPEATS_TRIED:
            if _is_usual(runs := self._within_repeats[limit], self.good_runs):
                yield Rule(tool="*", repeats=limit), runs
                break
        for (tool, name), runs in sorted(self._with_known_id.items()):
            if _is_usual(runs, self._with_id[tool, name]):
                yield from _rule(runs, {"tool": tool, "argument": name, "from": SOURCES})
        for (tool, name, reader), runs in sorted(self._after_lookup.items()):
            if MIN_RUNS <= runs == self._with_tool[tool]:
                yield from _rule(runs, {"tool": tool, "after": reader, "same": name})


def _is_usual(obeying: int, covered: int) -> bool:
    return obeying >= MIN_RUNS and covered - obeying <= MAX_EXCEPTIONS * covered


def _rule(runs: int, table: dict[str, object]) -> Iterator[tuple[Rule, int]]:
    with suppress(ValueError):  # A name can be too long for a rule.
        yield Rule.model_validate(table), runs


def breaks(call: Conduct, rule: Rule) -> bool:
    if rule.repeats:
        return call.repeats >= rule.repeats
    if rule.tool != call.tool:
        return False
    if rule.same:
        return rule.same[0] in call.required_ids and (*rule.same, rule.after) not in call.looked_up
    return rule.argument in call.from_nowhere


def rules_file(proposals: Sequence[Proposal]) -> str:
    lines = ["# Proposed by `toolrail audit`. Read each before you give this file to --rules."]
    for each in proposals:
        said = f"Good runs that obey it: {each.good_runs}. Calls it stops: {each.stopped_calls}."
        table = each.rule.model_dump(exclude_none=True)
        # JSON's strings, numbers and lists are TOML's too, except for a bare DEL.
        pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
        lines += ["", f"# {said}", "[[rule]]", *(pair.replace("\x7f", r"\u007f") for pair in pairs)]
    return "\n".join([*lines, ""])
