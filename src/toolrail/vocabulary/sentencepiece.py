"""SentencePiece models. Four protobuf fields are needed, too few to justify a dependency."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolrail.vocabulary.table import TokenTable, is_markup

# Field numbers and piece types of sentencepiece_model.proto.
_MODEL_PIECE, _MODEL_TRAINER, _MODEL_NORMALIZER = 1, 2, 3
_PIECE_TEXT, _PIECE_TYPE = 1, 3
_TRAINER_END_PIECE = 47
_NORMALIZER_ADDS_SPACE = 3
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def read_sentencepiece(content: bytes) -> TokenTable:
    table = TokenTable()
    settings = {}
    for number, value in _fields(content):
        if number == _MODEL_PIECE:
            piece = dict(_fields(value))
            _add_piece(table, piece[_PIECE_TEXT].decode(), piece.get(_PIECE_TYPE, _NORMAL))
        else:
            settings[number] = value
    trainer = dict(_fields(settings[_MODEL_TRAINER]))
    normalizer = dict(_fields(settings.get(_MODEL_NORMALIZER, b"")))
    table.add_end_tokens(trainer.get(_TRAINER_END_PIECE, b"</s>").decode())
    table.leading_space = bool(normalizer.get(_NORMALIZER_ADDS_SPACE, True))
    return table


def _add_piece(table: TokenTable, text: str, kind: int) -> None:
    token = len(table.tokens)
    if kind in (_UNKNOWN, _CONTROL) or (kind == _USER_DEFINED and is_markup(text)):
        table.add_control(token, text)
    elif kind == _BYTE:
        table.tokens[token] = bytes.fromhex(text.removeprefix("<0x").removesuffix(">"))
    else:
        table.tokens[token] = b"" if kind == _UNUSED else text.replace("▁", " ").encode()


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value: an integer, or bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, encoding = divmod(tag, 8)
        if encoding == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, at = _varint(message, at) if encoding == _DELIMITED else (_FIXED_SIZES[encoding], at)
        if at + size > len(message):
            raise ValueError("it is cut short")
        yield number, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for offset in range(10):
        byte = message[at + offset]
        value |= (byte & 0x7F) << 7 * offset
        if byte < 0x80:
            return value, at + offset + 1
    raise ValueError("a number in it is too long")
