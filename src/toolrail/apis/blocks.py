"""A turn as a sequence of blocks, which is how Responses and Messages both present it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from toolrail.chat.conversation import ToolCall
from toolrail.chat.turn import (
    Arguments,
    CallEnd,
    CallOpened,
    Content,
    Finished,
    Reasoning,
    Refusal,
    TurnEvent,
)

Kind = Literal["reasoning", "text", "refusal", "call"]


@dataclass(slots=True)
class Block:
    index: int
    kind: Kind
    pieces: list[str] = field(default_factory=list)
    opening: CallOpened = field(default_factory=lambda: CallOpened("", ""))

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.opening.id, self.opening.name, self.text, self.opening.custom)


Change = tuple[Literal["open", "grow", "close"], Block]
"""`grow` has added the block's last piece."""


def blocks_of(turn: Finished) -> list[Block]:
    message = turn.message
    said: Kind = "refusal" if turn.reason == "refusal" else "text"
    texts: list[tuple[Kind, str]] = [("reasoning", message.reasoning), (said, message.text)]
    blocks: list[Block] = []
    for kind, text in texts:
        if text:
            blocks.append(Block(len(blocks), kind, [text]))
    for call in message.calls:
        opening = CallOpened(call.id, call.name, call.custom)
        blocks.append(Block(len(blocks), "call", [call.arguments], opening))
    return blocks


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
