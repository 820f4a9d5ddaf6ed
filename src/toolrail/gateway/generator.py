"""The retry loop."""

from __future__ import annotations

import asyncio
import json
import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import astuple, replace

from toolrail.apis.wire import Json
from toolrail.chat.conversation import Assistant
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, FinishReason, Report, Started, TurnEvent, Usage
from toolrail.client.endpoint import Endpoint
from toolrail.client.transport import backoff
from toolrail.formats import FORMATS
from toolrail.gateway.body import (
    chat_body,
    disputed_field,
    request_notes,
    resampled,
    without_field,
)
from toolrail.gateway.checks import Checks, InvalidTurn
from toolrail.gateway.relay import Relay
from toolrail.gateway.reply import UpstreamReply
from toolrail.gateway.upstream import TransientFailure, Upstream
from toolrail.generation.delivery import StopStrings
from toolrail.schema.notes import Note

log = logging.getLogger("toolrail")

MAX_WAIT_SECONDS = 30
CALL_TAG = re.compile(r"<[^<>/]*call[^<>]*>|\[\w*CALLS\]")
# An opening that starts with a bare bracket or brace is too like ordinary text to be a sign.
CALL_MARKERS = sorted(
    {tag for f in FORMATS.values() for text in f.markers for tag in CALL_TAG.findall(text)}
    | {text.strip() for f in FORMATS.values() for text in f.openings if text[0] not in "[{"}
)


class Gateway:
    def __init__(self, endpoint: Endpoint, model: str | None = None) -> None:
        """Without `model`, asks the upstream for its first, and raises ValueError if that fails."""
        self._retries = endpoint.retries
        self._upstream = Upstream(endpoint)
        self.model = model or self._upstream.first_model()

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        attempts = await asyncio.to_thread(self._attempts, request)
        async with aclosing(attempts.run()) as events:
            async for event in events:
                yield event

    async def count_tokens(self, request: TurnRequest) -> int:
        """Only the upstream knows its prompt, so it is asked for one token."""
        attempts = await asyncio.to_thread(self._attempts, replace(request, max_tokens=1))
        async with aclosing(attempts.run(checked=False)) as events:
            async for event in events:
                if isinstance(event, Finished) and event.usage.prompt_tokens:
                    return event.usage.prompt_tokens
        raise RequestError("The upstream reports no usage.", code="upstream_failed", status=502)

    async def close(self) -> None:
        await self._upstream.close()

    def _attempts(self, request: TurnRequest) -> Attempts:
        checks = Checks(request)
        body = chat_body(request, list(checks.tools.values()), self.model)
        return Attempts(self._upstream, request, checks, body, self._retries)


