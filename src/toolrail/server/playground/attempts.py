"""Every attempt at a turn, token by token, including those that no API client sees."""

from __future__ import annotations

import codecs
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing

from toolrail.apis.wire import Json
from toolrail.chat.request import TurnRequest
from toolrail.chat.turn import Finished, TurnEvent
from toolrail.generation.interface import Generator
from toolrail.generation.local import LocalGenerator


class WatchedGenerator:
    """A generator that keeps what each attempt was asked, and how it ended."""

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self.model, self.max_retries = generator.model, generator.max_retries
        self.count_tokens, self.close = generator.count_tokens, generator.close
        self.attempts: list[tuple[TurnRequest, Finished]] = []

    async def generate(self, request: TurnRequest) -> AsyncGenerator[TurnEvent, None]:
        async with aclosing(self._generator.generate(request)) as events:
            async for event in events:
                if isinstance(event, Finished):
                    self.attempts.append((request, event))
                yield event

    def as_json(self) -> list[Json]:
        """An upstream shows no tokens, so its attempts are given as text."""
        attempts: list[Json] = []
        before = None
        for request, turn in self.attempts:
            attempt: Json = {"kind": self._kind(request) if before else "first"}
            if isinstance(self._generator, LocalGenerator):
                spellings = self._generator.planner.vocabulary.token_bytes
                attempt["tokens"] = list(_tokens(request, turn, before, spellings))
            else:
                calls = (f"{call.name} {call.arguments}" for call in turn.message.calls)
                attempt["text"] = "\n".join(filter(None, [turn.message.text, *calls]))
            attempts.append(attempt)
            before = turn
        return attempts

    def _kind(self, request: TurnRequest) -> str:
        if request.attempt.masked and isinstance(self._generator, LocalGenerator):
            return "masked"
        is_told = request.conversation != self.attempts[0][0].conversation
        return "told" if is_told else "redrawn"


def _tokens(
    request: TurnRequest, turn: Finished, before: Finished | None, spellings: Sequence[bytes]
) -> Iterator[Json]:
    wanted = {at: step.wanted for at, step in enumerate(turn.steps) if step.wanted}
    if request.attempt.masked and before and before.refused_at == len(request.attempt.kept):
        # Masks took over at the token that the attempt before had been allowed to keep.
        wanted |= dict(list(enumerate(before.steps))[before.refused_at :][:1])
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for at, step in enumerate(turn.steps):
        token: Json = {"text": decoder.decode(spellings[step.token])}
        if at == turn.refused_at:
            token["mark"] = "refused"
        elif at in wanted and wanted[at].token != step.token:
            own = spellings[wanted[at].token].decode(errors="replace")
            token |= {"mark": "overruled", "wanted": own}
        elif step.budget_forced or (step.removed or 0) > 0.5:
            token["mark"] = "overruled"
        elif step.drafted and at >= len(request.attempt.kept):  # A kept token counts once.
            token["mark"] = "drafted"
        yield token
