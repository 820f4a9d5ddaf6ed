"""Constraints on the visible text of a turn."""

from __future__ import annotations

from dataclasses import dataclass

from toolrail.constraint.caching import Compiled, KeyOrder, compiled, load
from toolrail.errors import SchemaError
from toolrail.schema.notes import Note
from toolrail.schema.patterns import PatternError, full_language
from toolrail.schema.shapes import Shape, Strings
from toolrail.schema.strings import is_unicode


@dataclass(frozen=True, slots=True)
class JsonAnswer:
    schema: object
    strict: bool = False
    name: str | None = None
    description: str | None = None


@dataclass(frozen=True, slots=True)
class RegexAnswer:
    pattern: str


@dataclass(frozen=True, slots=True)
class ChoiceAnswer:
    options: tuple[str, ...]


Answer = JsonAnswer | RegexAnswer | ChoiceAnswer


def compile_answer(answer: Answer, key_order: KeyOrder = "any", relax: bool = False) -> Compiled:
    if isinstance(answer, JsonAnswer):
        return compiled(answer.schema, key_order=key_order, relax=relax)
    if isinstance(answer, RegexAnswer):
        return _compile_pattern(answer.pattern)
    if not answer.options or not all(map(is_unicode, answer.options)):
        raise SchemaError("a choice needs at least one option, and each must be valid Unicode")
    return Compiled(load(Shape(strings=(Strings(words=tuple(answer.options)),))))


def _compile_pattern(pattern: str) -> Compiled:
    if not isinstance(pattern, str):
        raise TypeError(f"a pattern must be a string, not {type(pattern).__name__}")
    try:
        language = full_language(pattern)
    except PatternError as fault:
        raise SchemaError(str(fault), keyword="pattern") from None
    lengths = language.min_length, language.max_length
    shortest = language.dfa.shortest(*lengths)
    if shortest is None:
        raise SchemaError("no text matches this pattern", keyword="pattern")
    shape = Shape(strings=(Strings((), language.dfa, *lengths, cost=shortest),), cost=shortest)
    notes = () if language.exact else (Note(None, "", "pattern", language.how, "narrowed"),)
    return Compiled(load(shape), notes)
