"""The zero-width assertions, each spelled out as look-arounds in both dialects."""

from __future__ import annotations

import re
from functools import cache

from toolrail.schema.patterns.charsets import chars_of, complement
from toolrail.schema.patterns.tree import (
    Anchor,
    ByDialect,
    Chars,
    Choice,
    Dialect,
    Look,
    Node,
    Repeat,
    chars_by_dialect,
    concat,
)
from toolrail.schema.patterns.unicode import LINE_ENDS, shorthand

NOT_LINE_END = chars_by_dialect(*(complement(LINE_ENDS[dialect]) for dialect in Dialect))
LINE_START = Look(NOT_LINE_END, behind=True, negated=True)
LINE_END = Look(NOT_LINE_END, negated=True)

# Python's $ also matches before a final newline.
DOLLAR = ByDialect(Anchor.END, Look(concat(Repeat(Chars(chars_of("\n")), 0, 1), Anchor.END)))


@cache
def word_boundary(*, negated: bool, ascii_only: bool) -> Node:
    word = chars_by_dialect(*(shorthand("w", dialect, ascii_only) for dialect in Dialect))
    after_word = concat(Look(word, behind=True), Look(word, negated=not negated))
    after_other = concat(Look(word, behind=True, negated=True), Look(word, negated=negated))
    boundary = Choice((after_word, after_other))
    if negated and not re.search(r"\B", ""):  # Before Python 3.14, \B fails on the empty text.
        not_empty = Look(concat(Anchor.START, Anchor.END), negated=True)
        return ByDialect(boundary, concat(not_empty, boundary))
    return boundary
