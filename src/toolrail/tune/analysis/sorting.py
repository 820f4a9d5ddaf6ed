"""Each case's axis, the errors in its answers, and what can be learnt from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolrail.chat.conflicts import Conflict
from toolrail.chat.conversation import Assistant, ToolResult
from toolrail.evals.judging import Fault
from toolrail.evals.replies import Reply
from toolrail.evals.verify import verdicts
from toolrail.evals.wire_faults import WIRE_FAULTS
from toolrail.tune.analysis import conflicts
from toolrail.tune.analysis.cases import Case, call_key
from toolrail.tune.analysis.traffic import Exchange
from toolrail.tune.instructions import Check
from toolrail.tune.items import Answer, AnswerCall, Axis, Item
from toolrail.tune.verifiers import call_score

MEANINGS = {
    **verdicts.MEANINGS,
    **conflicts.MEANINGS,
    "empty": "The answer has neither text nor a call",
    "cut": "The token limit ended the answer",
    "budget_forced": "The token budget closed the call",
    "tool_error": "A later turn shows that the tool answered with an error",
    "broken_instruction": "The text breaks an instruction of the prompt",
    "over_call": "There is a call, and the reference has none",
    "missed_call": "The reference has a call, and there is none",
    "wrong_tool": "The tools called are not the reference's",
    "wrong_arguments": "The tools are the reference's, and the arguments are not",
    "worse_than_reference": "The judge prefers the reference",
}
NO_CALL = "no call"
LONG_PROMPT = 1000
"""Characters in the last message."""

# These are the fault of the request or of the server, and no training mends them.
_NOT_THE_MODELS = ("moonshot_only", "wrong_finish_reason", "broken_schema", *WIRE_FAULTS)


@dataclass(slots=True)
class Finding:
    exchange: Exchange
    faults: list[Fault]

    @property
    def is_good(self) -> bool:
        return _delivers_well(self.faults)


@dataclass(frozen=True, slots=True)
class Pair:
    chosen: Reply
    rejected: Reply
    fault: Fault


@dataclass(slots=True)
class Sorted:
    case: Case
    axis: Axis
    stratum: str
    findings: list[Finding]
    labelled: bool
    """Whether its good answer is a reference, and not just one without a visible fault."""
    item: Item | None
    pair: Pair | None


def sort_case(case: Case) -> Sorted:
    checks, wishes = case.checks(), conflicts.forbidden_wishes(case)
    bounds = conflicts.bounds_among(wishes)
    references = [Finding(each, _faults(case, checks, each, bounds)) for each in case.references]
    if label := _commonest(references):
        wishes = bounds
    findings = [
        Finding(each, _faults(case, checks, each, wishes, label)) for each in case.exchanges
    ]
    good = label or _commonest(findings) or conflicts.refusal(case, wishes)
    replies = [each.reply for each in (*case.references, *case.exchanges)]
    typical = good or next(iter(replies), Reply())

    axis, kind = _place(case, checks, typical)
    stratum, item = f"{axis}: {kind}", None
    reference = _answer(good) if good else None
    if reference or (axis == "instructions" and replies):
        item = Item(
            id=case.id,
            axis=axis,
            request=case.request,
            reference=reference,
            checks=checks if axis == "instructions" else (),
            stratum=stratum,
        )
    pair = next(_pairs(case, findings, good, wishes), None)
    return Sorted(case, axis, stratum, findings, label is not None, item, pair)


def _place(case: Case, checks: tuple[Check, ...], reply: Reply) -> tuple[Axis, str]:
    """The axis, and the kind of traffic on it."""
    messages, offered = case.turn.conversation.messages, case.turn.conversation.offered_tools()
    if reply.tries_to_call or case.turn.tool_choice.mode == "required":
        names = sorted({call.name for call in reply.calls} & offered.keys())
        return "calls", " + ".join(names) or "no valid tool"
    if any(conflict.tool for conflict in reply.conflicts):
        return "calls", "declined"
    if checks:
        return "instructions", " + ".join(sorted({check.kind for check in checks}))
    if isinstance(messages[-1], ToolResult):
        return "general", "after a tool's result"
    if offered and case.turn.tool_choice.mode != "none":
        return "calls", NO_CALL
    length = "long" if len(getattr(messages[-1], "text", "")) > LONG_PROMPT else "short"
    later = any(isinstance(message, Assistant) for message in messages)
    return "general", f"{length} {'later' if later else 'first'} turn"


def _delivers_well(faults: Sequence[Fault]) -> bool:
    return all(fault.kind in conflicts.MENDED for fault in faults)


def _faults(
    case: Case,
    checks: tuple[Check, ...],
    exchange: Exchange,
    wishes: Sequence[Conflict],
    label: Reply | None = None,
) -> list[Fault]:
    reply = exchange.reply
    if reply.finish_reason == "length":
        return [Fault("cut", "finish_reason is length")]
    if not reply.calls and not reply.content.strip():
        return [Fault("empty", "nothing was answered")]
    faults = conflicts.conflict_faults(reply)
    if not _delivers_well(faults):
        return faults  # The rest is not the model's own.
    faults += _call_faults(case, reply, wishes)
    if exchange.forced:
        faults.append(Fault("budget_forced", "the response says so"))
    if not reply.tries_to_call:
        broken = (check for check in checks if not check.passes(reply.content))
        said = (each.kind if each.value is None else f"{each.kind} {each.value}" for each in broken)
        faults += [Fault("broken_instruction", each) for each in said]
    if label and _delivers_well(faults) and not call_score(_answer(label), _answer(reply)):
        faults.append(Fault(_difference(label, reply), f"the reference: {label.transcript():.300}"))
    return faults


def _call_faults(case: Case, reply: Reply, wishes: Sequence[Conflict]) -> list[Fault]:
    found = verdicts.judge(case.id, case.request, reply).faults
    faults = [fault for fault in found if fault.kind not in _NOT_THE_MODELS]
    for call in () if faults else reply.calls:
        if call.parsed() is None:
            faults.append(Fault("invalid_json", f"{call.name}: the arguments are not an object"))
        elif (error := case.tool_errors.get(call_key(call))) is not None:
            faults.append(Fault("tool_error", f"{call.name}: {error:.300}"))
    return faults or conflicts.bent_faults(reply, wishes)


def _difference(label: Reply, reply: Reply) -> str:
    wanted, called = (sorted(call.name for call in each.calls) for each in (label, reply))
    if not wanted or not called:
        return "missed_call" if wanted else "over_call"
    return "wrong_arguments" if wanted == called else "wrong_tool"


def _commonest(findings: list[Finding]) -> Reply | None:
    """Among the good answers, the one whose calls most of them agree on."""
    replies = [each.exchange.reply for each in findings if each.is_good]
    keys = [tuple(sorted(map(call_key, reply.calls))) for reply in replies]
    return replies[keys.index(Counter(keys).most_common(1)[0][0])] if replies else None


def _answer(reply: Reply) -> Answer:
    calls = tuple(AnswerCall(name=call.name, arguments=call.parsed() or {}) for call in reply.calls)
    return Answer(content=reply.content, calls=calls)


def _pairs(
    case: Case, findings: list[Finding], good: Reply | None, wishes: Sequence[Conflict]
) -> Iterator[Pair]:
    for finding in findings:
        reply = finding.exchange.reply
        # A cut answer says more about the limit than about the model.
        limited = reply.finish_reason == "length" or finding.exchange.forced
        if good and not finding.is_good and not limited and (good.calls or reply.tries_to_call):
            yield Pair(good, reply, next(f for f in finding.faults if not _delivers_well([f])))
    for failed, retry in case.retries:
        if (faults := _call_faults(case, failed, wishes)) and not _call_faults(case, retry, wishes):
            # The retry's text, such as an apology, makes no sense before the failure.
            yield Pair(retry.model_copy(update={"content": failed.content}), failed, faults[0])
