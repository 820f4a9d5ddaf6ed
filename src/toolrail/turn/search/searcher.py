"""One turn's searches. Reviews and rules know every tool, and the model only the loaded ones."""

from __future__ import annotations

from dataclasses import replace

from toolrail.chat.conversation import (
    Assistant,
    Conversation,
    Message,
    Search,
    ToolCall,
    ToolChange,
    new_call,
)
from toolrail.chat.history import read_object
from toolrail.chat.request import Deferral, ToolChoice, TurnRequest
from toolrail.chat.turn import Finished
from toolrail.gateway.admission import admit_tool
from toolrail.generation.tool_admission import admit_tools
from toolrail.turn.repairs import meant_tool
from toolrail.turn.search.index import MAX_QUERY_LENGTH, Index, SearchFailure
from toolrail.turn.search.loading import loads, with_best_matches, with_loaded
from toolrail.turn.search.showing import as_shown, search_tool

MAX_SEARCHES = 4
"""The next one is told to stop, and one more ends the turn."""


class Searcher:
    """Its methods block. A `step` is `request`, as the turn loop has changed it for an attempt."""

    def __init__(self, asked: TurnRequest, deferral: Deferral, index: Index) -> None:
        self.searches: list[Search] = []
        self._deferral, self._index = deferral, index
        self._added: dict[int, list[Message]] = {}  # After this many of a step's messages.
        messages, choice = asked.conversation.messages, asked.tool_choice
        earlier = (m.search for m in messages if isinstance(m, ToolChange) and m.search)
        self._found_earlier = {name for search in earlier for name in search.found}
        tools = (*asked.conversation.tools, search_tool(deferral))
        conversation = Conversation(with_best_matches(messages, index), tools)
        self._tools = conversation.offered_tools()
        self._withdrawn = deferral.names - self._tools.keys()
        self._search_only = ToolChoice("required", (deferral.search_name,))
        self._must_search = choice == self._search_only
        request = replace(
            asked,
            conversation=conversation,
            deferral=deferral,
            tool_choice=self._widened(choice),
            options=asked.options.holding_calls(),  # Any of them may turn out to be a search.
        )
        self.request = with_loaded(request, choice.names or ())
        self._callable = {tool.name for tool in self.request.callable_tools()}

    @property
    def is_spent(self) -> bool:
        return len(self.searches) > MAX_SEARCHES

    def shown(self, step: TurnRequest) -> TurnRequest:
        messages: list[Message] = []
        for count, message in enumerate(step.conversation.messages, 1):
            messages += [message, *self._added.get(count, ())]
        whole = replace(step.conversation, messages=tuple(messages))
        conversation, choice = as_shown(whole, self._deferral), step.tool_choice
        if self._must_search:
            choice = self._search_only
        elif choice.names is not None:
            loaded = conversation.offered_tools()
            choice = replace(choice, names=tuple(name for name in choice.names if name in loaded))
        return replace(step, conversation=conversation, tool_choice=choice, deferral=None)

    def searches_in(self, turn: Finished) -> list[ToolCall]:
        name = self._deferral.search_name
        return [call for call in turn.message.calls if self._meant(call) == name]

    def answer(self, step: TurnRequest, said: Assistant, calls: list[ToolCall]) -> None:
        """Run an attempt's searches. Its other calls are dropped, for the model to make anew."""
        added = self._added.setdefault(len(step.conversation.messages), [])
        added += [said] if said.text or said.reasoning else []
        for call in calls[: MAX_SEARCHES + 1 - len(self.searches)]:
            self.searches.append(search := self._search(call))
            added.append(ToolChange(search=search))
        self._must_search = False

    def for_review(self, step: TurnRequest, turn: Finished) -> Finished:
        """An attempt that made no search. The deferred tools that it calls are loaded from now."""
        if self._must_search and turn.reason != "length":
            return replace(turn, fault="it made no search, though tool_choice requires one")
        called = map(self._meant, [*turn.message.calls, *filter(None, [turn.cut_call])])
        names = tuple(dict.fromkeys(n for n in called if n and n in self._deferral.names))
        if not names:
            return turn
        self._added.setdefault(len(step.conversation.messages), []).extend(loads(names))
        _, notes = admit_tools(replace(step, tool_choice=ToolChoice("auto", names)), admit_tool)
        message = replace(turn.message, calls=tuple(map(self._typed, turn.message.calls)))
        report = replace(turn.report, notes=tuple(dict.fromkeys([*turn.report.notes, *notes])))
        return replace(turn, message=message, report=report)

    def never_found(self, turn: Finished) -> list[Search]:
        """Clients expect a search to have named each deferred tool before it is called."""
        found = self._found_earlier.union(*(search.found for search in self.searches))
        called = dict.fromkeys(call.name for call in turn.message.calls)
        names = [name for name in called if name in self._deferral.names and name not in found]
        return [Search.naming(*names, key=self._deferral.key)] if names else []

    def _meant(self, call: ToolCall) -> str | None:
        if call.name in self._tools:
            return call.name if call.name in self._callable else None
        return meant_tool(call.name, self._callable)

    def _typed(self, call: ToolCall) -> ToolCall:
        """The generator can't know that a tool which it wasn't shown is a custom one."""
        typed = new_call(call.name, call.arguments, self._tools.get(call.name))
        return replace(typed, id=call.id) if typed.custom and not call.custom else call

    def _search(self, call: ToolCall) -> Search:
        values = (read_object(call.arguments) or {}).values()
        text = " ".join(value for value in values if isinstance(value, str))[:MAX_QUERY_LENGTH]
        text = text.encode(errors="replace").decode()
        search = Search(call.id, {self._deferral.key: text})
        if len(self.searches) == MAX_SEARCHES:
            return replace(search, error="too_many_requests")
        if not text.strip():
            return replace(search, error="invalid_tool_input")
        find = self._index.by_pattern if self._deferral.by_pattern else self._index.by_words
        try:
            return replace(search, found=find(text, self._withdrawn))
        except SearchFailure as failure:
            return replace(search, error=failure.code)

    def _widened(self, choice: ToolChoice) -> ToolChoice:
        """To allow the search is to allow what it finds. After a required one, the turn is free."""
        if choice.names is None or self._deferral.search_name not in choice.names:
            return choice
        if self._must_search:
            return ToolChoice()
        return replace(choice, names=(*choice.names, *(self._deferral.names - self._withdrawn)))
