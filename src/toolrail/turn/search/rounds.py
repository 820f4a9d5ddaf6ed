"""A turn with deferred tools. Each time that the model searches, a new round of attempts begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from toolrail.chat.conversation import Assistant
from toolrail.chat.errors import RequestError
from toolrail.chat.history import paragraphs
from toolrail.chat.request import Deferral, TurnRequest
from toolrail.chat.turn import Finished, Report, TurnEvent
from toolrail.generation.interface import Generator
from toolrail.generation.once import OncePerRequest
from toolrail.pacing import off_loop
from toolrail.schema.notes import Note
from toolrail.turn.outcomes import tokens_of
from toolrail.turn.search.index import Index, index_of
from toolrail.turn.search.joining import Joined
from toolrail.turn.search.searcher import Searcher

NOT_FOUND = "I searched, and found no tool for this."
CALLS_HELD = Note(
    None, "", "stream_calls", "with deferred tools, calls are sent whole", "interpreted"
)

Events = AsyncGenerator[TurnEvent, None]
Generate = Callable[[TurnRequest], Events]


def _index(request: TurnRequest) -> Index:
    names = request.deferral.names if request.deferral else ()
    return index_of((t for t in request.conversation.tools if t.name in names), request.cache_salt)


_shared_index = OncePerRequest(_index)


async def _searcher(request: TurnRequest, deferral: Deferral) -> Searcher:
    index = await _shared_index(replace(request, deferral=deferral))
    return await off_loop(Searcher, request, deferral, index)


async def count_tokens(generator: Generator, request: TurnRequest) -> int:
    """The length of the turn's first prompt."""
    if deferral := request.deferred_tools():
        searcher = await _searcher(request, deferral)
        request = await off_loop(searcher.shown, searcher.request)
    return await generator.count_tokens(request)


async def run_rounds(
    run_attempts: Callable[[Generate, TurnRequest], Events],
    generate: Generate,
    asked: TurnRequest,
    deferral: Deferral,
) -> Events:
    searcher, joined = await _searcher(asked, deferral), Joined(deferral.is_reported)
    request = searcher.request
    while True:
        round, before = _Round(generate, searcher), len(searcher.searches)
        async with aclosing(run_attempts(round.generate, request)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    turn = event
                elif passed := joined.feed(event):
                    yield passed
        searches = [*searcher.searches[before:], *searcher.never_found(turn)]
        for event in (*joined.report(searches), *joined.release()):
            yield event
        is_seen = deferral.is_reported or bool(turn.message.text) or not round.ended_in_search
        joined.add(turn, is_whole=is_seen)
        if not round.ended_in_search:
            break
        if asked.max_tokens:
            if (left := asked.max_tokens - joined.usage.completion_tokens) <= 0:
                turn = replace(turn, reason="length")
                break
            request = replace(request, max_tokens=left)
    notes = (CALLS_HELD,) if asked.options.stream_calls == "eager" else ()
    own = Report(notes=notes, discarded=round.unseen, searches=tuple(searcher.searches))
    yield joined.finished(turn, own)


class _Round:
    """Stands between the turn loop and the generator, so that the loop never meets a search.

    A search in the first attempt ends the round. A later attempt may be settling a conflict, which
    a new round would forget, so it goes on after its search as though it had made none.
    """

    def __init__(self, generate: Generate, searcher: Searcher) -> None:
        self.ended_in_search = False
        self.unseen: Counter[str] = Counter()
        self._generate, self._searcher = generate, searcher
        self._has_begun = False

    async def generate(self, step: TurnRequest) -> Events:
        searcher, is_first, self._has_begun = self._searcher, not self._has_begun, True
        while True:
            async with aclosing(self._generate(await off_loop(searcher.shown, step))) as events:
                async for event in events:
                    if isinstance(event, Finished):
                        turn = event
                    elif is_first:
                        yield event
            if not (calls := await off_loop(searcher.searches_in, turn)):
                yield await off_loop(searcher.for_review, step, turn)
                return
            said = Assistant("" if step.answer else turn.message.text, turn.message.reasoning)
            if searcher.is_spent:
                if step.tool_choice.mode == "required" or step.answer:
                    raise RequestError(NOT_FOUND, code="searches_exhausted", status=422)
                yield _in_words(turn, replace(said, text=paragraphs(said.text, NOT_FOUND)))
                return
            await off_loop(searcher.answer, step, said, calls)
            if is_first:
                self.ended_in_search = True
                yield _in_words(turn, said)
                return
            self.unseen += tokens_of(turn.usage)
            step = replace(step, attempt=replace(step.attempt, kept=()))


def _in_words(turn: Finished, said: Assistant) -> Finished:
    """The attempt without its calls, and so with nothing to review."""
    return Finished(said, "stop", turn.usage, report=turn.report, logprobs=turn.logprobs)
