"""Joining the rounds between a turn's searches into the one turn that the client sees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolrail.chat.conversation import Assistant, Search
from toolrail.chat.turn import (
    CallOpened,
    Content,
    Finished,
    Logprob,
    Reasoning,
    Refusal,
    Report,
    Searched,
    Started,
    TurnEvent,
    Usage,
)
from toolrail.turn.outcomes import tokens_of


class Joined:
    """What the client has of the rounds so far. Calls wait, for searches come before them."""

    def __init__(self, reports_searches: bool) -> None:
        self.usage = Usage()
        self._reports_searches = reports_searches
        self._rounds: list[Finished] = []
        self._searched: list[Searched] = []
        self._held: list[TurnEvent] = []
        self._logprobs: list[Logprob] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._going_on: set[bool] = set()

    def feed(self, event: TurnEvent) -> TurnEvent | None:
        if isinstance(event, Content | Refusal | Reasoning):
            return self._say(event)
        if self._held or isinstance(event, CallOpened):
            self._held.append(event)
            return None
        if isinstance(event, Logprob):
            self._logprobs.append(event)
        return None if self._rounds and isinstance(event, Started) else event

    def _say(self, event: Content | Refusal | Reasoning) -> TurnEvent:
        """Where no search stands between them, each round's text is a paragraph."""
        is_reasoning = isinstance(event, Reasoning)
        pieces = self._reasoning if is_reasoning else self._text
        if pieces and is_reasoning not in self._going_on:
            event = replace(event, text=f"\n\n{event.text}")
        self._going_on.add(is_reasoning)
        pieces.append(event.text)
        return event

    def release(self) -> list[TurnEvent]:
        self._logprobs += (event for event in self._held if isinstance(event, Logprob))
        return self._held

    def report(self, searches: Sequence[Search]) -> Iterator[Searched]:
        for search in searches if self._reports_searches else ():
            self._searched.append(Searched(search, self._take_said()))
            yield self._searched[-1]

    def add(self, turn: Finished, *, is_whole: bool) -> None:
        """End a round. Unless the client sees it whole, only its reasoning counts as usage."""
        self._rounds.append(turn)
        self._held, self._going_on = [], set()
        seen = turn.usage.completion_tokens if is_whole else turn.usage.reasoning_tokens
        self.usage = Usage(
            turn.usage.prompt_tokens,
            self.usage.completion_tokens + seen,
            self._rounds[0].usage.cached_tokens,
            self.usage.reasoning_tokens + turn.usage.reasoning_tokens,
        )

    def finished(self, last: Finished, own: Report) -> Finished:
        """`own` has what the rounds' reports lack: the searches, and what they cost unseen."""
        reports, spent = [own, *(each.report for each in self._rounds)], Counter(own.discarded)
        for each in self._rounds:
            spent += Counter(each.report.discarded) + tokens_of(each.usage)
        report = replace(
            last.report,
            notes=tuple(dict.fromkeys(note for each in reports for note in each.notes)),
            conflicts=tuple(conflict for each in reports for conflict in each.conflicts),
            retries=sum(each.retries for each in reports),
            discarded=dict(spent - tokens_of(self.usage)),
            searches=own.searches,
        )
        return replace(
            last,
            message=replace(self._take_said(), calls=last.message.calls),
            usage=self.usage,
            report=report.with_call_ids({call.id: call.id for call in last.message.calls}),
            logprobs=tuple(self._logprobs),
            searched=tuple(self._searched),
        )

    def _take_said(self) -> Assistant:
        said = Assistant("".join(self._text), "".join(self._reasoning))
        self._text, self._reasoning = [], []
        return said