class Attempts:
    """One turn: the same context is sent until a reply passes, or the retries are spent."""

    def __init__(
        self, upstream: Upstream, request: TurnRequest, checks: Checks, body: Json, limit: int
    ) -> None:
        self._upstream = upstream
        self._request = request
        self._checks = checks
        self._body = body
        self._limit = limit
        self._stops = () if request.answer else request.stop
        # A marker in the text is a call that the upstream couldn't parse, unless it is a quotation.
        quotable = [body.get("tools"), [m for m in body["messages"] if m["role"] != "assistant"]]
        context = json.dumps(quotable, ensure_ascii=False)
        has_tools = bool(request.conversation.offered_tools())
        quotes_markup = [marker for marker in CALL_MARKERS if marker in context]
        self._markers = [
            marker
            for marker in CALL_MARKERS
            if has_tools and not any(quoted in marker for quoted in quotes_markup)
        ]
        self._relay = Relay(
            reasoning=request.streamed,
            text=request.streamed and not (checks.needs_call or request.answer),
            hold_at=[*self._stops, *self._markers],
        )
        self._notes = [*checks.notes, *request_notes(request)]
        self._spent = Usage()
        self._started = False
        self._retries = self._invalid_turns = 0

    async def run(self, *, checked: bool = True) -> AsyncGenerator[TurnEvent, None]:
        while True:
            reply = UpstreamReply()
            try:
                async with aclosing(self._receive(reply)) as events:
                    async for event in events:
                        yield event
                if not checked:
                    yield Finished(Assistant(), "length", reply.usage)
                    return
                accepted = await asyncio.to_thread(self._accept, reply)
                break
            except (InvalidTurn, RequestError) as failure:
                self._relay.discard_attempt(
                    reply.text if reply.calls or reply.finish_reason else None
                )
                self._spent = _sum(self._spent, reply.usage)
                await self._recover(failure)
        due, message = self._relay.settle(accepted.message)
        for event in (*due, *accepted.logprobs):
            yield event
        report = Report(notes=tuple(self._notes), retries=self._retries)
        yield replace(
            accepted, message=message, usage=_sum(self._spent, reply.usage), report=report
        )

    async def _receive(self, reply: UpstreamReply) -> AsyncGenerator[TurnEvent, None]:
        body = resampled(self._body, self._invalid_turns)
        try:
            async with aclosing(self._upstream.chunks(body)) as chunks:
                async for chunk in chunks:
                    if not self._started:
                        self._started = True
                        yield Started()
                    for event in self._relay.feed(*reply.add(chunk)):
                        yield event
        except TransientFailure:
            if reply.finish_reason is None:  # Otherwise all that was lost is the usage.
                raise
        if reply.finish_reason == "content_filter":
            raise RequestError(
                "The upstream's content filter ended the reply.", code="content_filter"
            )
        if reply.finish_reason in (None, "error", "abort", "insufficient_system_resource"):
            reply.finish_reason = None
            raise TransientFailure("The upstream's reply ended before it was finished.")

    def _accept(self, reply: UpstreamReply) -> Finished:
        text = "" if self._checks.needs_call else reply.text
        if reply.calls and any(stop in text for stop in self._stops):
            text = text.strip()  # The spacing around calls is markup, which no stop string cuts.
        stops = StopStrings(self._stops)
        text = stops.feed(text) + stops.flush()
        cut = reply.finish_reason in ("length", "model_length") and not stops.found
        calls = self._checks.calls([] if stops.found else reply.calls, cut=cut)
        markup = [at for marker in self._markers if (at := text.find(marker)) >= 0]
        if self._request.answer:
            text = "" if reply.calls else text
            text = text.strip() if calls or cut else self._checks.answer(text)
        elif markup and cut:
            text = text[: min(markup)]
        elif markup:
            raise InvalidTurn("it wrote a call that the upstream could not parse")
        elif cut:  # Less the start of a tag, if that is where it was cut.
            text = StopStrings([m for m in self._markers if m.startswith("<")]).feed(text)
        if reply.finish_reason == "tool_calls" and not reply.calls:
            raise InvalidTurn("it ended for tool calls, but made none")
        reason: FinishReason = "length" if cut else "tool_calls" if calls else "stop"
        message = Assistant(text, reply.reasoning, calls)
        return Finished(message, reason, stop_string=stops.found, logprobs=tuple(reply.logprobs))

    async def _recover(self, failure: InvalidTurn | RequestError) -> None:
        """Get ready for another attempt, or raise what the client is to be told."""
        if isinstance(failure, InvalidTurn):
            self._invalid_turns += 1
            message = (
                f"The upstream gave no valid turn in {self._retries + 1} attempts. "
                f"In the last, {failure}"
            )
            failure = TransientFailure(message, "regeneration_exhausted", 422, wait=0)
        if not isinstance(failure, TransientFailure):
            self._drop_disputed_field(failure)
            return
        wait = backoff(self._retries, MAX_WAIT_SECONDS) if failure.wait is None else failure.wait
        if self._retries == self._limit or wait > MAX_WAIT_SECONDS:
            raise failure
        self._retries += 1
        log.debug("Retrying in %.1f s after %s", wait, failure.code)
        await asyncio.sleep(wait)

    def _drop_disputed_field(self, refusal: RequestError) -> None:
        if (name := disputed_field(self._body, refusal.message)) is None:
            raise refusal
        self._body = without_field(self._body, name)
        how = "the upstream refused it, so the request was sent again without it"
        if name != "max_tokens":
            self._notes.append(Note(None, "", name, how, "unenforced"))


def _sum(first: Usage, second: Usage) -> Usage:
    return Usage(*(a + b for a, b in zip(astuple(first), astuple(second), strict=True)))
