"""What can be delivered of a turn that broke a rule, without changing what the model meant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from toolrail.chat.conversation import AnyTool, ToolCall, as_function
from toolrail.chat.rules import matches
from toolrail.schema.violations import Violation
from toolrail.turn.corrections import grafted, was_asked_for
from toolrail.turn.provenance import Provenance
from toolrail.turn.rules.arguments import are_equal, scalars_in, values_at, values_of
from toolrail.turn.rules.breaches import Breach
from toolrail.turn.rules.programs import calls_in
from toolrail.turn.rules.written_calls import ProgramError
from toolrail.turn.spelling import is_respelled


def calls_that_come_first(calls: Sequence[ToolCall], breaches: Sequence[Breach]) -> list[ToolCall]:
    """Where a call only came too early for another's result, those before it can go ahead."""
    early = breaches[0].call
    before = list(calls[: calls.index(early)])

    def waits(breach: Breach) -> bool:
        rule, keyword = breach.violation.limit, breach.violation.keyword
        if keyword == "after":
            return any(matches(call.name, rule.after) for call in before)
        is_other = any(call.name != early.name for call in before)
        return keyword == "from" and "results" in rule.sources and is_other

    return before if all(waits(each) for each in breaches if each.call == early) else []


def recovered(
    first: Sequence[ToolCall],
    breaches: Sequence[Breach],
    second: Sequence[ToolCall],
    tools: Mapping[str, AnyTool],
    sources: Provenance,
) -> list[ToolCall]:
    """The first attempt's calls, with each refused one mended by the second. Empty if one isn't.

    A call may also give way to a step that its hint asked for. Those after it then wait too.
    """
    refused = {call: [each for each in breaches if each.call == call] for call in first}
    passed = [call for call in first if not refused[call]]
    new = [call for call in second if not any(_is_same(call, old) for old in passed)]
    calls, is_free = [], False
    for call, own in refused.items():
        named = {name for each in own for name in each.leads_to}
        steps = [each for each in new if each.name in named]
        mended = next((each for each in new if _mends(call, own, each, tools, sources)), None)
        if not own:
            calls.append(call)
        elif any(each.violation.keyword == "repeats" for each in own):
            is_free = True  # It has run already, so nothing that was asked for is lost.
        elif mended and not steps:
            calls.append(mended)
            new.remove(mended)
        else:
            steps = steps or [each for each in new if as_function(tools[each.name]).read_only]
            return [*calls, *steps] if steps else []
    return [*calls, *new] if is_free else calls


def _is_same(one: ToolCall, other: ToolCall) -> bool:
    return one.name == other.name and are_equal(values_of(one), values_of(other))


def _mends(
    old: ToolCall,
    breaches: Sequence[Breach],
    new: ToolCall,
    tools: Mapping[str, AnyTool],
    sources: Provenance,
) -> bool:
    """Whether `new` is the same call, changed only where a rule or nobody at all asked for it."""
    if new.name != old.name:
        return False
    before, after = values_of(old), values_of(new)
    free = {path for breach in breaches for path in breach.open_to_change}
    for key in before.keys() | after.keys():
        was, now = before.get(key), after.get(key)
        if (key,) in free or are_equal(was, now) or is_respelled(was, now):
            continue
        if isinstance(was, bool) or isinstance(now, bool):
            return False
        kept = dict(scalars_in(now, (key,)))
        for path, value in scalars_in(was, (key,)):
            is_free = any(path[:length] in free for length in range(1, len(path) + 1))
            if not (is_free or is_respelled(value, kept.get(path)) or not sources.has(value)):
                return False
    return all(_keeps_values(each, after, tools, sources) for each in breaches if each.inner)


def _keeps_values(
    breach: Breach, values: Mapping[str, object], tools: Mapping[str, AnyTool], sources: Provenance
) -> bool:
    """In a program as outside one, 100 for the 250 that was asked for is another call."""
    rule = breach.violation.limit
    code = dict(values_at(values, rule.argument)).get(breach.violation.path)
    try:
        rewritten = [each.call for each in calls_in(str(code), rule.program, tools)]
    except ProgramError:
        return False
    refused: dict[ToolCall, list[Violation]] = {}
    for problem in breach.inner:
        refused.setdefault(problem.call, []).append(problem.violation)
    return all(
        any(
            new.name == old.name and grafted(old.arguments, found, new.arguments, sources)
            for new in rewritten
        )
        for old, found in refused.items()
        if any(was_asked_for(each, sources) for each in found)
    )
