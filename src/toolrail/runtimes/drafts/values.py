"""Guesses at an argument's value: from the message, the schema and the calls before."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from toolrail.runtimes.drafts.calls import MAX_TRACED, Argument, Progress
from toolrail.runtimes.drafts.message import NUMBER_KINDS, VALUE_KINDS, Message, Word, stems

MAX_GUESSES = 6
"""From each source."""
MAX_WORDS = 48
NEAR = 3  # Words between a value and the name of its key.
PLACE_STEMS = stems(b"city location")
PREPOSITIONS = (b"at", b"for", b"from", b"in", b"of", b"the", b"to")


class Guess(NamedTuple):
    source: str
    text: bytes
    """A whole name or value, or a value's first word."""
    clues: list[str]


def guess_values(progress: Progress, argument: Argument) -> Iterator[Guess]:
    """Each source's guesses, the likeliest first."""
    parameter = argument.parameter
    earlier = progress.earlier_arguments(parameter)
    if earlier and len(argument.items) < len(earlier[0].items):
        is_first = len(progress.calls[-1].arguments) == 1
        rival = any(likeness(word, earlier[0], progress.message) for word in progress.unused)
        steady = earlier[0].items == earlier[1].items if earlier[1:] else None
        clues = [
            f"first {is_first}, rival {rival}",
            f"steady {steady}, said {bool(earlier[0].words)}",
        ]
        yield Guess("earlier value", earlier[0].items[len(argument.items)], clues)
    fits = {option: fit(words, progress) for option, words in parameter.options.items()}
    best = max(fits.values(), default=0)
    is_named = bool(parameter.name_stems & progress.message.stems)
    if parameter.default is not None:
        clues = [f"{parameter.type}, named {is_named}", f"beside a fit of {best}"]
        yield Guess("default", parameter.default, clues)
    for rank, option in sorted(enumerate(fits), key=lambda each: -fits[each[1]])[:MAX_GUESSES]:
        order = f"{parameter.type} {min(rank, 2)}, named {is_named}"
        yield Guess("option", option, [f"fits {fits[option]} of {best}", order])
    if b" " not in progress.written and len(argument.items) < MAX_TRACED:
        yield from _Mentions(progress, argument).guesses()


def fit(option_stems: set[bytes], progress: Progress) -> int:
    """Whether the message has none of an option's words, some, all, or all and still unused."""
    if not option_stems & progress.message.stems:
        return 0
    return 1 + (option_stems <= progress.message.stems) + (option_stems <= progress.unused_stems)


def likeness(word: Word, argument: Argument, message: Message) -> int:
    """How many of its two neighbours a word shares with the one that gave the argument."""
    if not argument.words or word.kind != argument.words[0].kind or word in argument.words:
        return 0
    is_listed_next = 0 < word.place - argument.words[-1].place <= 2
    places = word.place, argument.words[0].place
    pairs = ([message.word_at(place + way) for place in places] for way in (-1, 1))
    return max(sum(bool(a and b and a.stem == b.stem) for a, b in pairs), is_listed_next)


class _Mentions:
    """The message's words that could begin one argument's value."""

    def __init__(self, progress: Progress, argument: Argument) -> None:
        self._progress, self._message = progress, progress.message
        self._parameter = parameter = argument.parameter
        self._earlier = progress.earlier_arguments(parameter)[:1]
        call = progress.calls[-1]
        self._in_call = {word for each in call.arguments.values() for word in each.words}
        keys = set().union(*(each.name_stems for each in call.parameters.values()))
        self._other_keys = keys - parameter.name_stems
        self._described = parameter.description_stems - self._other_keys
        self._names = keys | stems(call.tool)

    def guesses(self) -> Iterator[Guess]:
        words = list(islice(filter(self._could_begin, self._message.words), MAX_WORDS))
        scores = {word: self._score(word) for word in words}
        for word in sorted(words, key=lambda word: -scores[word])[:MAX_GUESSES]:
            lag = min(max(scores.values()) - scores[word], 3)
            clues = [*self._clues(word, words), f"among {min(len(words), 4)}, lags {lag}"]
            for text, how in word.spellings.items():
                yield Guess("mention", text, [*clues, how])
                if text[:1].isalpha():
                    recased = text.capitalize() if text.islower() else text.lower()
                    yield Guess("mention", recased, [*clues, f"recased from {word.kind}"])

    def _could_begin(self, word: Word) -> bool:
        written = self._progress.written.lower()
        if written and not any(each.lower().startswith(written) for each in word.spellings):
            return False
        if self._parameter.is_number or word.kind in NUMBER_KINDS:
            return word.kind == "number" or (word.kind == "numeral" and self._parameter.is_number)
        if word.kind in VALUE_KINDS:
            before = self._message.word_at(word.place - 1)
            goes_on = before and before.end + 1 == word.start and before.kind in ("name", "quoted")
            return not goes_on or word.kind != "name" or before in self._progress.used
        return word.kind != "common" and word.stem not in self._names

    def _score(self, word: Word) -> int:
        """Only to choose which few are worth a closer look."""
        is_near_key = any(self._distances(word, self._parameter.name_stems))
        strong = word not in self._progress.used, word.kind in VALUE_KINDS, is_near_key
        weak = word.place > self._progress.place, any(self._distances(word, self._described))
        return 2 * sum(strong) + sum(weak) + bool(self._likeness(word))

    def _clues(self, word: Word, words: list[Word]) -> Iterator[str]:
        progress, parameter = self._progress, self._parameter
        is_ahead = word.place > progress.place
        between = range(progress.place + 1 if is_ahead else 0, word.place)
        rank = sum(other.place in between and other in progress.unused for other in words)
        order = f"{'ahead' if is_ahead else 'behind'} {min(rank, 2)}"
        if word in progress.used:
            order = "used in this call" if word in self._in_call else "used"
        yield f"{word.kind} {order}"
        yield f"{order}, alike {self._likeness(word)}"
        yield f"{word.kind} for {parameter.type}, described {word.stem in self._described}"
        own, other = (self._distances(word, k) for k in (parameter.name_stems, self._other_keys))
        yield f"key before {own[0]}, another {other[0]}"
        yield f"key after {own[1]}, another {other[1]}"
        yield f"description near {self._distances(word, self._described)}"
        before = self._message.word_at(word.place - 1)
        if before and not parameter.is_number:
            lead = before.stem.decode() if before.stem in PREPOSITIONS else before.kind
            yield f"after {lead}, for a place {bool(parameter.description_stems & PLACE_STEMS)}"

    def _likeness(self, word: Word) -> int | None:
        return likeness(word, self._earlier[0], self._message) if self._earlier else None

    def _distances(self, word: Word, wanted: set[bytes]) -> tuple[int, int]:
        """To the nearest word before and after with one of these stems, or 0 for none."""
        return self._distance(word, wanted, -1), self._distance(word, wanted, 1)

    def _distance(self, word: Word, wanted: set[bytes], way: int) -> int:
        for distance in range(1, NEAR + 1):
            other = self._message.word_at(word.place + way * distance)
            if other is None or other.kind == "number":
                break
            if other.stem in wanted and (other.kind != "common" or len(other.stem) > 3):
                return distance
        return 0
