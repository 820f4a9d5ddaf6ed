"""What follows a turn whose calls fit their schemas: the rules are its last review."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import ToolCall
from toolrail.chat.errors import RequestError
from toolrail.chat.request import Attempt, ToolChoice, TurnRequest
from toolrail.chat.turn import Finished
from toolrail.schema.violations import Violation
from toolrail.turn.findings import usable_tools
from toolrail.turn.outcomes import as_conflicts, conflict_error, declined, tokens_of
from toolrail.turn.policy import MAX_TELLS, Policy, Step
from toolrail.turn.provenance import Provenance
from toolrail.turn.review import Problem
from toolrail.turn.rules.arguments import values_of
from toolrail.turn.rules.breaches import MAX_NAMED, Breach, Judge
from toolrail.turn.rules.fit import notes_on_unfit
from toolrail.turn.rules.past import Past
from toolrail.turn.rules.recovery import calls_that_come_first, is_idle, lookups_left, recovered
from toolrail.turn.search.loading import with_loaded
from toolrail.turn.telling import MAX_PROBLEMS_STATED, told


class RulePolicy:
    """Stands in for a `Policy`, and starts a new one each time that the model is told of a rule."""

    def __init__(self, request: TurnRequest, max_retries: int, sources: Provenance) -> None:
        self._request = self._last = request
        self._max_retries, self._sources = max_retries, sources
        self._schemas = Policy(request, max_retries, sources)
        self._turns: list[Finished] = []
        self._calls: Sequence[ToolCall] = ()
        self._breaches: list[Breach] = []  # Those of `_calls`, of which the model was told last.
        self._told: list[Breach] = []
        self._past = Past(request.conversation.messages)
        self._words: Finished | None = None  # The attempt in which the model gave up.
        self._is_looking_up = False

    def first_request(self) -> TurnRequest:
        return self._schemas.first_request()

    @property
    def shows_attempt(self) -> bool:
        return not self._turns and self._schemas.shows_attempt

    def is_clean(self, turn: Finished) -> bool:
        return False

    def after(self, turn: Finished) -> Step:
        try:
            step = turn if self._schemas.is_clean(turn) else self._schemas.after(turn)
        except RequestError as error:
            return self._give_up(error)
        return self._judge(step) if isinstance(step, Finished) else step

    def after_error(self, error: RequestError) -> Step:
        try:
            step = self._schemas.after_error(error)
        except RequestError as error:
            return self._give_up(error)
        return self._judge(step) if isinstance(step, Finished) else step

    def _give_up(self, error: RequestError) -> Finished:
        """A failure of the attempt that we added must not hide the broken rule."""
        if self._turns and error.status in (400, 413, 422):
            return self._decline()
        raise error

    def _judge(self, turn: Finished) -> Step:
        self._turns.append(turn)
        calls: Sequence[ToolCall] = turn.message.calls
        for_programs = self._request.program_tools
        tools = usable_tools(turn, self._request) | {tool.name: tool for tool in for_programs}
        if self._breaches:
            if not calls:
                self._words = self._words or turn
                return self._look_up()
            if not (calls := recovered(self._calls, self._breaches, calls, tools, self._sources)):
                return self._look_up()
        offered = self._request.conversation.offered_tools()
        breaches = Judge(self._request.all_rules, self._past, offered, for_programs).breaches(calls)
        idle = (is_idle(call, self._past, self._sources) for call in turn.message.calls)
        if self._is_looking_up and (breaches or any(idle)):
            return self._decline()
        if not breaches:
            return self._deliver(calls)
        self._calls, self._breaches = calls, breaches
        self._told += breaches
        if self._request.options.conflict_policy == "error":
            raise conflict_error(breaches)
        if ahead := calls_that_come_first(calls, breaches):
            return self._deliver(ahead)
        message = replace(turn.message, calls=tuple(calls))
        named = (name for breach in breaches for name in breach.leads_to[:MAX_NAMED])
        self._last = told(with_loaded(self._last, named), message, breaches, _hints)
        if len(self._turns) > min(MAX_TELLS, self._max_retries):
            return self._look_up()
        return self._ask(self._last)

    def _look_up(self) -> Step:
        """Told to look something up, a small model apologises. Masks have it try instead."""
        tools = usable_tools(self._turns[0], self._request)
        names = lookups_left(self._breaches, tools, self._past)
        if self._is_looking_up or not names or len(self._turns) > self._max_retries:
            return self._decline()
        self._is_looking_up = True
        choice = ToolChoice("required", names)
        return self._ask(replace(self._last, tool_choice=choice, attempt=Attempt(masked=True)))

    def _ask(self, request: TurnRequest) -> TurnRequest:
        self._schemas = Policy(request, self._max_retries, self._sources)
        return self._schemas.first_request()

    def _deliver(self, calls: Sequence[ToolCall]) -> Finished:
        first = self._turns[0]
        if self._told:
            first = replace(first, message=replace(first.message, calls=tuple(calls)), logprobs=())
        return self._reported(first, as_conflicts(self._told, "corrected") + self._put_off(calls))

    def _put_off(self, delivered: Sequence[ToolCall]) -> list[Conflict]:
        """The calls that broke no rule, and are held back with one before them that did."""
        settled = {*delivered, *(breach.call for breach in self._told)}
        said = "it must wait for the call before it"
        waiting = (call for call in self._turns[0].message.calls if call not in settled)
        problems = [Problem(c, Violation((), "after", said, values_of(c))) for c in waiting]
        return as_conflicts(problems, "declined")

    def _decline(self) -> Finished:
        first = self._turns[0]
        turn = declined(self._request, first, self._breaches, self._words)
        if sent := tuple(takewhile(self._is_sent_at_once, first.message.calls)):
            turn = replace(turn, message=replace(turn.message, calls=sent), reason="tool_calls")
        return self._reported(turn, as_conflicts(self._told, "declined"))

    def _is_sent_at_once(self, call: ToolCall) -> bool:
        """Such a call can't be taken back."""
        return self._request.streams_eagerly(call.name)

    def _reported(self, turn: Finished, conflicts: list[Conflict]) -> Finished:
        reports = [each.report for each in self._turns]
        spent = sum((tokens_of(each.usage) for each in self._turns), Counter[str]())
        spent = sum((Counter(report.discarded) for report in reports), spent)
        earlier = [conflict for report in reports for conflict in report.conflicts]
        report = replace(
            turn.report,
            notes=(*turn.report.notes, *notes_on_unfit(self._request)),
            conflicts=(*earlier, *(c for i, c in enumerate(conflicts) if c not in conflicts[:i])),
            retries=len(reports) - 1 + sum(report.retries for report in reports),
            discarded=dict(spent - tokens_of(turn.usage)),
            budget_forced=any(report.budget_forced for report in reports),
            budget_forced_calls=sum((report.budget_forced_calls for report in reports), ()),
            pressure={id: each for report in reports for id, each in report.pressure.items()},
        )
        return replace(turn, report=report)


def _hints(breaches: Sequence[Breach]) -> str:
    return " ".join(dict.fromkeys(breach.hint for breach in breaches[:MAX_PROBLEMS_STATED]))
