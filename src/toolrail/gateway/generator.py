"""Attempts from an upstream server. What the network spoils is sent again here."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.conversation import AnyTool, Assistant
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Content, Finished, Reasoning, Restarted, Started, TurnEvent
from toolrail.client.endpoint import Endpoint
from toolrail.client.transport import backoff
from toolrail.gateway.admission import admit_answer, admit_tool
from toolrail.gateway.body import chat_body, for_ollama, request_notes
from toolrail.gateway.memory import CallMemory
from toolrail.gateway.quirks import adapted
from toolrail.gateway.reading import ReplyReader
from toolrail.gateway.reply import UpstreamReply
from toolrail.gateway.upstream import OVERFLOW, TransientFailure, Upstream
from toolrail.generation.once import OncePerRequest
from toolrail.generation.tool_admission import admit_tools
from toolrail.pacing import off_loop
from toolrail.schema.notes import Note

log = logging.getLogger("toolrail")

MAX_WAIT_SECONDS = 30
OLLAMA_PORT, OLLAMA_FINGERPRINT = ":11434", "fp_ollama"


class Gateway:
    def __init__(
        self, endpoint: Endpoint, model: str | None = None, memory: CallMemory | None = None
    ) -> None:
        """Without `model`, asks the upstream for its first, and raises ValueError if that fails."""
        self.max_retries = endpoint.retries
        self._upstream = Upstream(endpoint)
        self._admit = OncePerRequest(_admit)
        self.model = model or self._upstream.first_model()
        self.memory = memory or CallMemory()
        self.is_ollama = OLLAMA_PORT in endpoint.public_url

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        tools, left_out = await self._admit(request)
        exchange = await off_loop(_Exchange, self, self._upstream, request, tools, left_out)
        async with aclosing(exchange.run()) as events:
            async for event in events:
                yield event

    async def count_tokens(self, request: TurnRequest) -> int:
        """Only the upstream knows its prompt, so it is asked for one token."""
        async with aclosing(self.generate(replace(request, max_tokens=1))) as events:
            async for event in events:
                if isinstance(event, Finished) and event.usage.prompt_tokens:
                    return event.usage.prompt_tokens
        raise RequestError("The upstream reports no usage.", code="upstream_failed", status=502)

    async def close(self) -> None:
        await self._upstream.close()


def _admit(request: TurnRequest) -> tuple[list[AnyTool], list[Note]]:
    admitted = admit_tools(request, admit_tool)
    admit_answer(request.answer)
    return admitted


class _Exchange:
    """One attempt: its body is sent until a whole reply arrives, or the retries are spent."""

    def __init__(
        self,
        gateway: Gateway,
        upstream: Upstream,
        request: TurnRequest,
        tools: list[AnyTool],
        left_out: list[Note],
    ) -> None:
        self._gateway, self._upstream = gateway, upstream
        body = chat_body(request, tools, gateway.model, gateway.memory)
        self._body = for_ollama(body) if gateway.is_ollama else body
        self._refused: list[object] = []
        self._reader = ReplyReader(request, tools, self._body, gateway.memory)
        self._notes = [*left_out, *request_notes(request)]
        self._max_retries, self._retries = gateway.max_retries, 0

    async def run(self) -> AsyncGenerator[TurnEvent, None]:
        turn = None
        while turn is None:
            try:
                async with aclosing(self._receive(reply := self._reader.new_reply())) as events:
                    async for event in events:
                        yield event
                turn = await off_loop(self._reader.read, reply)
            except RequestError as failure:
                yield Restarted()
                if failure.code == "tool_use_failed":  # The upstream's own check caught a call.
                    turn = Finished(Assistant(), "stop", fault=failure.message)
                else:
                    await self._recover(failure)
        notes = (*self._notes, *turn.report.notes)
        yield replace(turn, report=replace(turn.report, notes=notes, retries=self._retries))

    async def _receive(self, reply: UpstreamReply) -> AsyncGenerator[TurnEvent, None]:
        guard, started = self._reader.text_guard(), False
        try:
            async with aclosing(self._upstream.chunks(self._body)) as chunks:
                async for chunk in chunks:
                    if not started:
                        started = True
                        yield Started()
                    self._gateway.is_ollama |= chunk.system_fingerprint == OLLAMA_FINGERPRINT
                    reasoning, text = reply.add(chunk)
                    if reasoning:
                        yield Reasoning(reasoning)
                    if guard and text and (text := guard.feed(text)):
                        yield Content(text)
        except TransientFailure:
            if reply.finish_reason is None:  # Otherwise all that was lost is the usage.
                raise
        if reply.finish_reason == "content_filter":
            raise RequestError(
                "The upstream's content filter ended the reply.", code="content_filter"
            )
        if not self._reader.is_finished(reply):
            raise TransientFailure("The upstream's reply ended before it was finished.")

    async def _recover(self, failure: RequestError) -> None:
        """Get ready to send the body again, or raise what the client is to be told."""
        if not isinstance(failure, TransientFailure):
            await off_loop(self._adapt, failure)
            return
        wait = backoff(self._retries, MAX_WAIT_SECONDS) if failure.wait is None else failure.wait
        if self._retries == self._max_retries or wait > MAX_WAIT_SECONDS:
            raise failure
        self._retries += 1
        log.debug("Retrying in %.1f s after %s", wait, failure.code)
        await asyncio.sleep(wait)

    def _adapt(self, refusal: RequestError) -> None:
        self._refused.append(self._body)
        is_about_body = refusal.status in (400, 422) and refusal.code != "content_filter"
        found = adapted(self._body, refusal.message, is_overflow=refusal.code == OVERFLOW)
        if not is_about_body or found is None or found[0] in self._refused:
            raise refusal
        self._body, note = found
        self._notes += filter(None, [note])
