"""Values in any mixture of JSON, Python and Gemma's syntax. Two readings raise `ValueError`."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.constraint.recovery.markup import CLOSER
from toolrail.formats import FORMATS, Quoted

_MARK = "|".join(regex.escape(f.args.quote) for f in FORMATS.values() if isinstance(f.args, Quoted))
_UNMARKED = rf"(?:(?!{_MARK}|,\s*\w+[:=]).)"
_SPACE = regex.compile(r"(?:\s|(?<=\s)//[^\n]*\n)*+")
_QUOTED = regex.compile(r"""(?s)("{3}|'{3}|["'])((?:\\.|(?!\1)[^\\])*+)\1""")
_MARKED = regex.compile(rf"(?s)(?|(?:{_MARK})(.*?)(?:{_MARK})|(?:{_MARK})({_UNMARKED}*?)(?=\}}<))")
_UNOPENED = regex.compile(rf"""((?:(?![{{\["']){_UNMARKED})+)(?:{_MARK})(?=[,}}\]])""")
_BARE = regex.compile(r"""[^,:={}\[\]()<>"'\n]++(?=\s*+[,}\]])""")
_KEY = regex.compile(r"([\w$@.-]+)[\"']?")
_SEPARATOR = regex.compile(r"\s*[:=]")
_SCALAR = regex.compile(
    r"(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|[tT]rue|[fF]alse|null|None)"
    rf"""(?=\s*(?:[,}}\])]|{CLOSER.pattern}|//|["']?[a-zA-Z_]\w*["']?[:=]))"""
)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_ESCAPE = regex.compile(r"""(?s)(?:\\u[0-9a-fA-F]{4})+|\\.""")
_PYTHON_ESCAPE = regex.compile(r"(?<!\\)\\(?:U00[0-9a-fA-F]{6}|N\{)")
_ENDS = {"{": "}", "(": ")", "[": "]"}


class ValueReader:
    def __init__(self, text: str, at: int = 0, *, bare_strings: bool = False) -> None:
        self._text, self.at = text, at
        self._bare_strings = bare_strings

    def members(self) -> dict[str, Any]:
        """An object, or keyword arguments in parentheses."""
        end, members = _ENDS[self._next()], dict[str, Any]()
        self.at += 1
        if self._next() == "{":  # Doubled braces, or an object as the one argument.
            members = self.members()
        while not self._take(end) and not CLOSER.match(self._text, self.at):
            key = self._string()
            key = self._expect(_KEY)[1] if key is None else key
            self._expect(_SEPARATOR)
            if key in members:
                raise ValueError(f"{key} is given twice")
            members[key] = self.value()
            if self._take(",") and self._next() == "<" and not _MARKED.match(self._text, self.at):
                raise ValueError("more was to come")
        return members

    def value(self) -> Any:
        if (first := self._next()) == "{":
            return self.members()
        if first == "[":
            return self._items()
        if scalar := self._match(_SCALAR):
            word = scalar[0].lower()
            return _CONSTANTS[word] if word in _CONSTANTS else Decimal(word)
        if (string := self._string()) is not None:
            return string
        if unopened := self._match(_UNOPENED):
            return unopened[1]
        if not self._bare_strings:
            raise ValueError("no value")
        return self._expect(_BARE)[0].rstrip()

    def _items(self) -> list[Any]:
        items: list[Any] = []
        self.at += 1
        while not self._take("]"):
            items.append(self.value())
            if not self._take(",") and self._next() != "]":
                raise ValueError("two items or one")
        return items

    def _string(self) -> str | None:
        if marked := self._match(_MARKED):
            return str(marked[1])
        return _unescaped(quoted[2]) if (quoted := self._match(_QUOTED)) else None

    def _next(self) -> str:
        self._match(_SPACE)
        return self._text[self.at : self.at + 1]

    def _take(self, char: str) -> bool:
        is_next = self._next() == char
        self.at += is_next
        return is_next

    def _match(self, pattern: regex.Pattern[str]) -> regex.Match[str] | None:
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return found

    def _expect(self, pattern: regex.Pattern[str]) -> regex.Match[str]:
        if (found := self._match(pattern)) is None:
            raise ValueError(f"unexpected text at {self.at}")
        return found


def whole_value(text: str) -> Any:
    reader = ValueReader(text)
    value = reader.value()
    if text[reader.at :].strip():
        raise ValueError("text follows the value")
    return value


def _unescaped(source: str) -> str:
    r"""`\d` keeps its backslash. Beside one such, `\n` could be either, as in `C:\Users\new`."""
    kinds = {found[0][1] for found in _ESCAPE.finditer(source)}
    is_pythons = "x" in kinds or _PYTHON_ESCAPE.search(source)
    if is_pythons or (kinds - set("\"'\\/bfnrtu") and kinds & set("bfnrt")):
        raise ValueError("its backslashes have two readings")

    def meaning(found: regex.Match[str]) -> str:
        try:
            return str(json.loads(f'"{found[0]}"'))
        except ValueError:
            return "'" if found[0] == "\\'" else found[0]

    return str(_ESCAPE.sub(meaning, source))
