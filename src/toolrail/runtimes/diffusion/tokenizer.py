"""A diffusion model's tokenizer, made fit for chat. None of the repository's code runs."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from transformers import Qwen2Tokenizer, TokenizersBackend

from toolrail.chat.tokenizer import load_tokenizer
from toolrail.runtimes.diffusion.families import DREAM, LLADA, read_family
from toolrail.vocabulary import Vocabulary

log = logging.getLogger("toolrail")

PLAIN_TEMPLATE = (
    "{{ cls_token or bos_token or '' }}"
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}Assistant:"
)
"""For a model that has none. Tools, calls and results reach it as the text of messages."""


def read_tokenizer(source: str, chat_template: Path | None = None) -> tuple[Any, Vocabulary]:
    family, config = read_family(source)
    # transformers doesn't know these two, and Dream's own class is Qwen2's under another name.
    kind = Qwen2Tokenizer if family is DREAM else TokenizersBackend if family is LLADA else None
    tokenizer = load_tokenizer(source, chat_template, kind)
    if not tokenizer.chat_template:
        log.info("This model has no chat template, so it gets a plain one.")
        tokenizer.chat_template = PLAIN_TEMPLATE
    stated = config.get("eos_token_id")
    named = [
        tokenizer.get_added_vocab().get(family.turn_end),
        tokenizer.eos_token_id,
        *(stated if isinstance(stated, list) else [stated]),
    ]
    ends = [token for token in named if token is not None] or [tokenizer.sep_token_id]
    if None in ends:
        raise ValueError("it names neither an end token nor a separator")
    if type(tokenizer.backend_tokenizer.model).__name__ == "WordPiece":
        return tokenizer, _wordpiece_vocabulary(tokenizer, ends)
    return tokenizer, Vocabulary.from_tokenizer(tokenizer, end_tokens=ends)


def _wordpiece_vocabulary(tokenizer: Any, ends: list[int]) -> Vocabulary:
    """WordPiece forgets spacing. Here a word follows a space, and punctuation follows none."""
    joiner = tokenizer.backend_tokenizer.model.continuing_subword_prefix
    controls, pieces = set(tokenizer.all_special_ids), tokenizer.get_vocab()
    tokens = [b""] * (max(pieces.values()) + 1)
    for piece, token in pieces.items():
        if piece.startswith(joiner) and piece != joiner:
            tokens[token] = piece.removeprefix(joiner).encode()
        elif token in controls or not piece.startswith("[unused"):
            tokens[token] = (" " + piece if piece[0].isalnum() else piece).encode()
    return Vocabulary(tokens, ends, controls)
