"""Stop strings, at a cost that grows with the text and not with their length."""

from __future__ import annotations

from collections.abc import Sequence


class StopStrings:
    """Passes text up to the first stop string to be completed, however the text is split."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._searches = [_Search(stop) for stop in stops]
        # The text that is held back is the start of this stop string, so it needs no copy.
        self._held_in, self._held = "", 0
        self.found: str | None = None

    def feed(self, text: str) -> str:
        if not self._searches:
            return text
        hits = [(end, -len(s.stop), s.stop) for s in self._searches if (end := s.feed(text))]
        if hits:
            end, _, self.found = min(hits)
            passed = self._start(text, self._held + end - len(self.found))
            self.flush()
            return passed
        longest = max(self._searches, key=lambda search: search.matched)
        passed = self._start(text, self._held + len(text) - longest.matched)
        self._held_in, self._held = longest.stop, longest.matched
        return passed

    def _start(self, text: str, length: int) -> str:
        """Of the held text followed by `text`."""
        return self._held_in[: min(length, self._held)] + text[: max(length - self._held, 0)]

    def flush(self) -> str:
        held, self._held = self._held_in[: self._held], 0
        for search in self._searches:
            search.matched = 0
        return held


class _Search:
    """Knuth, Morris and Pratt's search, whose table is built only as far as the text matches."""

    def __init__(self, stop: str) -> None:
        self.stop = stop
        self.matched = 0
        self._fallbacks = [-1]
        self._border = 0  # Of the part of `stop` that the table covers.

    def feed(self, text: str) -> int:
        """Where in `text` the stop string ends, or 0."""
        stop, at = self.stop, 0
        while at < len(text):
            if not self.matched and (at := text.find(stop[0], at)) < 0:
                break
            self.matched, at = self._after(self.matched, text[at]), at + 1
            if self.matched == len(stop):
                return at
            if self.matched == len(self._fallbacks):
                self._extend()
        return 0

    def _after(self, matched: int, character: str) -> int:
        while matched >= 0 and self.stop[matched] != character:
            matched = self._fallbacks[matched]
        return matched + 1

    def _extend(self) -> None:
        character, border = self.stop[len(self._fallbacks)], self._border
        self._fallbacks.append(
            self._fallbacks[border] if self.stop[border] == character else border
        )
        self._border = self._after(border, character)
