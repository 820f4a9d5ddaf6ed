"""Arguments between tags, any of which may be missing. Two readings raise `ValueError`."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import regex  # type: ignore[import-untyped,unused-ignore]

from toolrail.constraint.recovery.markup import CLOSER, IN_TAG, OPENER
from toolrail.formats.arguments import CDATA

_KEY = r"""(?<key>[^\s<>"'=]{1,256})"""
_KEY_TAG, _VALUE_TAG = rf"{IN_TAG}arg_key{IN_TAG}>", rf"<{IN_TAG}arg_value{IN_TAG}>"
_KEY_OPENERS = (
    rf"""<(?:\|open\|>argument|{IN_TAG}param(?:eter)?)(?:=| name=| key=| )["']?{_KEY}["']?"""
    r"""(?: (?:string|type)="(?<type>\w+)")?(?:>|<\|sep\|>|(?=\n))""",
    rf"<{_KEY_TAG}\s*{_KEY}\s*(?:</{_KEY_TAG}(?:\s*{_VALUE_TAG})?|{_VALUE_TAG})",
    rf"(?<![^\s>])(?<key>\L<keys>)</{_KEY_TAG}(?:\s*{_VALUE_TAG})?",
    rf"(?:\A|(?<=</{IN_TAG}(?:param(?:eter)?|\L<keys>)>\s*))<(?<key>\L<keys>)>",
)
_VALUE_END = rf"</{IN_TAG}(?:param(?:eter)?|arg_value){IN_TAG}>|<\|close\|>argument<\|sep\|>"
_ANY_VALUE_END = regex.compile(_VALUE_END)
_MISSPELLED_END = r"</(?:parameter|arg_value)|(?<=\n)<parameter/?>(?=\n)"
_UNREAD_KEY = regex.compile(rf"(?:{_VALUE_END})\s*+<(?:parameter[= ]|arg_key)")
_CALL_END = regex.compile(
    rf"(?:</{IN_TAG}(?:function|invoke|call){IN_TAG}>|<\|close\|>call<\|sep\|>)"
    r"(?= *(?:[\r\n<]|\Z))"
)


class TagReader:
    def __init__(self, declared: Collection[str]) -> None:
        self._declared = declared
        self.opener = regex.compile("|".join(_KEY_OPENERS), keys=[*declared] or ["\0"])

    def read(self, text: str) -> tuple[list[tuple[str, str, bool]], int]:
        """Each key, its text and whether that is flagged as a string; and where they end."""
        body = text[: _end_of_call(text)]
        openers = list(self._openers(body))
        ends = [*(opener.start() for opener in openers[1:]), len(body)]
        members = [
            (found["key"], _value(body[found.end() : end], found), _is_string(found))
            for found, end in zip(openers, ends, strict=True)
        ]
        if len({key for key, _, _ in members}) < len(members):
            raise ValueError("a key is given twice")
        return members, len(body)

    def _openers(self, body: str) -> Iterator[regex.Match[str]]:
        """A key's tag amid a sentence is part of a value."""
        last = 0
        for found in self.opener.finditer(body):
            before = body[last : found.start()]
            is_closed = not last or CLOSER.match(before[before.rfind("<") :])
            is_closed = is_closed and before.rstrip()[-1:] in ("", ">")
            if is_closed or before.endswith("<|sep|>"):
                pass
            elif before.endswith((" ", "`")) and before.rpartition("\n")[2].strip():
                continue
            elif found["key"] not in self._declared:
                raise ValueError("an unknown key, or text that quotes a tag")
            last = found.end()
            yield found


def _end_of_call(text: str) -> int:
    """At the first closer, unless the value that it stands in goes on to close."""
    at = 0
    while end := _CALL_END.search(text, at):
        value_end = _ANY_VALUE_END.search(text, end.end())
        if value_end is None or OPENER.search(text, end.end(), at := value_end.end()):
            return int(end.start())
    raise ValueError("the call may be cut")


def _is_string(opener: regex.Match[str]) -> bool:
    return opener["type"] in ("true", "string")


def _value(text: str, opener: regex.Match[str]) -> str:
    key = regex.escape(opener["key"])
    own_end = "" if regex.search(rf"<{key}\b", text) else f"|</{key}>|</parameter={key}>"
    end = regex.search(rf"(?r)(?:(?:{_VALUE_END}|{_MISSPELLED_END}{own_end})\s*)+\Z", text)
    if _UNREAD_KEY.search(text) or (end is None and not text.strip()):
        raise ValueError("a key's tag is broken, or its value is missing")
    if end is None and (_ANY_VALUE_END.search(text) or OPENER.search(text)):
        raise ValueError("it may end earlier, or be cut inside markup that it quotes")
    value = text[: end.start()] if end else text
    if line_break := regex.match(r"\r?\n", value):  # The markup's own, as is the last.
        value = value.removeprefix(line_break[0]).removesuffix(line_break[0])
    elif end is None:
        value = value.removesuffix("\n")
    is_wrapped = value.startswith(CDATA[0]) and value.endswith(CDATA[1])
    return value[len(CDATA[0]) : -len(CDATA[1])] if is_wrapped else value
