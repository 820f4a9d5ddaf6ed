"""Vocabularies that list tokens' bytes by rank: tiktoken's and Mistral's Tekken."""

from __future__ import annotations

from base64 import b64decode
from typing import Any

from toolrail.vocabulary.table import TokenTable

# Tekken files before version 7 leave their control tokens to the reader.
_EARLY_TEKKEN_CONTROLS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)


def read_tiktoken(content: bytes) -> TokenTable:
    """Lines of a token in base64 and its rank. Special tokens are kept elsewhere."""
    lines = filter(None, map(bytes.split, content.splitlines()))
    return TokenTable({int(rank): b64decode(token, validate=True) for token, rank in lines})


def read_encoding(encoding: Any) -> TokenTable:
    """A `tiktoken.Encoding`."""
    table = TokenTable(
        {encoding.encode_single_token(token): token for token in encoding.token_byte_values()}
    )
    for spelling in sorted(encoding.special_tokens_set):
        token = encoding.encode_single_token(spelling)
        if token not in table.controls or "reserved" not in spelling:  # An id may have two names.
            table.add_control(token, spelling)
    return table


def read_tekken(description: dict[str, Any]) -> TokenTable:
    """Control tokens come first. The file lists more ranks than the model has."""
    config = description["config"]
    controls, size = config["default_num_special_tokens"], config["default_vocab_size"]
    table = TokenTable()
    for entry in description["vocab"]:
        if (token := controls + entry["rank"]) < size:
            table.tokens[token] = b64decode(entry["token_bytes"], validate=True)
    listed = description.get("special_tokens") or ()
    names = {entry["rank"]: entry["token_str"] for entry in listed}
    names = names or dict(enumerate(_EARLY_TEKKEN_CONTROLS))
    for token in range(min(table.tokens)):
        table.add_control(token, names.get(token, f"<SPECIAL_{token}>"))
    table.add_end_tokens("</s>")
    return table
