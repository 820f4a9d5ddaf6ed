"""A loaded model: `chat`, `stream`, `run` and `extract`, blocking and async."""

from __future__ import annotations

import asyncio
import inspect
import logging
import queue
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import Rule
from toolrail.chat.turn import Content, Finished, Refusal
from toolrail.generation.interface import Generator
from toolrail.model.asking import Messages, Question, ask
from toolrail.model.background import BackgroundLoop, result_of
from toolrail.model.extracting import Extraction
from toolrail.model.reply import BoundCall, R, Reply, reply_to
from toolrail.model.running import Run
from toolrail.turn.loop import run_turn

log = logging.getLogger("toolrail")

T = TypeVar("T")
OnText = Callable[[str], object]


class Model:
    """Threads and event loops may share one. Their turns are batched, as a server's are.

    Options are the fields of Chat Completions, such as `temperature`, `max_tokens` and
    `tool_choice`, and Toolrail's own, such as `on_conflict`.
    """

    def __init__(self, generator: Generator, rules: Sequence[Rule] = ()) -> None:
        self.name = generator.model
        self._generator, self._rules = generator, rules
        self._turns = BackgroundLoop(on_stop=generator.close)
        self._async_tools = BackgroundLoop()  # A tool that blocks must not hold up the turns.
        self._stop = weakref.finalize(self, _stop, self._turns, self._async_tools)
        self._stop.atexit = False  # By then no thread can start, and closing needs one.

    def chat(
        self,
        messages: Messages,
        tools: Sequence[Callable[..., R] | Mapping[str, Any]] = (),
        **options: Any,
    ) -> Reply[R]:
        """One turn. Its calls are valid, and have not been run."""
        question = ask(messages, tools, options)
        return reply_to(question, result_of(self._start(question)))

    async def achat(
        self,
        messages: Messages,
        tools: Sequence[Callable[..., R] | Mapping[str, Any]] = (),
        **options: Any,
    ) -> Reply[R]:
        question = ask(messages, tools, options)
        return reply_to(question, await asyncio.wrap_future(self._start(question)))

    def stream(
        self,
        messages: Messages,
        tools: Sequence[Callable[..., R] | Mapping[str, Any]] = (),
        **options: Any,
    ) -> Stream[R]:
        """`chat`, with its text as it is written, under `for` or `async for`."""
        return Stream(self, ask(messages, tools, options))

    def run(
        self,
        messages: Messages,
        tools: Sequence[Callable[..., object]] = (),
        *,
        max_turns: int = 8,
        **options: Any,
    ) -> Reply[Any]:
        """Run calls, in order, until the model answers. It is told of a tool's exception."""
        run = Run(messages, tools, max_turns, options)
        while calls := run.calls_in(result_of(self._start(run.next_question()))):
            for call in calls:
                try:
                    if _is_async(result := call.run()):
                        result = result_of(self._async_tools.start(_awaited(result)))
                    run.add_result(call, result)  # A generator's body only runs in here.
                except Exception as error:
                    run.add_failure(call, error)
        return run.reply

    async def arun(
        self,
        messages: Messages,
        tools: Sequence[Callable[..., object]] = (),
        *,
        max_turns: int = 8,
        **options: Any,
    ) -> Reply[Any]:
        """Async tools run on the caller's loop, and the others on a thread."""
        run = Run(messages, tools, max_turns, options)
        while calls := run.calls_in(await asyncio.wrap_future(self._start(run.next_question()))):
            for call in calls:
                try:
                    if _is_async(result := await asyncio.to_thread(_run_for_a_future, call)):
                        result = await _awaited(result)
                    run.add_result(call, result)
                except Exception as error:
                    run.add_failure(call, error)
        return run.reply

    def extract(self, text: Messages, kind: type[T], **options: Any) -> T:
        """A value of any type that Pydantic knows, or `ConflictError` with the rule in its way."""
        extraction = Extraction(text, kind, options)
        return extraction.value_in(result_of(self._start(extraction.question)))

    async def aextract(self, text: Messages, kind: type[T], **options: Any) -> T:
        extraction = Extraction(text, kind, options)
        return extraction.value_in(await asyncio.wrap_future(self._start(extraction.question)))

    def close(self) -> None:
        """Stop the turns in progress and the runtime. Dropping the model does so too."""
        self._stop()
        self._turns.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def __repr__(self) -> str:
        return f"<toolrail.Model {self.name}>"

    def _start(self, question: Question, on_text: OnText | None = None) -> Future[Finished]:
        if not self._stop.alive:
            raise RuntimeError("The model is closed.")
        request = replace(question.request, streamed=on_text is not None, rules=self._rules)
        return self._turns.start(_take_turn(self._generator, request, on_text))


class Stream(Generic[R]):
    """A turn's text, piece by piece. Leaving the loop early stops the model."""

    def __init__(self, model: Model, question: Question) -> None:
        self._model, self._question = model, question
        self._reply: Reply[R] | None = None

    @property
    def reply(self) -> Reply[R]:
        """The whole turn, with its calls, once the loop has ended."""
        if self._reply is None:
            raise RuntimeError("There is no reply until the stream has been read to its end.")
        return self._reply

    def __iter__(self) -> Iterator[str]:
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        turn = self._start(pieces.put)
        try:
            yield from iter(pieces.get, None)
            self._reply = reply_to(self._question, turn.result())
        finally:
            turn.cancel()

    async def __aiter__(self) -> AsyncIterator[str]:
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        turn = self._start(lambda piece: loop.call_soon_threadsafe(pieces.put_nowait, piece))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            self._reply = reply_to(self._question, turn.result())
        finally:
            turn.cancel()

    def _start(self, put: Callable[[str | None], object]) -> Future[Finished]:
        if self._reply is not None:
            raise RuntimeError("The stream has been read. Its text is in reply.content.")
        turn = self._model._start(self._question, put)
        turn.add_done_callback(lambda _: put(None))
        return turn


async def _take_turn(
    generator: Generator, request: TurnRequest, on_text: OnText | None
) -> Finished:
    async with aclosing(run_turn(generator, request)) as events:
        async for event in events:
            if on_text and isinstance(event, Content | Refusal):
                on_text(event.text)
    assert isinstance(event, Finished)
    for note in event.report.notes:
        if note.kind == "uncallable":
            log.warning("%s was left out, because its schema is broken: %s", note.tool, note.how)
        elif note.keyword == "rules":
            log.warning("A rule guards nothing: %s", note.how)
    return event


def _run_for_a_future(call: BoundCall[T]) -> T:
    try:
        return call.run()
    except StopIteration as error:  # A future can't hold one, and would never finish.
        raise RuntimeError(f"{call.name} raised StopIteration") from error


def _is_async(result: object) -> bool:
    return inspect.isawaitable(result) or inspect.isasyncgen(result)


async def _awaited(result: Any) -> object:
    return [item async for item in result] if inspect.isasyncgen(result) else await result


def _stop(*loops: BackgroundLoop) -> None:
    for loop in loops:
        loop.stop()
