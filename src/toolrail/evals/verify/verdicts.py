"""One reply, judged against its request."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from toolrail.evals.judging import Fault, find_fault, passes_moonshot
from toolrail.evals.replies import Call, Reply
from toolrail.evals.wire_faults import WIRE_FAULTS
from toolrail.files import Json

MEANINGS = {
    "unknown_tool": "The call names a tool that was not offered",
    "invalid_json": "The arguments are not JSON",
    "missing_field": "A required field is absent",
    "unknown_field": "A field is one that the schema forbids",
    "wrong_type": "A value has the wrong type",
    "not_in_enum": "A value is not among those listed",
    "out_of_range": "A number, length or count is out of bounds",
    "bad_string": "A string breaks its pattern or format",
    "other_violation": "The arguments break another keyword",
    "broken_schema": "The request's own schema can't be read",
    "moonshot_only": "The call is valid, but Moonshot's check fails it",
    "cut_call_delivered": "The token limit cut a call, and finish_reason hides that",
    "markup_in_content": "A call was left in the text, unread",
    "wrong_finish_reason": "finish_reason is absent, or disagrees with the calls delivered",
    "choice_ignored": "tool_choice or parallel_tool_calls was not obeyed",
    "request_failed": "No answer, even after retries",
    **WIRE_FAULTS,
}


@dataclass(frozen=True, slots=True)
class Verdict:
    id: str
    request: Json
    reply: Reply
    successful: bool | None
    """By Moonshot's test, which counts only a reply that finishes with `tool_calls`."""
    faults: tuple[Fault, ...]

    @property
    def triggered(self) -> bool:
        return self.successful is not None

    @property
    def clean(self) -> bool:
        return self.kinds <= {"moonshot_only"}

    @property
    def kinds(self) -> set[str]:
        return {fault.kind for fault in self.faults}

    @property
    def label(self) -> str:
        return f"{self.id}, {'streamed' if self.request.get('stream') else 'unstreamed'}"

    @property
    def wire_unchecked(self) -> bool:
        return self.reply.wire_faults is None and not self.reply.error

    @property
    def cut(self) -> bool:
        return self.reply.finish_reason == "length"


def judge(id: str, request: Json, reply: Reply) -> Verdict:
    successful = None
    if reply.finish_reason == "tool_calls":
        passes = (passes_moonshot(call, request) for call in reply.calls)
        successful = bool(reply.calls) and all(passes)
    return Verdict(id, request, reply, successful, tuple(_faults(request, reply)))


def _faults(request: Json, reply: Reply) -> Iterator[Fault]:
    if reply.error:
        yield Fault("request_failed", reply.error)
    if reply.error or reply.finish_reason == "length":
        return
    yield from filter(None, (_call_fault(call, request, reply) for call in reply.calls))
    if reply.has_markup:
        yield Fault("markup_in_content", "the content holds a call's markup")
    # OpenAI itself finishes with `stop` when the request names the tool.
    excused = reply.calls and _named_tool(request) is not None
    disagrees = bool(reply.calls) != (reply.finish_reason == "tool_calls")
    if reply.finish_reason is None or (disagrees and not excused):
        detail = f"finish_reason is {reply.finish_reason!r}, with {len(reply.calls)} calls"
        yield Fault("wrong_finish_reason", detail)
    if disobeyed := _disobeyed(request, reply):
        yield Fault("choice_ignored", disobeyed)
    yield from (Fault(kind, detail) for kind, detail in (reply.wire_faults or {}).items())


def _call_fault(call: Call, request: Json, reply: Reply) -> Fault | None:
    fault = find_fault(call, request)
    if fault is None and reply.finish_reason == "tool_calls" and not passes_moonshot(call, request):
        causes = "an empty or loose schema, `nullable`, a decimal multiple or an added tool"
        return Fault("moonshot_only", f"{call.name}: that check can't handle {causes}")
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    at_limit = isinstance(limit, int) and (reply.tokens or 0) >= limit
    if fault and fault.kind == "invalid_json" and at_limit and call is reply.calls[-1]:
        return Fault("cut_call_delivered", fault.detail)
    return fault


def _disobeyed(request: Json, reply: Reply) -> str | None:
    choice, named = request.get("tool_choice"), _named_tool(request)
    names = [call.name for call in reply.calls]
    match choice:
        case {"allowed_tools": {"mode": mode, "tools": list(tools)}}:
            choice = mode
            if others := [name for name in names if name not in map(_function_name, tools)]:
                return f"tool_choice doesn't allow {others[0]!r:.100}, which is called"
    if choice == "none" and names:
        return "tool_choice is 'none', and there is a call"
    if (choice == "required" or named) and not names:
        return "tool_choice demands a call, and there is none"
    if named and set(names) != {named}:
        return f"tool_choice names {named!r}, and another tool is called"
    if request.get("parallel_tool_calls") is False and len(names) > 1:
        return f"parallel_tool_calls is false, and there are {len(names)} calls"
    return None


def _named_tool(request: Json) -> str | None:
    return _function_name(request.get("tool_choice"))


def _function_name(reference: object) -> str | None:
    match reference:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
    return None
