"""Instructions that a program can verify, and the English phrasings by which they are found."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictInt, StrictStr, model_validator

_NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_COUNT = rf"(?P<value>\d{{1,6}}|{'|'.join(_NUMBERS)})"
_QUOTED = r"""(?:["“]|(?<!\w)['‘])(?P<value>[^"“”\n]{1,200}?)(?:["”]|['’](?!\w))"""
_AT_MOST = "(?:at most|no more than|a maximum of)"
_WITHOUT = r"(?:(?:do not|don['’]t|never) (?:use|include|mention|say)|avoid|without|use no)"
_ANSWER = r"(?: (?:your|the) (?:answer|reply|response))?"
_NEGATION = re.compile(r"\b(?:not|never|no need|avoid|without)\b|n['’]t\b", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[.!?;,\n]|\b(?:and|but)\b")


def _words(text: str) -> int:
    return sum(any(map(str.isalnum, piece)) for piece in text.split())


def _sentences(text: str) -> int:
    return sum(_words(piece) > 0 for piece in re.split(r"""[.!?]+["'”’)]*(?:\s+|$)""", text))


def _bullets(text: str) -> int:
    return len(re.findall(r"^[ \t]*[-*•][ \t]+\S", text, re.MULTILINE))


def _mentions(text: str, phrase: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE))


def _is_json(text: str, _: None) -> bool:
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text, re.DOTALL)
    try:
        return isinstance(json.loads(fenced[1] if fenced else text), dict | list)
    except (ValueError, RecursionError):
        return False


@dataclass(frozen=True, slots=True)
class _Kind:
    takes: type
    holds: Callable[[str, Any], bool]
    phrasing: str


_NOTHING = type(None)
KINDS = {
    "max_words": _Kind(int, lambda text, n: _words(text) <= n, f"{_AT_MOST} {_COUNT} words"),
    "min_words": _Kind(int, lambda text, n: _words(text) >= n, f"at least {_COUNT} words"),
    "max_sentences": _Kind(
        int, lambda text, n: _sentences(text) <= n, f"{_AT_MOST} {_COUNT} sentences?"
    ),
    "sentences": _Kind(
        int, lambda text, n: _sentences(text) == n, f"(?:exactly|in) {_COUNT} sentences?"
    ),
    "bullets": _Kind(
        int, lambda text, n: _bullets(text) == n, f"(?:exactly|in|as) {_COUNT} bullet(?: point)?s?"
    ),
    "includes": _Kind(str, _mentions, f"(?:include|use|mention) the (?:word|phrase) {_QUOTED}"),
    "excludes": _Kind(
        str,
        lambda text, phrase: not _mentions(text, phrase),
        f"{_WITHOUT} (?:using )?the (?:word|phrase) {_QUOTED}",
    ),
    "starts_with": _Kind(
        str, str.startswith, f"(?:start|begin){_ANSWER} with (?:the (?:word|phrase) )?{_QUOTED}"
    ),
    "ends_with": _Kind(
        str, str.endswith, f"(?:end|finish){_ANSWER} with (?:the (?:word|phrase) )?{_QUOTED}"
    ),
    "lowercase": _Kind(
        _NOTHING, lambda text, _: text.islower(), "(?:in|use) (?:all |only )?lower ?case"
    ),
    "uppercase": _Kind(
        _NOTHING,
        lambda text, _: text.isupper(),
        "(?:in|use) (?:all |only )?(?:upper ?case|capital letters|all caps)",
    ),
    "no_commas": _Kind(_NOTHING, lambda text, _: "," not in text, f"{_WITHOUT} (?:any )?commas"),
    "json": _Kind(
        _NOTHING, _is_json, r"(?:answer|reply|respond) (?:only )?(?:in|with|as) (?:valid )?JSON\b"
    ),
}


class Check(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: str
    value: StrictInt | StrictStr | None = None

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.kind not in KINDS:
            raise ValueError(f"there is no check {self.kind!r}; choose from {', '.join(KINDS)}")
        takes = KINDS[self.kind].takes
        if not isinstance(self.value, takes) or self.value == "":
            wanted = {int: "a whole number", str: "some text"}.get(takes, "nothing")
            raise ValueError(f"{self.kind} takes {wanted} as its value")
        return self

    def passes(self, text: str) -> bool:
        """A blank answer follows no instruction, though it has no comma and few words."""
        return bool(text.strip()) and KINDS[self.kind].holds(text.strip(), self.value)


def find_checks(prompt: str) -> tuple[Check, ...]:
    """The instructions that a prompt gives in one of the known phrasings."""
    return tuple(dict.fromkeys(_found_checks(prompt)))


def _found_checks(prompt: str) -> Iterator[Check]:
    for name, kind in KINDS.items():
        for found in re.finditer(rf"\b{kind.phrasing}", prompt, re.IGNORECASE):
            lead = prompt[max(found.start() - 80, 0) : found.start()]
            if _NEGATION.search(_CLAUSE_END.split(lead)[-1]):
                continue  # "Don't answer in lowercase" asks for something else.
            value = found.groupdict().get("value")
            yield Check(kind=name, value=_number(value) if value and kind.takes is int else value)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else _NUMBERS.index(text.casefold()) + 1
