"""Whether a value came from the client's own messages, or the model made it up.

A doubt is settled for the client: at worst the user is asked, where a value might have been bent.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

from dateutil.parser import parserinfo
from text_to_num import alpha2digit

from toolrail.chat.conversation import Assistant, Conversation, ToolChange
from toolrail.turn.spelling import ISO_DATE, leaves, number_in

SHARE_OF_WORDS = 0.75
"""How much of a text must be the client's words for it to be theirs."""
STEM_LENGTH = 5
UNIT_FACTORS = (1, 7, 12, 24, 60, 100, 1000, 1024, 3600, 10**6, 10**9)
"""Asked for two hours or for $2.50, a model rightly writes 120 minutes or 250 cents."""
NUMBER_LANGUAGES = ("en", "es", "fr", "de")

_WORD = re.compile(r"[^\W\d_]+|\d+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_MONTHS = parserinfo()


class Provenance:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def has(self, value: Any) -> bool:
        """Whether the value is in the messages or, for a container, any of its items is."""
        return any(map(self._has_scalar, leaves(value)))

    def _has_scalar(self, value: Any) -> bool:
        if value is None or isinstance(value, bool):
            return False
        if (number := number_in(value)) is not None:
            number = number.copy_abs()
            scaled = (each for unit in UNIT_FACTORS for each in (number * unit, number / unit))
            return number in self._numbers or not self._numbers.isdisjoint(scaled)
        if date := ISO_DATE.match(value):  # People often leave the year out.
            return self._numbers.issuperset(map(Decimal, date.groups()[1:]))
        words = _WORD.findall(value.casefold())
        numbers = [Decimal(word) for word in words if word.isdecimal()]
        if any(number > 9 for number in numbers) and self._numbers.issuperset(numbers):
            return True
        return bool(words) and sum(map(self._has_word, words)) >= SHARE_OF_WORDS * len(words)

    def _has_word(self, word: str) -> bool:
        # Some scripts put no spaces between words.
        return _stem(word) in self._stems or (not word.isascii() and word in self._text)

    @cached_property
    def _text(self) -> str:
        texts = []
        for message in self._conversation.messages:
            if not isinstance(message, ToolChange):
                calls = message.calls if isinstance(message, Assistant) else ()
                texts += [message.text, *(call.arguments for call in calls)]
        return "\n".join(texts).casefold().encode(errors="replace").decode()

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(_stem, _WORD.findall(self._text)))

    @cached_property
    def _numbers(self) -> set[Decimal]:
        texts = [alpha2digit(self._text, language, threshold=0) for language in NUMBER_LANGUAGES]
        spellings = {found for text in (self._text, *texts) for found in _NUMBER.findall(text)}
        months = filter(None, map(_MONTHS.month, set(_WORD.findall(self._text))))
        return {*map(Decimal, months), *(n for each in spellings for n in _readings(each))}


def _stem(word: str) -> str:
    return word if word.isdecimal() else word.removesuffix("s")[:STEM_LENGTH]


def _readings(spelling: str) -> Iterator[Decimal]:
    """`1,250` is one number, in either convention, or a list of two."""
    yield from map(Decimal, re.split("[.,]", spelling))
    for point, group in (".,", ",."):
        if spelling.count(point) <= 1:
            yield Decimal(spelling.replace(group, "").replace(point, "."))
