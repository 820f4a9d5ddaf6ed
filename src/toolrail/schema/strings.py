"""Rules for strings, and their shapes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import NamedTuple

from toolrail.schema import patterns
from toolrail.schema.build_log import BuildLog
from toolrail.schema.limits import MAX_COST, MAX_COUNT
from toolrail.schema.nodes import Node, Place
from toolrail.schema.patterns import Dfa, Language, UnsupportedPattern
from toolrail.schema.shapes import Strings


@dataclass(frozen=True, slots=True)
class Pattern:
    """A `pattern` or a `format`. Validators may disagree on it, hence `surely` and `possibly`."""

    keyword: str
    source: str
    place: Place | None = field(compare=False)

    def language(self) -> Language:
        if self.keyword != "format":
            return patterns.search_language(self.source)
        language = patterns.format_language(self.source)
        assert language is not None, "unknown formats are dropped when they are read"
        return language

    def surely(self, text: str) -> bool:
        return self._matches(text, upper=False)

    def possibly(self, text: str) -> bool:
        return self._matches(text, upper=True)

    def _matches(self, text: str, *, upper: bool) -> bool:
        if not is_unicode(text):
            return upper
        try:
            language = self.language()
            return language.matches(text) or (upper and language.upper.matches(text))
        except UnsupportedPattern:
            check = (
                patterns.format_matches if self.keyword == "format" else patterns.pattern_matches
            )
            return check(self.source, text)


class StringRule(NamedTuple):
    listed: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()
    least: int = 0
    most: int = MAX_COUNT
    matches: tuple[Pattern, ...] = ()
    avoids: tuple[Pattern, ...] = ()

    def meet(self, other: StringRule) -> StringRule | None:
        both = StringRule(
            None,
            self.excluded | other.excluded,
            max(self.least, other.least),
            min(self.most, other.most),
            tuple(dict.fromkeys(self.matches + other.matches)),
            tuple(dict.fromkeys(self.avoids + other.avoids)),
        )
        if both.least > both.most or any(pattern in both.avoids for pattern in both.matches):
            return None
        lists = [rule.listed for rule in (self, other) if rule.listed is not None]
        if not lists:
            return both
        kept = frozenset(filter(both.possibly, frozenset.intersection(*lists)))
        if not kept:
            return None
        if all(map(both.surely, kept)):
            return StringRule(kept)
        return StringRule(kept, matches=both.matches, avoids=both.avoids)

    def violations(self) -> Iterator[StringRule]:
        if self.listed is not None:
            yield StringRule(excluded=self.listed)
        if self.least:
            yield StringRule(most=self.least - 1)
        if self.most < MAX_COUNT:
            yield StringRule(least=self.most + 1)
        yield from (StringRule(avoids=(pattern,)) for pattern in self.matches)

    def covers(self, other: StringRule) -> bool:
        if other.listed is not None:
            return all(map(self.surely, other.listed))
        return self.listed is None and other.meet(self) == other

    def surely(self, text: str) -> bool:
        return (
            self._fits(text)
            and all(pattern.surely(text) for pattern in self.matches)
            and not any(pattern.possibly(text) for pattern in self.avoids)
        )

    def possibly(self, text: str) -> bool:
        return (
            self._fits(text)
            and all(pattern.possibly(text) for pattern in self.matches)
            and not any(pattern.surely(text) for pattern in self.avoids)
        )

    def _fits(self, text: str) -> bool:
        listed = self.listed is None or text in self.listed
        return listed and text not in self.excluded and self.least <= len(text) <= self.most

    @property
    def patterns_conflict(self) -> bool:
        if len(self.matches) < 2:
            return False
        try:
            return reduce(and_, (pattern.language().upper for pattern in self.matches)).is_empty
        except UnsupportedPattern:
            return False

    @property
    def size(self) -> int:
        return 1 + (len(self.listed or ()) + len(self.excluded)) // 16 + len(self.avoids)


ANY_STRING = StringRule()


def string_rule(node: Node) -> StringRule | None:
    keywords = node.keywords
    matches = [Pattern(k, keywords[k], node.place) for k in ("pattern", "format") if k in keywords]
    least, most = keywords.get("minLength", 0), keywords.get("maxLength", MAX_COUNT)
    rule = StringRule(least=least, most=most, matches=tuple(matches))
    if "enum" in keywords:
        listed = StringRule(frozenset(v for v in keywords["enum"] if isinstance(v, str)))
        return listed if rule == ANY_STRING and listed.listed else rule.meet(listed)
    return rule if least <= most else None


class Texts(NamedTuple):
    """What an automaton accepts (None: anything) between two lengths."""

    dfa: Dfa | None = None
    least: int = 0
    most: int = MAX_COUNT

    def meet(self, other: Texts) -> Texts | None:
        least, most = max(self.least, other.least), min(self.most, other.most)
        if least > most:
            return None
        if self.dfa is None or other.dfa is None:
            dfa = other.dfa if self.dfa is None else self.dfa
        else:
            dfa = self.dfa & other.dfa
        return None if dfa is not None and dfa.is_empty else Texts(dfa, least, most)

    def shape(self) -> Strings | None:
        most = unbound(self.most)
        if self.dfa is None or self.dfa.is_universal:
            return Strings(min_length=self.least, max_length=most, cost=self.least + 2)
        shortest = self.dfa.shortest(self.least, most)
        return None if shortest is None else Strings((), self.dfa, self.least, most, shortest + 2)


def string_shapes(
    rule: StringRule, spelling: Dfa | None, place: Place | None, log: BuildLog
) -> list[Strings]:
    if rule.listed is not None:
        return _words(rule, rule.listed, spelling, place, log)
    if rule.least > MAX_COST:
        raise log.error(place, "minLength", f"values are limited to {MAX_COST:,} bytes")
    texts: Texts | None = Texts(spelling, rule.least, rule.most)
    for pattern in rule.matches + rule.avoids:
        log.check_time()
        try:
            texts = texts and texts.meet(_texts(pattern, pattern in rule.matches, log))
        except UnsupportedPattern as fault:
            log.unenforceable(pattern.place, pattern.keyword, str(fault))
    if rule.excluded:
        try:
            others = Texts(~patterns.from_words(sorted(filter(is_unicode, rule.excluded))))
            texts = texts and texts.meet(others)
        except UnsupportedPattern as fault:
            log.unenforceable(place, "not", str(fault))
    shape = texts.shape() if texts else None
    return [shape] if shape else []


def _texts(pattern: Pattern, matching: bool, log: BuildLog) -> Texts:
    language = pattern.language()
    if not language.exact:
        log.narrowed(pattern.place, pattern.keyword, language.how)
    if matching:
        return Texts(language.dfa, language.min_length, bound(language.max_length))
    return Texts(~language.upper)


def _words(
    rule: StringRule,
    listed: frozenset[str],
    spelling: Dfa | None,
    place: Place | None,
    log: BuildLog,
) -> list[Strings]:
    words = sorted(listed)
    if rule.matches or rule.avoids:
        words = list(filter(rule.surely, words))
        if len(words) < len(listed):
            log.narrowed(place, "enum", "words on which validators disagree are left out")
    words = [word for word in words if is_writable(word, spelling, place, "enum", log)]
    return [Strings(words=tuple(words), cost=min(map(len, words)) + 2)] if words else []


def is_writable(
    text: str, spelling: Dfa | None, place: Place | None, keyword: str, log: BuildLog
) -> bool:
    """Whether a listed word or named key can be written. If not, that is noted."""
    if not is_unicode(text):
        log.narrowed(place, keyword, f"{text!a:.80} has a lone surrogate, and is left out")
    elif spelling is not None and not spelling.matches(text):
        log.narrowed(place, keyword, f"{text!r:.80} can't be written in this format")
    else:
        return True
    return False


def is_unicode(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def holds(strings: Strings, text: str) -> bool:
    """Whether a shape without `words` has this member."""
    fits = strings.min_length <= len(text) <= bound(strings.max_length)
    return fits and (strings.dfa is None or strings.dfa.matches(text))


def count_strings(strings: Strings, limit: int) -> int:
    """How many members there are, up to `limit`."""
    if strings.words:
        return min(len(strings.words), limit)
    dfa = patterns.ANY if strings.dfa is None else strings.dfa
    return dfa.count(limit, strings.min_length, strings.max_length)


def bound(most: int | None) -> int:
    """Rules write no bound as `MAX_COUNT`, so that `min` serves; shapes write it as None."""
    return MAX_COUNT if most is None else most


def unbound(most: int) -> int | None:
    return None if most >= MAX_COUNT else most
