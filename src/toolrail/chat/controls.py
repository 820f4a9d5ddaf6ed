"""Encoding a prompt so that only its template makes control tokens.

Before rendering, `shield` breaks every control token's spelling in the client's text with a secret
mark. Whatever spelling is whole after rendering is therefore the template's. `encode` swaps those
for aliases, takes the marks out, and runs a copy of the tokenizer that knows its control tokens
only by alias. So the ids are the tokenizer's own in every other respect.
"""

from __future__ import annotations

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer

from toolrail.pacing import pace
from toolrail.vocabulary import Vocabulary

# Digits come through whatever a template does to text: escaping, trimming, changing case.
MARK = f"9{secrets.randbelow(10**24):024}"
SURROGATE = re.compile("[\ud800-\udfff]")


class Encoder:
    def __init__(self, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        ids = {
            added.content: token
            for token, added in tokenizer.get_added_tokens_decoder().items()
            if token in vocabulary.control_tokens and len(added.content) > 1
        }
        self._aliases = {spelling: f"<{MARK[::-1]}_{token}>" for spelling, token in ids.items()}
        self._tokenizer = _with_aliases(tokenizer, self._aliases)
        self._real_ids = _real_ids(tokenizer, self._tokenizer, self._aliases)
        self._controls = frozenset(ids.values())
        self._spelling = re.compile(_any_of(ids))
        self._spelling_start = re.compile(f"(?={self._spelling.pattern})(?s:.)")
        # A template can also complete a spelling, as by writing a key between angle brackets.
        self._beginnings = {s[:end] for s in ids for end in range(1, len(s)) if not s[0].isalnum()}
        self._longest = max(map(len, ids), default=0)
        self._first_characters = re.compile(_any_of({start[0] for start in self._beginnings}))
        insides = filter(None, (spelling.lstrip("</[").rstrip(">]") for spelling in ids))
        self._inside = re.compile(rf"\s*/?(?:{_any_of(insides)})(?=[>\]]|\s*\Z)")

    def shield(self, value: Any) -> Any:
        """A copy of a JSON value whose strings, keys included, can't become control tokens."""
        if isinstance(value, str):
            return self._shield_text(value)
        if isinstance(value, dict):
            return {self.shield(key): self.shield(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.shield(item) for item in value]
        return value

    def _shield_text(self, text: str) -> str:
        pace()
        if self._spelling.search(text):  # Many times quicker than the look-ahead.
            text = self._spelling_start.sub(rf"\g<0>{MARK}", text)
        if inside := self._inside.match(text):
            text = text[: inside.end()] + MARK + text[inside.end() :]
        body = text.rstrip()
        starts = self._first_characters.finditer(body, max(len(body) - self._longest, 0))
        if any(body[start.start() :] in self._beginnings for start in starts):
            text = body + MARK + text[len(body) :]
        return text

    def encode(self, rendered: str) -> list[int]:
        """The tokens of text that a template rendered from shielded values."""
        text = self._spelling.sub(lambda found: self._aliases[found[0]], rendered).replace(MARK, "")
        # The batch call is the one that releases the GIL.
        batch = [SURROGATE.sub("\ufffd", text)]
        (encoding,) = self._tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        tokens = []
        for token in encoding.ids:
            if token in self._real_ids:
                tokens.append(self._real_ids[token])
            elif token in self._controls:  # Some tokenizers reach one by their ordinary merges too.
                tokens += self._spell_out(token)
            else:
                tokens.append(token)
        return tokens

    def _spell_out(self, control: int) -> list[int]:
        tokens = self._vocabulary.token_bytes
        return [tokens.index(bytes([byte])) for byte in tokens[control]]


def readable(rendered: str) -> str:
    """Rendered text in which the client's spellings are still broken, but only by a space."""
    return rendered.replace(MARK, " ")


def _with_aliases(tokenizer: Tokenizer, aliases: dict[str, str]) -> Tokenizer:
    description = json.loads(tokenizer.to_str())
    for added in description["added_tokens"]:
        added["content"] = aliases.get(added["content"], added["content"])
    return Tokenizer.from_str(json.dumps({**description, "truncation": None, "padding": None}))


def _real_ids(tokenizer: Tokenizer, aliased: Tokenizer, aliases: dict[str, str]) -> dict[int, int]:
    """Loading numbers added tokens afresh, so the copy's ids for them may differ."""
    ids = {added.content: token for token, added in aliased.get_added_tokens_decoder().items()}
    return {
        ids[aliases.get(added.content, added.content)]: token
        for token, added in tokenizer.get_added_tokens_decoder().items()
    }


def _any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of the words, as a trie, since there can be thousands."""
    rests: dict[str, list[str]] = defaultdict(list)
    for word in words:
        rests[word[:1]].append(word[1:])
    if not rests:
        return "(?!)"
    branches = [re.escape(first) + _any_of(rest) for first, rest in rests.items() if first]
    branches += [""] * ("" in rests)
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
