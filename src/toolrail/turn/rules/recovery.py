"""What can be delivered of a turn that broke a rule, without changing what the model meant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from toolrail.chat.conversation import AnyTool, ToolCall, as_function
from toolrail.chat.rules import matches
from toolrail.schema.violations import Path, Violation
from toolrail.turn.corrections import grafted, was_asked_for
from toolrail.turn.provenance import Provenance
from toolrail.turn.rules.arguments import are_equal, places_in, scalars_in, values_at, values_of
from toolrail.turn.rules.breaches import Breach
from toolrail.turn.rules.lookups import only_reads
from toolrail.turn.rules.past import Past
from toolrail.turn.rules.programs import calls_in
from toolrail.turn.rules.written_calls import ProgramError
from toolrail.turn.spelling import is_respelled

MAX_LOOKUPS = 3
"""After this many calls of one tool for one user message, the model is no longer held to it."""


def calls_that_come_first(calls: Sequence[ToolCall], breaches: Sequence[Breach]) -> list[ToolCall]:
    """Those that can go ahead at once, where another only repeats one or needs their results."""
    refused = {breach.call for breach in breaches}
    passed = [call for call in calls if call not in refused]
    if refused == {each.call for each in breaches if each.violation.keyword == "repeats"}:
        return passed
    early = breaches[0].call
    own = [each for each in breaches if each.call == early]
    before = passed[: calls.index(early)]
    named = {name for each in own for name in each.leads_to}
    for ahead in (before, [*before, *(c for c in passed[len(before) :] if c.name in named)]):
        if all(_waits_for(ahead, each) for each in own):
            return ahead
    return []


def _waits_for(calls: Sequence[ToolCall], breach: Breach) -> bool:
    rule, keyword = breach.violation.limit, breach.violation.keyword
    if keyword == "after":
        return any(matches(call.name, rule.after) for call in calls)
    is_other = any(call.name != breach.call.name for call in calls)
    return keyword == "from" and "results" in rule.sources and is_other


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


def lookups_left(
    breaches: Sequence[Breach], tools: Mapping[str, AnyTool], past: Past
) -> tuple[str, ...]:
    """The tools that the first refused call waits for, if they only read and are all it needs."""
    ways = [each.leads_to for each in breaches if each.call == breaches[0].call]
    named = [name for names in ways for name in names] if all(ways) else []
    readers = (name for name in named if name in tools and only_reads(as_function(tools[name])))
    return tuple(n for n in dict.fromkeys(readers) if len(past.recent(n, {})) < MAX_LOOKUPS)


def is_idle(lookup: ToolCall, past: Past, sources: Provenance) -> bool:
    """Whether a call that masks drew out has been made already, or has a made-up value."""
    values = values_of(lookup)
    is_repeat = any(_is_same(lookup, old) for old in past.recent(lookup.name, values))
    return is_repeat or not all(sources.has(value) for _, value in scalars_in(values, ()))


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

    def is_free(path: Path) -> bool:
        return any(path[:length] in free for length in range(1, len(path) + 1))

    if _flags(before, is_free) != _flags(after, is_free):
        return False
    for key, was in before.items():
        if is_free((key,)) or are_equal(was, now := after.get(key)) or is_respelled(was, now):
            continue
        kept = dict(scalars_in(now, (key,)))
        listed = {(path[:-1], value) for path, value in kept.items() if type(path[-1]) is int}
        for path, value in scalars_in(was, (key,)):
            is_kept = (path[:-1], value) in listed or is_respelled(value, kept.get(path))
            if not (is_kept or is_free(path)) and sources.has(value):
                return False
    return all(_keeps_values(each, after, tools, sources) for each in breaches if each.inner)


def _flags(values: object, is_free: Callable[[Path], bool]) -> dict[Path, bool]:
    """Nothing shows whether a flag was asked for, so none may change."""
    return {at: each for at, each in places_in(values) if type(each) is bool and not is_free(at)}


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
