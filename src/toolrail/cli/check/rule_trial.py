"""Tries rules before they are served: on the tools, and on the calls in a log."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from toolrail.chat.conversation import AnyTool, as_function
from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import Rule
from toolrail.files import Json
from toolrail.logs.neutral import ConversationReader, gap_in
from toolrail.logs.rows import Row, Skip, Skipped
from toolrail.logs.skips import Skips
from toolrail.logs.turns import Turn, read_turns
from toolrail.schema.tools import Tool
from toolrail.turn.rules.breaches import Judge
from toolrail.turn.rules.fit import misfits
from toolrail.turn.rules.past import Past


class Misfit(NamedTuple):
    rule: int
    """Its place in the file, from 1."""
    why: str


class Stop(NamedTuple):
    row: str
    tool: str
    call_id: str
    rule: int
    why: str


class RuleTrial:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.misfits: list[Misfit] = []
        self.stops: list[Stop] = []
        self.calls: int | None = None
        """How many were judged, if there was a log."""
        self.stopped = 0
        self._numbers = {id(rule): number for number, rule in enumerate(rules, 1)}
        self._offered: dict[str, AnyTool] = {}

    def replay(self, rows: Iterable[Row | Skipped]) -> Skips:
        """Each turn is judged by its history as logged, even after a call that would be stopped."""
        skips, read = Skips(), ConversationReader()

        def with_whole_history(row: Row) -> TurnRequest:
            if gap := gap_in(row):  # What is missing may be just what a rule asks for.
                raise Skip(gap)
            return read(row)

        self.calls = 0
        for turn in read_turns(rows, with_whole_history):
            if isinstance(turn, Skipped):
                skips.add(turn)
            else:
                self.calls += len(turn.message.calls)
                self._judge(turn)
        return skips

    def fit_to(self, definitions: Iterable[Tool]) -> None:
        """A log may hold several schemas of a tool, and free-text tools that have none."""
        schemas: dict[str, list[Json]] = {}
        for tool in definitions:
            schemas.setdefault(tool.name, []).append(tool.parameters)
        tools = {name: as_function(tool) for name, tool in self._offered.items()} | {
            name: Tool(name, parameters={"anyOf": each} if each[1:] else each[0])
            for name, each in schemas.items()
        }
        for number, rule in enumerate(self.rules, 1):
            self.misfits += (Misfit(number, why) for why in misfits(rule, tools))

    def as_json(self) -> Json:
        replayed = {"calls": self.calls, "stopped": [each._asdict() for each in self.stops]}
        unfit = {"misfits": [each._asdict() for each in self.misfits]}
        return unfit if self.calls is None else unfit | replayed

    def _judge(self, turn: Turn) -> None:
        conversation = turn.request.conversation
        self._offered |= (tools := conversation.offered_tools())
        judge = Judge(self.rules, Past(conversation.messages), tools)
        breaches = judge.breaches(turn.message.calls)
        firsts = {(id(it.call), id(it.violation.limit)): it for it in reversed(breaches)}
        self.stopped += len({call for call, _ in firsts})
        for (_, rule), it in reversed(firsts.items()):
            row = str(turn.row.place)
            self.stops.append(Stop(row, it.call.name, it.call.id, self._numbers[rule], str(it)))
