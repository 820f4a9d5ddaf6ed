"""What each tokenizer format is read into, and how markup is told from text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

MAX_TOKENS = 1 << 22

_MARKUP = re.compile(
    r"""  <.*\w.*> | <\|.+\|>   # <tool_call>, <|"|>
        | ｜.+｜                # DeepSeek's ｜DSML｜
        | \[/?[A-Z_]{3,}\]      # Mistral's [TOOL_CALLS]
        | \[e~\[ | \]~!?b[\[\]] # MiniMax's turn delimiters
    """,
    re.VERBOSE,
)

# Gemma has a token for each of these tags. They are for writing HTML, not for structuring turns.
_HTML_TAG = re.compile(
    r"</?(a|b|blockquote|body|br|caption|code|div|em|h[1-6]|html|i|iframe|img|li|ol|p|pre|s|span"
    r"|strong|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)

_USUAL_END_TOKENS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<|return|>", "<|call|>"),
    *("<end_of_turn>", "<turn|>", "<｜end▁of▁sentence｜>", "[e~[", "<|end_of_msg|>"),
    *("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "[EOS]"),
)


def is_markup(spelling: str) -> bool:
    """Whether an added token structures a turn. Tokenizers often don't flag those as special."""
    return _MARKUP.fullmatch(spelling) is not None and _HTML_TAG.fullmatch(spelling) is None


@dataclass
class TokenTable:
    tokens: dict[int, bytes] = field(default_factory=dict)
    controls: set[int] = field(default_factory=set)
    end_tokens: list[int] = field(default_factory=list)
    leading_space: bool = False
    template: str | None = None
    model_name: str = ""

    def add_control(self, token: int, spelling: str) -> None:
        self.tokens[token] = spelling.encode()
        self.controls.add(token)

    def set_template(self, named: Any) -> None:
        """Take what a configuration may hold: a chat template, or several by name."""
        if isinstance(named, list):
            named = {each["name"]: each["template"] for each in named}
        if isinstance(named, dict):
            named = named.get("tool_use") or named.get("default")
        if isinstance(named, str):
            self.template = named

    def add_end_tokens(self, named: object) -> None:
        """Take what a configuration may hold: an id, a spelling, an added token or a list."""
        if isinstance(named, list | tuple):
            for item in named:
                self.add_end_tokens(item)
        elif isinstance(named, dict):
            self.add_end_tokens(named.get("content"))
        elif isinstance(named, str):
            spelling = named.encode()
            found = [token for token, known in self.tokens.items() if known == spelling]
            self.end_tokens += [token for token in found if token in self.controls] or found[:1]
        elif isinstance(named, int) and named in self.tokens:
            self.end_tokens.append(named)

    def guess_end_tokens(self) -> list[int]:
        """For a source that names none: the control tokens with the usual spellings."""
        ids = {self.tokens[token].decode(errors="replace"): token for token in self.controls}
        found = [ids[spelling] for spelling in _USUAL_END_TOKENS if spelling in ids]
        if not found:
            raise ValueError("the tokenizer names no end token; pass end_tokens=[...]")
        return found

    def as_list(self) -> list[bytes]:
        """The tokens by id. An id that the tokenizer skips is empty, so it is never allowed."""
        if not self.tokens:
            raise ValueError("the tokenizer has no tokens")
        if min(self.tokens) < 0 or max(self.tokens) >= MAX_TOKENS:
            raise ValueError(f"token ids must be from 0 to {MAX_TOKENS - 1:,}")
        return [self.tokens.get(token, b"") for token in range(max(self.tokens) + 1)]
