"""An upstream's reply as an attempt: stop strings applied, and leaked or cut calls kept out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from toolrail import exact_json
from toolrail.apis.wire import Json
from toolrail.chat.conversation import AnyTool, Assistant, ToolCall, new_call
from toolrail.chat.history import read_object
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, FinishReason
from toolrail.constraint import ChoiceAnswer
from toolrail.formats import FORMATS
from toolrail.gateway.reply import UpstreamReply
from toolrail.generation.stops import StopStrings

CALL_TAG = re.compile(r"<[^<>/]*call[^<>]*>|\[\w*CALLS\]")
# An opening that starts with a bare bracket or brace is too like ordinary text to be a sign.
CALL_MARKERS = sorted(
    {tag for f in FORMATS.values() for text in f.markers for tag in CALL_TAG.findall(text)}
    | {text.strip() for f in FORMATS.values() for text in f.openings if text[0] not in "[{"}
)


class ReplyReader:
    def __init__(self, request: TurnRequest, tools: Sequence[AnyTool], body: Json) -> None:
        self._request = request
        self._tools = {tool.name: tool for tool in tools}
        self._needs_call = request.tool_choice.mode == "required"
        self._stops = () if request.answer else request.stop
        # A marker in the text is a call that the upstream couldn't parse, unless it is a quotation.
        quotable = [body.get("tools"), [m for m in body["messages"] if m["role"] != "assistant"]]
        context = exact_json.dumps(quotable, ensure_ascii=False)
        quoted = [marker for marker in CALL_MARKERS if marker in context]
        watched = CALL_MARKERS if request.conversation.offered_tools() else []
        self._markers = [marker for marker in watched if not any(q in marker for q in quoted)]

    def text_guard(self) -> StopStrings | None:
        """What lets through the text that may go out as it comes, if any may."""
        is_held = self._needs_call or self._request.answer
        return None if is_held else StopStrings([*self._stops, *self._markers])

    def read(self, reply: UpstreamReply) -> Finished:
        text = "" if self._needs_call else reply.text
        if reply.calls and any(stop in text for stop in self._stops):
            text = text.strip()  # The spacing around calls is markup, which no stop string cuts.
        stops = StopStrings(self._stops)
        text = stops.feed(text) + stops.flush()
        cut = reply.finish_reason in ("length", "model_length") and not stops.found
        calls = () if stops.found else tuple(self._calls(reply, cut))
        markup = [at for marker in self._markers if (at := text.find(marker)) >= 0]
        fault = None
        if answer := self._request.answer:
            is_option = isinstance(answer, ChoiceAnswer) and text in answer.options
            text = "" if reply.calls else text if is_option else text.strip()
        elif markup:
            text = text[: min(markup)]
            fault = None if cut else "it wrote a call that the upstream could not parse"
        elif cut:  # Less the start of a tag, if that is where it was cut.
            text = StopStrings([m for m in self._markers if m.startswith("<")]).feed(text)
        if reply.finish_reason == "tool_calls" and not reply.calls:
            fault = "it ended for tool calls, but made none"
        reason: FinishReason = "length" if cut else "tool_calls" if calls else "stop"
        if answer and reply.refusal and not calls:
            reason = "refusal"
        return Finished(
            Assistant(text, reply.reasoning, calls),
            reason,
            reply.usage,
            stop_string=stops.found,
            logprobs=tuple(reply.logprobs),
            unchecked=dict.fromkeys([None, *(call.id for call in calls)], 0),
            fault=fault,
            unread=reply.text,
        )

    def _calls(self, reply: UpstreamReply, cut: bool) -> Iterator[ToolCall]:
        for raw in reply.calls if self._request.parallel else reply.calls[:1]:
            arguments = raw.arguments.strip()
            may_be_cut = cut and raw is reply.calls[-1]
            if not may_be_cut or (arguments and read_object(arguments) is not None):
                yield new_call(raw.name, arguments or "{}", self._tools.get(raw.name))
