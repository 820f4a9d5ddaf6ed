"""The rule for a format's calls, and the texts that show a model has begun one."""

from __future__ import annotations

import re
from dataclasses import dataclass

from toolrail._native import Op
from toolrail.constraint.marks import Mark, Mode
from toolrail.constraint.syntax.assembly import MORE, Do, Rule, Several, Text, factored, optional
from toolrail.constraint.syntax.markup import escaped, read_pattern, regex, spacing
from toolrail.formats import Format
from toolrail.formats.arguments import PLACEHOLDER
from toolrail.formats.format import MARKER

ANY_NAME = r"""[^"'<>(){}\[\],:=\\\x00-\x20]+"""

_MAX_RECIPIENT = 128
_ENVELOPE = re.compile(r'"name": "\$name", "(arguments|parameters)": \$args')


@dataclass(frozen=True, slots=True)
class Triggers:
    """Free text can't hold these, because they commit the model to a call."""

    markers: tuple[str, ...]
    at_start: tuple[str, ...]
    """Regular expressions, for calls without a marker. Later in the text, what looks like one is
    followed as both text and a call, and is a call if it stays valid to the end of the turn."""


def has_unmarked_calls(format: Format) -> bool:
    return not format.content and not all(map(_marker_of, format.openings))


def _marker_of(opening: str) -> str:
    """Its first marker, or the start of a tag that holds the name; "" if it has neither."""
    found = MARKER.match(opening.lstrip()) or re.match(r"<\w.+", opening.lstrip())
    return found[0] if found else ""


def triggers_of(format: Format) -> Triggers:
    markers, at_start = [], []
    for start in (opener + call for opener in format.section[0] for call in format.call):
        opening, after_name, *_ = PLACEHOLDER.split(start.lstrip())
        if marker := _marker_of(opening):
            markers.append(marker)
        elif not opening:  # Text has a block of its own, so nothing needs to be kept out of it.
            continue
        elif word := re.match(r'(\W)("?\w+"?)', opening):
            at_start.append(rf"{escaped(word[1])}[ \t\r\n]*{word[2]}")
        else:
            at_start.append(rf"{escaped(opening)}[ \t\r\n]*{ANY_NAME}{escaped(after_name[:1])}")
    return Triggers(tuple(dict.fromkeys(markers)), tuple(dict.fromkeys(at_start)))


def calls_rule(format: Format, arguments: Rule, *, may_be_empty: bool, lenient: bool) -> Rule:
    """From the section's first mark to its last: the whitespace before it is the caller's."""
    openers, separators, closers = format.section
    fields: dict[str, Rule] = {
        "$name": (Mark(Mode.NAME), Do(Op.KEY), Mark()),
        "$recipient": Text(regex(r"[\w./\-\u00c0-\uffff]+"), _MAX_RECIPIENT),
        "$args": arguments,
        "$index": Text(regex("[0-9]+" if lenient else "[0-9]{1,6}")),
        "$id": Text(regex(r"[\w-]+" if lenient else "[a-zA-Z0-9]{9}")),
    }
    patterns = [variant for call in format.call for variant in _variants(format, call, lenient)]
    call = Mark(Mode.CALL), factored([_one_call(pattern, fields, lenient) for pattern in patterns])

    def any_of(texts: tuple[str, ...]) -> Rule:
        return factored([_section_part(text, lenient) for text in texts])

    calls: Rule = call if separators is None else Several(call, (MORE, any_of(separators)))
    opener = any_of(tuple(text.lstrip("\r\n") for text in openers))
    return Mark(Mode.SECTION), opener, optional(calls) if may_be_empty else calls, any_of(closers)


def _section_part(text: str, lenient: bool) -> tuple[Rule, ...]:
    is_list = any(char in "[,]" for char in MARKER.sub("", text))
    return read_pattern(text, {}, lenient=lenient, is_json=is_list)


def _one_call(pattern: str, fields: dict[str, Rule], lenient: bool) -> tuple[Rule, ...]:
    is_json = '{"' in pattern
    *rules, last = read_pattern(pattern, fields, lenient=lenient, is_json=is_json)
    if isinstance(last, Text) and lenient:
        *rules, last = rules
    # A mark counts only once a byte follows it, so this one goes just before the last byte.
    end: tuple[Rule, ...] = (last, Mark(Mode.CALL_END))
    if isinstance(last, str):
        end = (last[:-1], Mark(Mode.CALL_END), last[-1])
    return (*rules, *end, spacing(lenient=True)) if lenient else (*rules, *end)


def _variants(format: Format, call: str, lenient: bool) -> list[str]:
    """Free models swap the envelope's keys about, and leave empty arguments out."""
    if not lenient or not _ENVELOPE.search(call):
        return [call]
    envelopes = [
        envelope
        for key in ("arguments", "parameters")
        for envelope in (f'"name": "$name", "{key}": $args', f'"{key}": $args, "name": "$name"')
    ]
    if not has_unmarked_calls(format):
        envelopes.append('"name": "$name"')
    return [_ENVELOPE.sub(envelope, call) for envelope in envelopes]
