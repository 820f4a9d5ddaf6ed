"""The words by which a tool is found, in any script and any style of naming."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.chat.conversation import AnyTool, as_function

MAX_TEXT_LENGTH = 2000
STEM_LENGTH = 5
"""A word's start stands for its other forms. That ranks as well as a stemmer, in any language."""

# These scripts put no spaces between words, or join particles to them.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?V1)([{_UNSPACED}]+)|\p{{Lu}}+s?(?!\p{{Ll}})|\p{{Lu}}?[\p{{L}}\p{{M}}--[\p{{Lu}}{_UNSPACED}]]+|\d+"
)
_ACCENT = regex.compile("[\u0300-\u036f]")


class ToolText(NamedTuple):
    name: str
    description: str
    parameters: str
    """Their names, descriptions and options."""


def text_of(tool: AnyTool) -> ToolText:
    """Reads the schema as plain JSON, so a broken one is found like any other."""
    parts: list[str] = []
    nodes: list[object] = [as_function(tool).parameters]
    for node in nodes:
        if isinstance(node, dict):
            for key, value in node.items():
                if key == "description" and isinstance(value, str):
                    parts.append(value)
                elif key in ("properties", "enum") and isinstance(value, dict | list):
                    parts += (each for each in value if isinstance(each, str))
        if isinstance(node, dict | list):
            nodes += node.values() if isinstance(node, dict) else node
    texts = (text[:MAX_TEXT_LENGTH] for text in (tool.description or "", " ".join(parts)))
    return ToolText(tool.name, *(text.encode(errors="replace").decode() for text in texts))


def words_in(text: str, stop_words: frozenset[str]) -> Iterator[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    for found in _WORD.finditer(text):
        if run := found[1]:
            yield from (run[at : at + 2] for at in range(max(len(run) - 1, 1)))
        elif (word := found[0].casefold()) not in stop_words:
            yield (word := word.removesuffix("s") or word)
            if not word.isdecimal():
                yield f"{word[:STEM_LENGTH]}*"
