"""Loading deferred tools without waiting for the model to search."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from toolrail.chat.conversation import Message, Search, ToolChange, User
from toolrail.chat.request import TurnRequest
from toolrail.turn.search.index import MAX_QUERY_LENGTH, Index

MAX_MESSAGES_SEARCHED = 16
"""Past this many of the user's, only the last loads tools, so that they don't pile up."""


def loads(names: Iterable[str]) -> list[Message]:
    """One record, so that the tools are declared together."""
    found = tuple(names)
    return [ToolChange(search=Search.naming(*found))] if found else []


def with_loaded(request: TurnRequest, names: Iterable[str]) -> TurnRequest:
    deferred = request.deferral.names if request.deferral else ()
    messages = (*request.conversation.messages, *loads(n for n in names if n in deferred))
    return replace(request, conversation=replace(request.conversation, messages=messages))


def with_best_matches(messages: Iterable[Message], index: Index) -> tuple[Message, ...]:
    """Small models seldom think to search, so what the user says is searched for at once."""
    runs = [list(run) for _, run in groupby(messages, type)]
    asking = [run for run in runs if isinstance(run[0], User)]
    for run in asking[:-1][:MAX_MESSAGES_SEARCHED] + asking[-1:]:
        # Coming first, the first message's tools are declared where the model was trained on them.
        run[:0] = loads(index.by_words(_query(run)))
    return tuple(message for run in runs for message in run)


def _query(messages: Iterable[Message]) -> str:
    """In a long text, the request comes before or after what is quoted."""
    text, half = "\n".join(m.text for m in messages if isinstance(m, User)), MAX_QUERY_LENGTH // 2
    return text if len(text) <= MAX_QUERY_LENGTH else f"{text[:half]}\n{text[-half:]}"
