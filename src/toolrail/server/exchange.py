"""Running a request's turns for as long as its client listens, streamed or not."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolrail.apis.wire import Json, Writer
from toolrail.chat.conflicts import Conflict, ConflictError
from toolrail.chat.errors import RequestError
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, TurnEvent
from toolrail.pacing import off_loop
from toolrail.schema.violations import shown
from toolrail.server.errors import as_request_error, error_json, json_response
from toolrail.server.outbox import Outbox
from toolrail.server.sending import CLIENT_GONE
from toolrail.server.service import service_of
from toolrail.turn.loop import run_turn

T = TypeVar("T")

log = logging.getLogger("toolrail")

KEEP_ALIVE_SECONDS = 10
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class TurnResponse(Response):
    """A response that generates as it is sent. Its status waits until the request is accepted."""

    def __init__(
        self,
        http: Request,
        requests: Sequence[TurnRequest],
        writer: Writer,
        *,
        stream: bool,
        run: Callable[[TurnRequest], AsyncGenerator[TurnEvent, None]] | None = None,
    ) -> None:
        super().__init__()
        self._http = http
        self._service = service_of(http)
        options = requests[0].options.with_default(self._service.settings.on_conflict)
        options = options.deferring(self._service.settings.defer_tools)
        salt = self._service.cache_salt(http.state.tenant, requests[0].cache_salt)
        rules = self._service.settings.rules
        self._requests = [
            replace(each, options=options, streamed=stream, cache_salt=salt, rules=rules)
            for each in requests
        ]
        self._run_turn = run or partial(run_turn, http.state.generator)
        self._writer = writer
        self._stream = stream
        self._streaming = False
        self._outbox = Outbox[tuple[int, TurnEvent | Exception]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._http.state.outcome = (CLIENT_GONE, None)  # Unless an answer replaces it.
        try:
            await self._exchange(scope, receive, send)
        except (Exception, asyncio.CancelledError) as error:
            if not self._streaming:
                raise
            failure = as_request_error(self._http, error)
            self._http.state.outcome = (failure.status, error_json(self._http, failure))
            await self._send(send, self._writer.error_frames(failure), last=True)

    async def _exchange(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.admit(self._requests) as places:
            answer = asyncio.create_task(self._answer(scope, receive, send))
            hang_up = asyncio.create_task(_until_disconnect(receive))
            due = enumerate(self._requests)
            turns = [asyncio.create_task(self._run_each(due)) for _ in range(places)]
            try:
                await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in (answer, hang_up, *turns):
                    task.cancel()
                await asyncio.wait([answer, hang_up, *turns])
        if not answer.cancelled():
            answer.result()

    async def _run_each(self, due: Iterator[tuple[int, TurnRequest]]) -> None:
        for index, request in due:
            await self._run(index, request)

    async def _run(self, index: int, request: TurnRequest) -> None:
        try:
            async with aclosing(self._run_turn(request)) as events:
                async for event in events:
                    await self._outbox.put((index, event), is_urgent=isinstance(event, Finished))
        except Exception as error:
            await self._outbox.put((index, error), is_urgent=True)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        turns = await self._collect(send)
        whole: Json = {}
        if self._service.recorder or not self._stream:  # Nothing else reads it.
            whole = await off_loop(self._writer.whole, turns) | self._http.state.additions
        self._http.state.outcome = (200, whole)
        if self._stream:
            await self._send(send, self._writer.last_frames(turns), last=True)
        else:
            await (await off_loop(json_response, whole))(scope, receive, send)

    async def _collect(self, send: Send) -> list[Finished]:
        finished: dict[int, Finished] = {}
        while len(finished) < len(self._requests):
            events = await self._outbox.take(KEEP_ALIVE_SECONDS, self._service.open_requests)
            # A long prefill or a held call must not look like a dead line.
            frames = [self._writer.keep_alive()] if self._streaming and not events else []
            for index, event in events:
                if isinstance(event, Exception):
                    if frames:
                        await self._send(send, frames)
                    self._note(event.conflicts if isinstance(event, ConflictError) else ())
                    raise event
                if isinstance(event, Finished):
                    finished[index] = event
                    self._service.metrics.observe_turn(event)
                    self._note(event.report.conflicts)
                if self._stream:
                    frames += self._writer.frames(index, event)
            if self._stream and (events or frames):
                await self._send(send, frames)
        return [finished[index] for index in sorted(finished)]

    def _note(self, conflicts: Sequence[Conflict]) -> None:
        for each in conflicts:
            self._service.metrics.observe_conflict(each)
            said = map(shown, (each.tool, each.pointer, each.wanted, each.rule))
            line = "%s conflict %s: tool=%s pointer=%s wanted=%s rule=%s"
            log.info(line, self._http.state.id, each.outcome, *said)

    async def _send(self, send: Send, frames: Iterable[str], *, last: bool = False) -> None:
        body = "".join(frames).encode()
        if not self._streaming:
            self._streaming = True
            await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
        if body or last:
            await send({"type": "http.response.body", "body": body, "more_body": not last})


async def while_connected(http: Request, work: Coroutine[Any, Any, T]) -> T:
    """The work's result, for a request whose body has been read. A disconnect cancels it."""
    task, hang_up = asyncio.create_task(work), asyncio.create_task(_until_disconnect(http.receive))
    tasks: list[asyncio.Task[Any]] = [task, hang_up]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.wait(tasks)
    if task.cancelled():
        raise RequestError("The client left.", status=CLIENT_GONE)
    return task.result()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
