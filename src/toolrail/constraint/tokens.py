"""What constraints derive from a vocabulary, worked out once for each."""

from __future__ import annotations

import functools
import threading
import weakref

from toolrail import _native
from toolrail.formats import Format
from toolrail.formats.detection import detect_format
from toolrail.vocabulary import Vocabulary


class TokenIndex:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.spellings = vocabulary.token_bytes
        self._ends = vocabulary.end_tokens
        self._controls = vocabulary.control_tokens
        self._template, self._model_name = vocabulary._template, vocabulary._model_name
        self.native = _native.load_vocabulary(self.spellings, [*self._controls, *self._ends])
        self._roles: dict[Format | None, tuple[list[int], list[int]]] = {None: ([], [*self._ends])}

    @functools.cached_property
    def _ids(self) -> dict[bytes, int]:
        ids = {spelling: token for token, spelling in enumerate(self.spellings)}
        return ids | {self.spellings[token]: token for token in self._controls}

    @functools.cached_property
    def own_format(self) -> str | Format:
        """The model's format. Hermes if there is no template, and nothing else tells."""
        markers = [self.spellings[token].decode(errors="replace") for token in self._controls]
        try:
            return detect_format(self._template, added_tokens=markers, model_name=self._model_name)
        except ValueError as fault:
            if self._template:
                raise ValueError(str(fault).replace("--format", "format=")) from None
            return "hermes"

    def roles(self, format: Format | None) -> tuple[list[int], list[int]]:
        """The control tokens that the format's markup uses, and the tokens that end its turn."""
        if format and format not in self._roles:
            stops = (self._ids.get(stop.encode()) for _, stop in format.endings)
            ends = list(dict.fromkeys([*self._ends, *(end for end in stops if end is not None)]))
            markup = "\0".join(format.markers).encode()
            spelled = (token for token in self._controls.difference(ends) if self.spellings[token])
            controls = sorted(token for token in spelled if self.spellings[token] in markup)
            self._roles[format] = controls, ends
        return self._roles[format]

    def spell(self, markup: str) -> list[int] | None:
        """The longest tokens first, which keeps each marker whole."""
        rest, tokens = markup.encode(), []
        while rest:
            length = next((n for n in range(len(rest), 0, -1) if rest[:n] in self._ids), 0)
            if not length:
                return None
            tokens.append(self._ids[rest[:length]])
            rest = rest[length:]
        return tokens


_indexes: weakref.WeakKeyDictionary[Vocabulary, TokenIndex] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def index_of(vocabulary: Vocabulary) -> TokenIndex:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}; "
            "for a tokenizer, use Vocabulary.from_tokenizer"
        )
    with _lock:
        if vocabulary not in _indexes:
            _indexes[vocabulary] = TokenIndex(vocabulary)
        return _indexes[vocabulary]
