"""Which rules a turn's calls break, and what the model can do about each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from toolrail.chat.conversation import AnyTool, ToolCall
from toolrail.chat.rules import Language, Rule, matches
from toolrail.pacing import pace
from toolrail.schema.violations import Path, Violation, shown
from toolrail.turn.review import Problem
from toolrail.turn.rules.arguments import are_equal, scalars_in, value_at, values_at, values_of
from toolrail.turn.rules.lookups import lookups_for
from toolrail.turn.rules.past import Past
from toolrail.turn.rules.programs import InnerProblem, program_problems
from toolrail.turn.rules.written_calls import ProgramError
from toolrail.turn.telling import MAX_PROBLEMS_STATED

MAX_NAMED = 3
_SOURCE_NAMES = {"user": "the user", "system": "the system prompt", "results": "a tool's result"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Breach(Problem):
    """A broken rule. Its violation's keyword is the rule's key, and its `limit` the rule."""

    call: ToolCall
    hint: str
    """What the model can do about it."""
    leads_to: tuple[str, ...] = ()
    """The tools that the hint names."""
    open_to_change: tuple[Path, ...] = ()
    """Where a second attempt may write anything else."""
    inner: tuple[InnerProblem, ...] = ()
    """In a program, what is wrong with the calls that it makes."""

    def __str__(self) -> str:
        found = self.violation
        if found.keyword == "from":
            return Problem.__str__(self)
        return f"{self.name} {found.rule}" if found.path else found.rule


class Judge:
    """The rules, applied to calls that would follow a conversation."""

    def __init__(
        self,
        rules: Sequence[Rule],
        past: Past,
        tools: Mapping[str, AnyTool],
        program_tools: Sequence[AnyTool] = (),
    ) -> None:
        self._rules, self._past, self._tools = rules, past, tools
        self._for_programs = {**tools, **{tool.name: tool for tool in program_tools}}

    def breaches(self, calls: Sequence[ToolCall]) -> list[Breach]:
        """The calls of one turn. Each counts towards the limits of the next, unless it fails."""
        found: list[Breach] = []
        passed: list[ToolCall] = []
        for call in calls:
            rules = [rule for rule in self._rules if rule.covers(call.name)]
            values = values_of(call) if rules else {}
            before = [other for other in passed if other.name == call.name]
            own = [each for rule in rules for each in self._of(rule, call, values, before)]
            found += {(each.violation.path, each.hint): each for each in own}.values()
            passed += [] if own else [call]
        return found

    def _of(
        self, rule: Rule, call: ToolCall, values: dict[str, Any], before: list[ToolCall]
    ) -> Iterator[Breach]:
        pace()
        if rule.limit is not None and self._past.count(call.name) + len(before) >= rule.limit:
            said = f"it may be called at most {_times(rule.limit)}"
            said = said if rule.limit else "it may not be called"
            hint = f"{call.name} was not run: {said}. Tell the user."
            yield Breach(call=call, violation=Violation((), "limit", said, values, rule), hint=hint)
        if rule.repeats is not None:
            earlier = map(values_of, [*self._past.recent(call.name, values), *before])
            if sum(are_equal(values, each) for each in earlier) >= rule.repeats:
                said = f"the same call was already made {_times(rule.repeats)}"
                hint = f"Not run: {said}. Go on to the next step, or answer the user."
                violation = Violation((), "repeats", said, values, rule)
                yield Breach(call=call, violation=violation, hint=hint)
        if rule.after and not matches(call.name, rule.after):
            yield from self._out_of_order(rule, rule.after, call, values)
        if rule.differ:
            yield from _equal_arguments(rule, rule.differ, call, values)
        for path, value in values_at(values, rule.argument) if rule.argument else ():
            if rule.sources:
                yield from self._from_nowhere(rule, call, path, value)
            if rule.program and isinstance(value, str):
                yield from self._in_program(rule, rule.program, call, path, value)

    def _in_program(
        self, rule: Rule, language: Language, call: ToolCall, path: Path, code: str
    ) -> Iterator[Breach]:
        try:
            inner = program_problems(code, language, self._for_programs)
            said = "; ".join(map(str, inner[:MAX_PROBLEMS_STATED]))
        except ProgramError as error:
            inner, said = [], f"is not valid {language} ({error})"
        if said:
            yield Breach(
                call=call,
                violation=Violation(path, "program", said, code, rule),
                hint=f"Not run: {rule.argument} {said}.{'' if inner else ' Call again.'}",
                open_to_change=(path,),
                inner=tuple(inner),
            )

    def _out_of_order(
        self, rule: Rule, glob: str, call: ToolCall, values: dict[str, Any]
    ) -> Iterator[Breach]:
        same = {k: each for k in rule.same or () if (each := value_at(values, k)) is not None}
        if self._past.has_succeeded(glob, same):
            return
        names = tuple(name for name in self._tools if matches(name, glob))
        given = ", ".join(f"{key}={shown(value)}" for key, value in same.items())
        needed = " or ".join(names[:MAX_NAMED] or [glob]) + (given and f" with {given}")
        yield Breach(
            call=call,
            violation=Violation((), "after", f"{needed} must succeed first", values, rule),
            hint=f"Call {needed} first." if names else f"Not run: it needs {needed} first.",
            leads_to=names,
        )

    def _from_nowhere(self, rule: Rule, call: ToolCall, at: Path, given: Any) -> Iterator[Breach]:
        """Only the first such value, which is enough to stop the call: a list may be long."""
        sources = rule.sources or []
        for path, value in scalars_in(given, at):
            pace()
            if any(self._past.mentions(value, source) for source in sources):
                continue
            said = f"must come from {' or '.join(_SOURCE_NAMES[each] for each in sources)}"
            name = next(step for step in reversed(path) if isinstance(step, str))
            lookups = lookups_for(name, value, call, self._tools) if "results" in sources else []
            named = tuple(lookups[:MAX_NAMED])
            is_users = self._past.mentions(value, "user")
            way = f"Call {' or '.join(named)} first." if named else "Ask the user for it."
            yield Breach(
                call=call,
                violation=Violation(path, "from", said, value, rule),
                hint=f"Not run: {name} {said}, and {shown(value)} does not. {way}",
                leads_to=named,
                open_to_change=() if is_users else (path,),
            )
            return


def _equal_arguments(
    rule: Rule, names: Sequence[str], call: ToolCall, values: dict[str, Any]
) -> Iterator[Breach]:
    found = {
        name: {
            _items_in(at): (at, each) for at, each in values_at(values, name) if each is not None
        }
        for name in names
    }
    for one, other in combinations(names, 2):
        for items in found[one] | found[other]:
            first, second = (found[name].get(items) or found[name].get(()) for name in (one, other))
            if first and second and are_equal(first[1], second[1]):
                path, value = second
                yield Breach(
                    call=call,
                    violation=Violation(path, "differ", f"must differ from {one}", value, rule),
                    hint=f"{other} must differ from {one}. Call again with the right values.",
                    open_to_change=(first[0], path),
                )


def _items_in(path: Path) -> Path:
    """In a list of edits, each edit's texts are compared with one another."""
    return tuple(step for step in path if isinstance(step, int))


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
