"""A GGUF file's vocabulary, template and way of encoding prompts.

The file names its pre-tokenizer without describing it, so only llama.cpp can encode text rightly.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp
from tokenizers import AddedToken, Tokenizer, models
from transformers import PreTrainedTokenizerFast

from toolrail.chat.controls import MARK, SURROGATE, Encoder
from toolrail.files import read_text
from toolrail.runtimes.gguf import locate
from toolrail.runtimes.interface import TextTools
from toolrail.runtimes.llama_cpp.model import Model
from toolrail.vocabulary import Vocabulary
from toolrail.vocabulary.table import is_markup

SPECIAL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN


def read_text_tools(source: str, chat_template: Path | None, flags: Sequence[str]) -> TextTools:
    model = Model(locate(source), vocabulary_only=True)
    vocabulary = _vocabulary(model)
    template = read_text(chat_template) if chat_template else model.chat_template()
    renderer = _renderer(model, vocabulary, template)
    # Evidence of the format.
    renderer.name_or_path = f"{model.metadata('general.name')} {Path(source).name}"
    encoder = GgufEncoder(model, renderer.backend_tokenizer, vocabulary)
    return TextTools(renderer, vocabulary, encoder)


def _vocabulary(model: Model) -> Vocabulary:
    tokens = [model.spelling(token) for token in range(model.vocabulary_size)]
    ends, controls = [], []
    for token, spelling in enumerate(tokens):
        kind = llama_cpp.llama_vocab_get_attr(model.vocab, token)
        is_added = kind & llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
        if llama_cpp.llama_vocab_is_eog(model.vocab, token):
            ends.append(token)
        elif kind & SPECIAL or (is_added and is_markup(spelling.decode(errors="replace"))):
            controls.append(token)
        elif kind & llama_cpp.LLAMA_TOKEN_ATTR_UNUSED:
            tokens[token] = b""
    usual_end = llama_cpp.llama_vocab_eos(model.vocab)
    ends.sort(key=lambda token: token != usual_end)
    vocabulary = Vocabulary(tokens, ends, [*controls, *ends])
    vocabulary._leading_space = b"".join(tokens[t] for t in model.encode("a")) == b" a"
    return vocabulary


def _renderer(model: Model, vocabulary: Vocabulary, template: str | None) -> Any:
    """A transformers tokenizer that renders the template, and knows only the control tokens."""
    spellings = {
        t: vocabulary.token_bytes[t].decode(errors="replace") for t in vocabulary.control_tokens
    }
    ids = {spelling: token for token, spelling in spellings.items() if spelling}
    core = Tokenizer(models.WordLevel(ids, unk_token=""))
    core.add_special_tokens([AddedToken(spelling, normalized=False) for spelling in ids])
    first = spellings.get(llama_cpp.llama_vocab_bos(model.vocab))
    # llama.cpp adds this token itself, so a GGUF file's template may have lost it.
    if template and first and llama_cpp.llama_vocab_get_add_bos(model.vocab):
        writes_it = "bos_token" in template or first in template
        template = template if writes_it else "{{ bos_token }}" + template
    return PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=core,
        bos_token=first,
        eos_token=spellings[vocabulary.end_tokens[0]],
        chat_template=template,
    )


class GgufEncoder(Encoder):
    """llama.cpp can't be told to pass over an added token, so a client's spelling of one is cut in
    two, and the parts are encoded apart.
    """

    def __init__(self, model: Model, controls: Tokenizer, vocabulary: Vocabulary) -> None:
        super().__init__(controls, vocabulary)
        self._model = model
        # Encoded after a line break, a later part doesn't get the space that starts a text.
        self._lead = "\n" if vocabulary._leading_space else ""
        self._lead_tokens = model.encode(self._lead)

    def encode(self, rendered: str) -> list[int]:
        pieces = SURROGATE.sub("\ufffd", rendered).split(MARK)
        text = "".join(pieces)
        marks = list(itertools.accumulate(map(len, pieces)))
        cuts = set()
        for start in self._spelling_start.finditer(text):
            spelling = self._spelling.match(text, start.start())
            mark = marks[bisect.bisect_right(marks, start.start())]
            if spelling and mark < spelling.end():
                cuts.add(mark)
        first, *later = (text[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(text)]))
        return [*self._model.encode(first), *(t for part in later for t in self._continue(part))]

    def _continue(self, part: str) -> list[int]:
        tokens, lead = self._model.encode(self._lead + part), self._lead_tokens
        return tokens[len(lead) :] if tokens[: len(lead)] == lead else self._model.encode(part)
