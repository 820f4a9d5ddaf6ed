"""Hugging Face's tokenizer.json: byte-level BPE, or SentencePiece with byte fallback."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from toolrail.vocabulary.table import TokenTable, is_markup

_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE writes a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_HIDDEN_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_UNHIDE = {0x100 + position: byte for position, byte in enumerate(_HIDDEN_BYTES)}


def read_tokenizer_json(description: dict[str, Any]) -> TokenTable:
    model = description["model"]
    to_bytes = _piece_reader(description)
    vocab = model["vocab"]
    if isinstance(vocab, dict):
        pieces = {token: piece for piece, token in vocab.items()}
    else:  # A unigram model lists pieces with their scores.
        pieces = {token: piece for token, (piece, _) in enumerate(vocab)}
    table = TokenTable({token: to_bytes(piece) for token, piece in pieces.items()})
    table.leading_space = _adds_leading_space(description)

    unknown = vocab.get(model.get("unk_token")) if isinstance(vocab, dict) else model.get("unk_id")
    if isinstance(unknown, int) and unknown in pieces:
        table.add_control(unknown, pieces[unknown])
    for added in description.get("added_tokens") or ():
        token, spelling = added["id"], added["content"]
        if to_bytes is _sentencepiece_bytes and _BYTE_PIECE.fullmatch(spelling):
            table.tokens[token] = to_bytes(spelling)
        elif added.get("special") or is_markup(spelling):
            table.add_control(token, spelling)
        elif to_bytes is _sentencepiece_bytes:
            table.tokens[token] = to_bytes(spelling)
        elif pieces.get(token) != spelling:  # Added text is matched as is, before bytes are hidden.
            table.tokens[token] = spelling.encode()
    return table


def _sentencepiece_bytes(piece: str) -> bytes:
    if byte := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return piece.replace("▁", " ").encode()


def _byte_level_bytes(piece: str) -> bytes:
    try:
        return piece.translate(_UNHIDE).encode("latin-1")
    except UnicodeEncodeError:  # Some vocabularies list their markers among the pieces.
        return piece.encode()


def _piece_reader(description: dict[str, Any]) -> Callable[[str], bytes]:
    model = description["model"]
    steps = {step.get("type") for step in _steps(description, "pre_tokenizer", "decoder")}
    kind = model.get("type", "BPE")
    if kind in ("BPE", "Unigram"):
        if model.get("end_of_word_suffix") or model.get("continuing_subword_prefix"):
            kind = "BPE with word-boundary marks"
        elif "ByteLevel" in steps:
            return _byte_level_bytes
        elif model.get("byte_fallback") or steps & {"ByteFallback", "Metaspace"}:
            return _sentencepiece_bytes
        else:
            kind = f"{kind} without a byte-level or SentencePiece decoder"
    raise ValueError(
        f"unsupported tokenizer ({kind}): its tokens don't stand for exact bytes. "
        "Byte-level BPE and SentencePiece tokenizers are supported"
    )


def _adds_leading_space(description: dict[str, Any]) -> bool:
    for step in _steps(description, "normalizer", "pre_tokenizer"):
        if step.get("type") == "Prepend" or step.get("add_prefix_space"):
            return True
        if step.get("prepend_scheme") in ("first", "always"):
            return True
    return False


def _steps(description: dict[str, Any], *stages: str) -> Iterator[dict[str, Any]]:
    """The steps of the named pipeline stages, with sequences flattened."""
    pending = [description.get(stage) for stage in stages]
    while pending:
        if step := pending.pop():
            yield step
            for key in ("normalizers", "pretokenizers", "decoders"):
                pending += step.get(key, ())
