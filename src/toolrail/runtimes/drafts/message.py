"""A prompt's last message, from which most of a call's values come."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

MAX_BYTES = 4096
MAX_MENTIONS = 64
MAX_MATCH = 32
NEAR = 24  # Bytes between a key's word and the value that it describes.
STEM = 4

_MENTION = re.compile(
    rb"""(?<![\w.,-])(?P<number>-?\d+(?:,\d{3})*(?:[.-]\d+)*)
    | (?<![\w.?!])['"](?P<quoted>\w[\w.-]*)[^'"\n]{0,200}
    | (?<=[\w,:]\ )(?P<name>[A-Z]\w+)(?:\ [A-Z]\w+)*""",
    re.VERBOSE,
)
_VALUE = re.compile(rb"""(?:["'\[=>]|[:,] |>\n)(-?\w+(?:[.-]\w+)*)""")
_WORD = re.compile(rb"[A-Z]?[a-z]{3,}")


@dataclass(frozen=True, slots=True, eq=False)
class Mention:
    """Something that could be a value: a number, a quotation or a name."""

    kind: str
    word: bytes
    repeat: int
    """How often it was mentioned before."""
    before: set[bytes]
    after: set[bytes]


class Message:
    def __init__(self, text: bytes) -> None:
        self._text = text = text[-MAX_BYTES:]
        self._folded = text.lower()
        self.stems = set(stems(text))
        self.mentions: list[Mention] = []
        counts: Counter[bytes] = Counter()
        for match in islice(_MENTION.finditer(text), MAX_MENTIONS):
            kind, (start, end) = match.lastgroup or "", match.span()
            word = match[kind].replace(b",", b"").rstrip(b".")
            before, after = text[max(start - NEAR, 0) : start], text[end : end + NEAR // 2]
            near = set(stems(before)), set(stems(after))
            self.mentions.append(Mention(kind, word, counts[word], *near))
            counts[word] += 1

    def unused(self, output: bytes) -> list[Mention]:
        given = Counter(_VALUE.findall(output))
        return [each for each in self.mentions if given[each.word] <= each.repeat]

    def continuation(self, output: bytes) -> tuple[int, bytes]:
        """The longest ending of `output` that starts a word here, and the text that follows."""
        ending = output[-MAX_MATCH:].lower()
        for start in range(len(ending)):
            if start and ending[start - 1 : start].isalnum():
                continue
            place = -1
            while (place := self._folded.find(ending[start:], place + 1)) >= 0:
                if not self._folded[place - 1 : place].isalnum():
                    end = place + len(ending) - start
                    return end - place, self._text[end : end + MAX_MATCH]
        return 0, b""


def stems(text: bytes) -> list[bytes]:
    return [word[:STEM].lower() for word in _WORD.findall(text)]
