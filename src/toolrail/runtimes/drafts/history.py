"""A job's text, and what followed its present ending earlier."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np

from toolrail.runtimes.drafts.calls import CallReader
from toolrail.runtimes.drafts.message import Message
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

MAX_MATCH = 32  # Bytes of context compared.
MAX_PLACES = 1024  # Earlier places ranked: the latest ones.
MIN_MESSAGE = 12  # Less text than this between control tokens is a role or the like.
MAX_TAIL = 1024  # Bytes of the output that are searched for values already given.
COMMON_TOKENS = 1000  # A tokenizer's first tokens are its commonest, such as " and".
SOURCES = ("earlier", "prompt", "output")
_BACK = np.arange(1, MAX_MATCH + 2)

Copy = tuple[int, int, str]
"""A token, how many bytes before it match the present ending, and its source."""


class History:
    """Earlier jobs' outputs, then a prompt, which is the first extension, then its output.

    Matching bytes rather than tokens lets `"Paris` continue as ` Paris` did in the user's text.
    """

    def __init__(
        self, vocabulary: Vocabulary, earlier: Sequence[int], tools: Sequence[Tool]
    ) -> None:
        self._tools = tools
        self._spellings, self._controls = vocabulary.token_bytes, vocabulary.control_tokens
        self._tokens, self._ends = array("q"), array("q")
        self._text = bytearray(len(_BACK))
        self._append(earlier)
        self._prompt_start = self._output_start = len(earlier)
        self.calls = CallReader((), Message(b""))

    def __len__(self) -> int:
        return len(self._tokens) - self._prompt_start

    @property
    def last(self) -> int:
        return self._tokens[-1]

    @property
    def output(self) -> bytes:
        """Its last part."""
        start = max(self._ends[self._output_start - 1], len(self._text) - MAX_TAIL)
        return bytes(self._text[start:])

    def extend(self, tokens: Sequence[int]) -> None:
        if not len(self):
            self._output_start += len(tokens)
            common = {each[1:] for each in self._spellings[:COMMON_TOKENS] if each[:1] == b" "}
            self.calls = CallReader(self._tools, Message(self._last_message(tokens), common))
        self._append(tokens)

    def crop(self, length: int) -> None:
        del self._tokens[self._prompt_start + length :]
        del self._ends[len(self._tokens) :]
        del self._text[self._ends[-1] :]

    def copies(self) -> list[Copy]:
        """Each token that followed this ending, once for each source, the longest match first."""
        text, ends = np.frombuffer(self._text, np.uint8), np.frombuffer(self._ends, np.int64)
        places = (text[ends[:-1] - 1] == text[-1]).nonzero()[0][-MAX_PLACES:] + 1
        offsets = ends[places - 1]
        differs = text[offsets[:, None] - _BACK] != text[-_BACK]
        differs[:, -1] = True
        lengths = differs.argmax(1)
        sources = np.searchsorted([self._prompt_start, self._output_start], places, "right")
        # Among equals, a prompt's first place follows the schema, and an output's last the model.
        order = np.lexsort((np.where(sources == 1, places, -places), -lengths))
        tokens = np.frombuffer(self._tokens, np.int64)[places]
        _, firsts = np.unique((tokens * len(SOURCES) + sources)[order], return_index=True)
        best = order[np.sort(firsts)]
        names = (SOURCES[source] for source in sources[best].tolist())
        return list(zip(tokens[best].tolist(), lengths[best].tolist(), names, strict=True))

    def _append(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            self._text += self._spellings[token]
            self._ends.append(len(self._text))
        self._tokens.extend(tokens)

    def _last_message(self, prompt: Sequence[int]) -> bytes:
        pieces: list[bytes] = []
        for token in reversed(prompt):
            if token not in self._controls:
                pieces.append(self._spellings[token])
            elif sum(map(len, pieces)) >= MIN_MESSAGE:
                break
            else:
                pieces.clear()
        return b"".join(reversed(pieces))
