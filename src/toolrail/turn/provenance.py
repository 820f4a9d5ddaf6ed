"""Whether a value came from the client's own messages, or the model made it up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from dateutil.parser import parserinfo
from text_to_num import alpha2digit

from toolrail.chat.conversation import Assistant, Conversation, ToolChange
from toolrail.chat.images import IMAGE_MARK
from toolrail.turn.spelling import ISO_DATE, leaves, number_in

SHARE_OF_WORDS = 0.75
"""How much of a text must be the client's words for it to be theirs."""
MAX_NAME_WORDS = 4
"""Up to this many words, one of the client's is enough: `Paris, France` came from "Paris"."""
STEM_LENGTH = 4
UNIT_FACTORS = (7, 12, 24, 60, 100, 1000, 1024, 3600, 86400, 10**6, 2**20, 10**9)
"""Asked for two hours or for $2.50, a model rightly writes 120 minutes or 250 cents."""
NUMBER_LANGUAGES = ("en", "es", "fr", "de")
MAX_SPELLED_TEXT = 200_000
"""Numbers in words are looked for in this many characters at the conversation's end."""

_WORD = re.compile(r"[^\W\d_]+|\d+")
_DIGITS = r"\d{1,99}(?:[.,]\d{1,99}){0,9}"
_UNIT = (
    r"(?:milli|kilo|mega|giga|centi)\w+|(?:second|minute|hour|day|week|month|year|dozen|dollar|"
    r"euro|pound|cent|percent|met(?:er|re)|gram|lit(?:er|re)|thousand|million|billion)s?|"
    r"[kmgt]b|k[gm]?|[cm]m|m[sl]?|mins?|secs?|h(?:rs?)?|usd|eur|gbp|10{3,}"
)
_QUANTITY = re.compile(rf"[$€£¥]\s?({_DIGITS})|({_DIGITS})\s?(?:[%$€£¥]|(?:{_UNIT})\b)")
_AFTERNOON = re.compile(r"\b(\d\d?)(?::\d\d)?\s?p\.?m\b")
_PASSAGE = re.compile(r"[\s\S]{1,500}(?:\s|\Z)|\S{1,500}")  # `alpha2digit` is quadratic.
_MONTHS = parserinfo()


class Provenance:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    @classmethod
    def of(cls, conversation: Conversation) -> Provenance:
        texts = []
        for message in conversation.messages:
            if not isinstance(message, ToolChange):
                calls = message.calls if isinstance(message, Assistant) else ()
                texts += [message.text, *(call.arguments for call in calls)]
        return cls(texts)

    def has(self, value: Any, *, exactly: bool = False) -> bool:
        """Whether the value is in the messages or, for a container, any of its items is.

        Unless `exactly`, a doubt is settled for the client: at worst, the user is asked.
        """
        scalars = (leaf for leaf in leaves(value) if not isinstance(leaf, bool | None))
        return any(self._has_scalar(scalar, exactly) for scalar in scalars)

    @property
    def has_images(self) -> bool:
        """Then any value may be the client's, though no text shows it."""
        return any(map(IMAGE_MARK.search, self._texts))

    def _has_scalar(self, value: Any, exactly: bool) -> bool:
        if (number := number_in(value)) is not None:
            return number.copy_abs() in self._numbers
        if not isinstance(value, str):
            return False
        if date := ISO_DATE.match(value):  # People often leave the year out.
            return self._numbers.issuperset(map(Decimal, date.groups()[1:]))
        if not (words := _WORD.findall(value.casefold())):
            return bool(value.strip()) and value in self._text
        numbers = {Decimal(word) for word in words if word.isdecimal()} - {0}
        if max(numbers, default=0) > 9 and numbers <= self._numbers:
            return True
        known = [word for word in words if self._has_word(word)]
        if len(known) >= SHARE_OF_WORDS * len(words):
            return True
        long_words = (word for word in words if len(word) >= STEM_LENGTH and word.isalpha())
        is_name = not exactly and len(words) <= MAX_NAME_WORDS
        return is_name and any(word[:STEM_LENGTH] in self._stems for word in long_words)

    def _has_word(self, word: str) -> bool:
        # Some scripts put no spaces between words.
        is_listed = not self._words.isdisjoint((word, f"{word}s", word.removesuffix("s")))
        return is_listed or (not word.isascii() and word in self._text)

    @cached_property
    def _text(self) -> str:
        return "\n".join(self._texts).casefold().encode(errors="replace").decode()

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self._text))

    @cached_property
    def _stems(self) -> set[str]:
        return {word[:STEM_LENGTH] for word in self._words}

    @cached_property
    def _numbers(self) -> set[Decimal]:
        passages = _PASSAGE.findall(self._text[-MAX_SPELLED_TEXT:])
        spelled = [alpha2digit(p, each, threshold=0) for each in NUMBER_LANGUAGES for p in passages]
        text = "\n".join([self._text, *spelled])
        numbers = {n for each in set(re.findall(_DIGITS, text)) for n in _readings(each)}
        quantities = (n for pair in set(_QUANTITY.findall(text)) for n in _readings("".join(pair)))
        numbers |= {x for n in quantities for unit in UNIT_FACTORS for x in (n * unit, n / unit)}
        numbers |= {Decimal(hour) + 12 for hour in _AFTERNOON.findall(text)}
        return numbers | set(map(Decimal, filter(None, map(_MONTHS.month, self._words))))


def _readings(spelling: str) -> Iterator[Decimal]:
    """`1,250` is one number, in either convention, or a list of two."""
    yield from map(Decimal, re.split("[.,]", spelling))
    for point, group in (".,", ",."):
        if spelling.count(point) <= 1:
            yield Decimal(spelling.replace(group, "").replace(point, "."))
