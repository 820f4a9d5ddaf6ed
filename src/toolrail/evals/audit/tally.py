"""The audit's counts, which take the same memory for a log of any size."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from toolrail.chat.conversation import ToolCall, User
from toolrail.chat.errors import RequestError
from toolrail.chat.rules import Rule
from toolrail.errors import SchemaError
from toolrail.evals.audit.conduct import Conduct, conduct_of
from toolrail.evals.audit.proposals import Evidence, Proposal, breaks, good_run_before_answer
from toolrail.evals.audit.validity import Validity, tool_name, validity_of
from toolrail.evals.page import MAX_EXAMPLE_LENGTH
from toolrail.evals.replies import holds_markup
from toolrail.evals.statistics import fields, wilson
from toolrail.evals.verify.metrics import TASK_CALLS
from toolrail.files import Json
from toolrail.logs.neutral import gap_in
from toolrail.logs.turns import Turn
from toolrail.schema.violations import shortened

K = TypeVar("K", bound=Hashable)

MAX_NAMES = 10_000
"""Of tools, models and faults each. A model can invent names without end."""
OTHERS = "(others)"
EXAMPLES_SHOWN = 5
COUNTS = ("calls", "invalid_calls", "repeated_calls", "ids_from_nowhere")
TREATMENTS = ("repaired", "redrawn", "told", "stopped")
NOT_JUDGED = ("calls_left_in_text", "cut_calls", "calls_to_broken_schemas", "calls_without_history")


class Tally:
    def __init__(self, *, keeps_text: bool) -> None:
        self.examples: dict[str, list[dict[str, str]]] = defaultdict(list)
        self.first_places: dict[tuple[str, str, str], str] = {}
        self.totals: Counter[str] = Counter()
        self._keeps_text = keeps_text
        self._by_tool: dict[str, Counter[str]] = defaultdict(Counter)
        self._by_model: dict[str, Counter[str]] = defaultdict(Counter)
        self._by_keyword: Counter[str] = Counter()
        self._faults: Counter[tuple[str, str, str]] = Counter()
        self._unknown_ids: Counter[tuple[str, str]] = Counter()
        self._conflicts: Counter[str] = Counter()
        self._valid_conduct: Counter[Conduct] = Counter()
        self._evidence = Evidence()

    def add(self, turn: Turn) -> None:
        conversation, is_whole = turn.request.conversation, not gap_in(turn.row)
        self.totals["turns"] += 1
        self._conflicts.update(conflict.outcome for conflict in turn.conflicts)
        is_answer = not turn.message.calls and turn.finish_reason != "length"
        if holds_markup(turn.message.text):
            self.totals["calls_left_in_text"] += 1
        elif is_whole and is_answer and (run := good_run_before_answer(conversation)):
            self._evidence.add(run)
        judged = [
            (call, found) for call in turn.message.calls if (found := self._judge(call, turn))
        ]
        conduct: list[Conduct | None] = [None] * len(judged)
        if not is_whole:
            self.totals["calls_without_history"] += len(judged)
        elif judged:
            calls = [found.call for _, found in judged]
            conduct = conduct_of(calls, conversation.messages, conversation.offered_tools())
        for (call, found), each in zip(judged, conduct, strict=True):
            self._add_call(turn, call, found, each)

    def _judge(self, call: ToolCall, turn: Turn) -> Validity | None:
        try:
            found = validity_of(call, turn.request)
        except (SchemaError, RequestError):
            self.totals["calls_to_broken_schemas"] += 1
            return None
        is_last = call is turn.message.calls[-1]
        if found.treatment == "redrawn" and turn.finish_reason == "length" and is_last:
            self.totals["cut_calls"] += 1
            return None
        return found

    def _add_call(
        self, turn: Turn, call: ToolCall, found: Validity, conduct: Conduct | None
    ) -> None:
        tool = _within(self._by_tool, tool_name(call, turn.request), OTHERS)
        model = _within(self._by_model, turn.row.model or "(not logged)", OTHERS)
        counted = ["calls"]
        if found.treatment:
            counted += ["invalid_calls", found.treatment]
            self._add_faults(turn, call, tool, found)
        elif conduct:
            self._valid_conduct[conduct] += 1
        if conduct and conduct.repeats:
            counted.append("repeated_calls")
            self._show("repeated_calls", turn, call, [f"identical calls before: {conduct.repeats}"])
        if conduct and conduct.from_nowhere:
            counted.append("ids_from_nowhere")
            self._unknown_ids.update((tool, name) for name in conduct.from_nowhere)
            unknown = (f"no earlier message holds this {name}" for name in conduct.from_nowhere)
            self._show("ids_from_nowhere", turn, call, sorted(unknown))
        for counts in (self.totals, self._by_tool[tool], self._by_model[model]):
            counts.update(counted)

    def _add_faults(self, turn: Turn, call: ToolCall, tool: str, found: Validity) -> None:
        for keyword in {keyword for keyword, _ in found.faults}:
            self._by_keyword[keyword] += 1
            self._show(keyword, turn, call, found.problems)
        for keyword, argument in found.faults:
            fault = _within(self._faults, (tool, argument, keyword), (OTHERS, "", keyword))
            self._faults[fault] += 1
            self.first_places.setdefault(fault, turn.row.place.brief)

    def _show(self, kind: str, turn: Turn, call: ToolCall, problems: Iterable[object]) -> None:
        if not self._keeps_text or len(self.examples[kind]) == EXAMPLES_SHOWN:
            return
        asked = [m.text for m in turn.request.conversation.messages if isinstance(m, User)]
        example = {
            "Row": turn.row.place.brief,
            "User": shortened("".join(asked[-1:])),
            "Call": f"{call.name}({call.arguments})"[: MAX_EXAMPLE_LENGTH + 1],
            "Fault": "; ".join(map(str, problems)),
        }
        self.examples[kind].append(example)

    def proposals(self) -> list[Proposal]:
        rules = self._evidence.rules()
        return [Proposal(rule, runs, self._stopped_by([rule])) for rule, runs in rules]

    def _stopped_by(self, rules: list[Rule]) -> int:
        calls = self._valid_conduct.items()
        return sum(count for call, count in calls if any(breaks(call, rule) for rule in rules))

    def summary(self, proposals: list[Proposal]) -> Json:
        totals = self.totals + Counter(stopped=self._stopped_by([p.rule for p in proposals]))
        return {
            "turns": totals["turns"],
            **_figures(totals),
            "toolrail_would_have": {name: totals[name] for name in TREATMENTS},
            **{name: totals[name] for name in NOT_JUDGED},
            "by_keyword": dict(_commonest(self._by_keyword)),
            "by_tool": _parts(self._by_tool),
            "by_model": _parts(self._by_model),
            "faults": [
                {"tool": tool, "argument": argument, "keyword": keyword, "calls": count}
                for (tool, argument, keyword), count in _commonest(self._faults)
            ],
            "ids": [
                {"tool": tool, "argument": argument, "from_nowhere": count}
                for (tool, argument), count in _commonest(self._unknown_ids)
            ],
            "conflicts": dict(_commonest(self._conflicts)),
            "good_runs": self._evidence.good_runs,
            "proposed_rules": [
                {
                    "rule": each.rule.model_dump(exclude_none=True),
                    "good_runs": each.good_runs,
                    "stopped_calls": each.stopped_calls,
                }
                for each in proposals
            ],
        }


def _within(counted: Mapping[K, object], name: K, others: K) -> K:
    return name if name in counted or len(counted) < MAX_NAMES else others


def _commonest(counts: Counter[K]) -> list[tuple[K, int]]:
    """Ties go by name, so that the order of a log's rows changes nothing."""
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


def _parts(parts: Mapping[str, Counter[str]]) -> Json:
    worst_first = sorted(parts, key=lambda n: (-parts[n]["invalid_calls"], -parts[n]["calls"], n))
    return {name: _figures(parts[name]) for name in worst_first}


def _figures(counts: Counter[str]) -> Json:
    calls, invalid = counts["calls"], counts["invalid_calls"]
    valid = wilson(calls - invalid, calls)
    task = valid and valid.map(lambda share: share**TASK_CALLS)
    rates = fields(invalid_rate=wilson(invalid, calls), clean_50_call_task=task)
    return {**{name: counts[name] for name in COUNTS}, **rates}
