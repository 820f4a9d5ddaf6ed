"""An upstream's reply as an attempt: stop strings applied, leaked calls recovered or kept out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolrail.apis.wire import Json
from toolrail.chat.conversation import AnyTool, Assistant, ToolCall, as_function, new_call
from toolrail.chat.history import read_object
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, FinishReason, Report
from toolrail.constraint import ChoiceAnswer
from toolrail.constraint.recovery import (
    OPENER,
    START,
    Recovered,
    Recovery,
    is_in_code,
    is_stray_markup,
    recovery_note,
)
from toolrail.gateway.memory import CallMemory, Origin
from toolrail.gateway.reply import UpstreamReply
from toolrail.generation.stops import StopStrings
from toolrail.schema.notes import Note
from toolrail.schema.violations import shortened

CUT = ("length", "model_length", "max_tokens")
BROKEN_OFF = (None, "error", "abort", "insufficient_system_resource")
MAX_HELD = 1000
UNPARSED = "it wrote a call that the upstream could not parse"


class TextGuard:
    """Passes text as it comes, up to a stop string or to what may turn out to be a call."""

    def __init__(self, stops: Sequence[str], *, watches_calls: bool) -> None:
        self._stops = StopStrings(stops)
        self._watches_calls = watches_calls
        self._passed: list[str] = []
        self._held, self._is_shut = "", False

    def feed(self, text: str) -> str:
        if self._is_shut or self._stops.found:
            return ""
        text = self._held + text
        end = self._plain_length(text) if self._watches_calls else len(text)
        self._passed += filter(None, [text[:end]])
        self._held = text[end:]
        self._is_shut |= len(self._held) > MAX_HELD
        return self._stops.feed(text[:end])

    def _plain_length(self, text: str) -> int:
        last = self._passed[-1][-1] if self._passed else ""  # It tells where lines start.
        for found in START.finditer(last + text, len(last), partial=True):
            at: int = found.start() - len(last)
            if found.partial or not is_in_code("".join([*self._passed, text[:at]])):
                self._is_shut = not found.partial
                return at
        return len(text)


class ReplyReader:
    def __init__(
        self, request: TurnRequest, tools: Sequence[AnyTool], body: Json, memory: CallMemory
    ) -> None:
        self._request, self._memory = request, memory
        self._tools = {tool.name: tool for tool in tools}
        self._needs_call = request.tool_choice.mode == "required"
        self._stops = () if request.answer else request.stop
        self._watches_calls = bool(request.conversation.offered_tools()) and not request.answer
        # Were a quotation recovered, whoever wrote a tool's result could make calls.
        said = [m["content"] for m in body["messages"] if m["role"] != "assistant"]
        quotable = "\n".join([*said, str(body.get("tools", ""))])
        self._recovery = Recovery([as_function(tool) for tool in tools], quotable)

    def new_reply(self) -> UpstreamReply:
        return UpstreamReply(self._tools)

    def text_guard(self) -> TextGuard | None:
        """What lets through the text that may go out as it comes, if any may."""
        is_held = self._needs_call or self._request.answer
        return None if is_held else TextGuard(self._stops, watches_calls=self._watches_calls)

    def is_finished(self, reply: UpstreamReply) -> bool:
        """A stream may end properly without giving a reason. Then what it holds must look whole."""
        if reply.finish_reason or not reply.is_done:
            return reply.finish_reason not in BROKEN_OFF
        if not reply.calls:
            return bool(reply.text)
        tool = self._tools.get(reply.calls[-1].name)
        takes_none = tool is not None and not as_function(tool).parameters.get("properties")
        return takes_none or bool(reply.calls[-1].arguments)

    def read(self, reply: UpstreamReply) -> Finished:
        cut = reply.finish_reason in CUT
        found, reasoning, fault = self._leaks(reply, cut)
        has_calls = bool(reply.calls or found.calls)
        text = "" if self._needs_call else found.text[: found.broken_at]
        if has_calls and is_stray_markup(text):
            text = ""
        elif has_calls and any(stop in text for stop in self._stops):
            text = text.strip()  # The spacing around calls is markup, which no stop string cuts.
        stops = StopStrings(self._stops)
        text = stops.feed(text) + stops.flush()
        cut = cut and not stops.found
        calls, notes = ((), ()) if stops.found else self._calls(reply, found, cut)
        if answer := self._request.answer:
            is_option = isinstance(answer, ChoiceAnswer) and text in answer.options
            text = "" if reply.calls else text if is_option else text.strip()
        elif cut and self._watches_calls:
            text = _without_cut_tag(text)
        if reply.finish_reason in ("tool_calls", "malformed_function_call") and not has_calls:
            fault = "it ended for tool calls, but made none"
        reason: FinishReason = "length" if cut else "tool_calls" if calls else "stop"
        if answer and reply.refusal and not calls:
            reason = "refusal"
        return Finished(
            Assistant(text, reasoning, calls),
            reason,
            reply.usage,
            Report(notes=notes),
            stop_string=stops.found,
            logprobs=tuple(reply.logprobs),
            unchecked=dict.fromkeys([None, *(call.id for call in calls)], 0),
            fault=None if cut or stops.found else fault,
            unread=reply.text,
        )

    def _leaks(self, reply: UpstreamReply, cut: bool) -> tuple[Recovered, str, str | None]:
        """The text and the calls left in it, the reasoning, and why to ask again."""
        if not self._watches_calls:
            return Recovered(reply.text), reply.reasoning, None
        if reply.text.strip() or reply.calls or cut:
            found = self._recovery.read(reply.text)
            return found, reply.reasoning, None if found.broken_at is None else UNPARSED
        if found_last := self._recovery.ending(reply.reasoning):
            return Recovered(calls=found_last.calls), found_last.text, None
        found = self._recovery.read(reply.reasoning, is_whole_answer=False)
        is_stranded = found.calls or found.broken_at is not None
        return Recovered(reply.text), reply.reasoning, UNPARSED if is_stranded else None

    def _calls(
        self, reply: UpstreamReply, found: Recovered, cut: bool
    ) -> tuple[tuple[ToolCall, ...], tuple[Note, ...]]:
        parsed = list(self._parsed_calls(reply, cut))
        known = [(name, read_object(arguments)) for name, arguments, _ in parsed]
        leaked = [call for call in found.calls if (call.name, call.arguments) not in known]
        on_message = reply.echoed_fields()
        written = [
            (call.name, call.arguments_json, Origin(None, {}, on_message)) for call in leaked
        ]
        calls = []
        for name, arguments, origin in written + parsed:
            calls.append(new_call(name, arguments, self._tools.get(name)))
            self._memory.keep(calls[-1].id, origin)
        kept = len(calls) if self._request.parallel else 1
        notes = (*map(recovery_note, leaked[:kept]), *map(_dropped_note, calls[kept:]))
        return tuple(calls[:kept]), notes

    def _parsed_calls(self, reply: UpstreamReply, cut: bool) -> Iterator[tuple[str, str, Origin]]:
        on_message = reply.echoed_fields()
        for raw in (calls := reply.calls):
            may_be_cut = cut and raw is calls[-1]
            arguments = raw.joined if may_be_cut else raw.arguments
            if not may_be_cut or (arguments and read_object(arguments) is not None):
                arguments = "{}" if arguments in ("", "null") else arguments
                yield raw.name, arguments, Origin(raw.id, raw.signatures, on_message)


def _without_cut_tag(text: str) -> str:
    at = text.rfind("<")
    found = OPENER.fullmatch(text, at, partial=True) if at >= 0 else None
    return text[:at] if found and " " not in found[0] else text


def _dropped_note(call: ToolCall) -> Note:
    how = f"only the first call is delivered, so this was dropped: {shortened(call.arguments)}"
    return Note(call.name, "", "parallel_tool_calls", how, "interpreted")
