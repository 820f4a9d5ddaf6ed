"""Reads a format's patterns as rules, deciding where whitespace may vary."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise

from toolrail.constraint.syntax.assembly import Rule, Text
from toolrail.formats.arguments import PLACEHOLDER
from toolrail.formats.format import MARKER
from toolrail.schema.patterns import Dfa, full_language

# A few spaces, or a line break or three and an indentation. Models can't run away in that.
_SPACING = r" {0,4}|\t| ?(?:\r?\n){1,3}(?: *|\t*)"
_MAX_SPACING = 130

_PIECE = re.compile(rf"{PLACEHOLDER.pattern}|{MARKER.pattern}|\s+|\w+|.")
_BEFORE_SPACE, _AFTER_SPACE = frozenset("[{,:"), frozenset("[]}")


def regex(pattern: str) -> Dfa:
    return full_language(f"(?:{pattern})").bounded


def escaped(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def spacing(usual: str = "", *, lenient: bool) -> Text:
    if lenient:
        return Text(regex(r"[ \t\r\n]*"), usual=usual)
    return Text(regex(_SPACING), _MAX_SPACING, usual)


def read_pattern(
    pattern: str, fields: Mapping[str, Rule], *, lenient: bool, is_json: bool = False
) -> tuple[Rule, ...]:
    """Line breaks may be any spacing. So may the gaps around punctuation, if `is_json`."""
    pieces = ["", *_PIECE.findall(pattern), ""]
    rules: list[Rule] = []
    for before, piece in pairwise(pieces):
        if piece.isspace():
            varies = lenient or is_json or "\n" in piece
            rules.append(spacing(piece, lenient=lenient) if varies else piece)
            continue
        if not before.isspace() and _may_have_gap(before, piece, is_json, lenient):
            rules.append(spacing(lenient=lenient))
        if piece:
            rules.append(fields.get(piece, piece))
    return tuple(rules)


def _may_have_gap(before: str, after: str, is_json: bool, lenient: bool) -> bool:
    if is_json and (
        before in _BEFORE_SPACE or (after in _AFTER_SPACE and (before or after != "["))
    ):
        return True
    if not lenient or not before:
        return False
    return any(map(MARKER.fullmatch, (before, after))) or (is_json and after in (",", ":"))
