"""A turn as a sequence of blocks, which is how Responses and Messages both present it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from toolrail import exact_json
from toolrail.chat.conversation import Assistant, Search, ToolCall
from toolrail.chat.turn import (
    Arguments,
    CallEnd,
    CallOpened,
    Content,
    Finished,
    Reasoning,
    Refusal,
    Searched,
    TurnEvent,
)

Kind = Literal["reasoning", "text", "refusal", "call", "search", "found"]


@dataclass(slots=True)
class Block:
    index: int
    kind: Kind
    pieces: list[str] = field(default_factory=list)
    opening: CallOpened = field(default_factory=lambda: CallOpened("", ""))
    search: Search = field(default_factory=lambda: Search("", {}))

    @property
    def is_said(self) -> bool:
        return self.kind in ("reasoning", "text", "refusal")

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.opening.id, self.opening.name, self.text, self.opening.custom)


Change = tuple[Literal["open", "grow", "close"], Block]
"""`grow` has added the block's last piece."""


def blocks_of(turn: Finished) -> list[Block]:
    blocks: list[Block] = []

    def say(message: Assistant, said: Kind) -> None:
        texts: list[tuple[Kind, str]] = [("reasoning", message.reasoning), (said, message.text)]
        for kind, text in texts:
            if text:
                blocks.append(Block(len(blocks), kind, [text]))

    for each in turn.searched:
        say(each.said, "text")
        blocks.append(Block(len(blocks), "search", [_arguments(each.search)], search=each.search))
        blocks.append(Block(len(blocks), "found", search=each.search))
    say(turn.message, "refusal" if turn.reason == "refusal" else "text")
    for call in turn.message.calls:
        opening = CallOpened(call.id, call.name, call.custom)
        blocks.append(Block(len(blocks), "call", [call.arguments], opening))
    return blocks


def _arguments(search: Search) -> str:
    return exact_json.dumps(search.arguments, ensure_ascii=False)


class BlockStream:
    """One block is open at a time. A cut call never closes: agents run a call when it does."""

    def __init__(self) -> None:
        self.closed: list[Block] = []
        self._open: Block | None = None
        self._opened = 0

    def feed(self, event: TurnEvent) -> Iterator[Change]:
        match event:
            case Reasoning(text):
                yield from self._grow("reasoning", text)
            case Content(text):
                yield from self._grow("text", text)
            case Refusal(text):
                yield from self._grow("refusal", text)
            case CallOpened():
                yield from self._begin(Block(self._opened, "call", opening=event))
            case Arguments(text):
                yield from self._grow("call", text)
            case CallEnd():
                yield from self._close()
            case Searched(search):
                yield from self._begin(Block(self._opened, "search", search=search))
                yield from self._grow("search", _arguments(search))
                yield from self._begin(Block(self._opened, "found", search=search))
                yield from self._close()
            case Finished():
                yield from self._close_text()

    def _grow(self, kind: Kind, text: str) -> Iterator[Change]:
        block = self._open
        if block is None or block.kind != kind:
            yield from self._begin(block := Block(self._opened, kind))
        block.pieces.append(text)
        yield "grow", block

    def _begin(self, block: Block) -> Iterator[Change]:
        yield from self._close_text()
        self._open = block
        self._opened += 1
        yield "open", block

    def _close_text(self) -> Iterator[Change]:
        if self._open and self._open.kind != "call":
            yield from self._close()

    def _close(self) -> Iterator[Change]:
        if block := self._open:
            self._open = None
            self.closed.append(block)
            yield "close", block
