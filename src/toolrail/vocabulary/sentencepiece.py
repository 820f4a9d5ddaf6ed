"""SentencePiece models."""

from __future__ import annotations

from toolrail.vocabulary.table import TokenTable, is_markup


def read_sentencepiece(content: bytes) -> TokenTable:
    from sentencepiece import SentencePieceProcessor

    try:
        model = SentencePieceProcessor(model_proto=content)
    except RuntimeError as fault:
        raise ValueError(f"it is cut short or damaged ({str(fault).strip()})") from None
    table = TokenTable(leading_space=model.normalize("a").startswith("▁"))
    for token in range(model.vocab_size()):
        text = model.id_to_piece(token)
        if model.is_byte(token):
            table.tokens[token] = bytes.fromhex(text.removeprefix("<0x").removesuffix(">"))
        elif model.is_unused(token):
            table.tokens[token] = b""
        elif model.is_unknown(token) or model.is_control(token) or is_markup(text):
            table.add_control(token, text)
        else:
            table.tokens[token] = text.replace("▁", " ").encode()
    table.add_end_tokens(model.eos_id())
    return table
