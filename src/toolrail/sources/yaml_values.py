"""YAML as the JSON that it stands for, which is how OpenAPI defines it.

PyYAML's own loaders follow YAML 1.1, where `on` is true, `2024-01-01` a date and `12:30` is 750.
"""

from __future__ import annotations

import re
from typing import Any

import yaml

from toolrail.errors import FileError

MAX_ALIASED_VALUES = 1_000_000
_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,600})")
_FRACTION = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class _Fraction(float):
    """`str` gives its spelling, since the 1.10 in a list of versions is no 1.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def read_yaml(text: str) -> Any:
    try:
        return _Reader(text).document()
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        raise FileError(f"line {line} is not valid YAML ({fault.problem})") from None
    except yaml.reader.ReaderError as fault:
        raise FileError(f"it is not valid YAML ({fault.reason})") from None
    except RecursionError:
        raise FileError("it is nested too deeply") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = self._aliased = 0

    def document(self) -> Any:
        starts = (each for each in self._events if isinstance(each, yaml.DocumentStartEvent))
        documents = [self._value(next(self._events)) for _ in starts]
        first, *others = [each for each in documents if each is not None] or [None]
        if others:
            raise FileError("it holds several YAML documents; keep one")
        return first

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._written + self._aliased
        self._written += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping()
        else:
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item))
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(event, f"*{event.anchor} is undefined, or stands inside itself")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _fault(event, f"aliases stand for over {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if isinstance(key := self._value(event), dict | list):
                raise _fault(event, "a key must be text")
            key = getattr(event, "value", str(key))
            if key in mapping:
                raise _fault(event, f"the key {key!r} is repeated")
            mapping[key] = self._value(next(self._events))
        bases = mapping.get("<<", [])
        bases = bases if isinstance(bases, list) else [bases]
        if bases and all(isinstance(base, dict) for base in bases):
            del mapping["<<"]
            return {
                key: value for part in (*reversed(bases), mapping) for key, value in part.items()
            }
        return mapping


def _scalar(event: Any) -> Any:
    text = event.value
    is_text = event.tag.endswith((":str", "!")) if event.tag else event.style
    if is_text:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return _Fraction(text) if _FRACTION.fullmatch(text) else _WORDS.get(text, text)


def _fault(event: Any, problem: str) -> FileError:
    return FileError(f"line {event.start_mark.line + 1}: {problem}")
