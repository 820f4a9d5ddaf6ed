"""What the conditions of a study share."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from toolrail.files import Json


@dataclass(frozen=True, slots=True)
class Design:
    temperature: float
    max_tokens: int
    seeds: int = 1

    def samplings(self, item: str) -> list[Json]:
        """Each item has seeds of its own, or all items would share their luck."""
        shared = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        return [{**shared, "seed": zlib.crc32(f"{n} {item}".encode())} for n in range(self.seeds)]

    def __str__(self) -> str:
        seeds = "1 seed" if self.seeds == 1 else f"{self.seeds} seeds"
        return (
            f"temperature {self.temperature:g}, {seeds} an item, {self.max_tokens} tokens at most"
        )
