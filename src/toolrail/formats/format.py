"""The description of a format, from which its grammar and its parser both derive."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.formats.arguments import PLACEHOLDER, ArgumentEncoding, Quoted, Tagged
from toolrail.formats.rendering import render_call

MARKER = re.compile(r"<[^<>$\"]+>|<\|\"\|>|\[/?[A-Z_]+\]")

_LABELS = ("$index", "$id", "$recipient")

Texts = str | Sequence[str]


@dataclass(frozen=True, init=False)
class Format:
    """How a model family writes a turn. Where a field lists alternatives, the first is canonical.

    `section` is what opens, separates and closes the calls; a separator of None means one call.
    `reasoning`, `content` and `preamble` (visible text before calls) each open and close a block.
    """

    name: str
    call: tuple[str, ...]
    args: ArgumentEncoding
    section: tuple[tuple[str, ...], tuple[str, ...] | None, tuple[str, ...]]
    stop: tuple[str, ...]
    reasoning: tuple[str, str] | None
    content: tuple[str, str] | None
    preamble: tuple[str, str] | None
    text_after_calls: bool
    empty_section: bool

    def __init__(
        self,
        name: str,
        *,
        call: Texts,
        args: str | Mapping[str, Any] | Tagged | Quoted = "json",
        section: Sequence[Texts | None] = ("", "", ""),
        stop: Texts = (),
        reasoning: Sequence[str] | None = None,
        content: Sequence[str] | None = None,
        preamble: Sequence[str] | None = None,
        text_after_calls: bool = False,
        empty_section: bool = False,
    ) -> None:
        if isinstance(section, str) or len(section) != 3:
            raise ValueError("section must be an opener, a separator and a closer")
        opener, separator, closer = section
        vars(self).update(
            name=name,
            call=_texts("call", call),
            args=_encoding(args),
            section=(
                _texts("section", opener or ""),
                None if separator is None else _texts("section", separator),
                _texts("section", closer or ""),
            ),
            stop=_texts("stop", stop) if stop else (),
            reasoning=_block("reasoning", reasoning),
            content=_block("content", content, may_end_turn=True),
            preamble=_block("preamble", preamble),
            text_after_calls=text_after_calls,
            empty_section=empty_section,
        )
        self._check_calls()

    def _check_calls(self) -> None:
        for pattern in self.call:
            found = [name for name in PLACEHOLDER.findall(pattern) if name not in _LABELS]
            if found != ["$name", "$args"]:
                raise ValueError(f"call must hold $name and then $args, once each: {pattern!r}")
            if not self.content and "$recipient" in pattern:
                raise ValueError("$recipient needs a format whose content has a block of its own")
        if not all(opening.strip() for opening in self.openings):
            raise ValueError("the section or the call must begin with markup, not a placeholder")

    @property
    def openings(self) -> tuple[str, ...]:
        """The fixed texts that can begin the first call, after its recipient if it has one."""
        starts = (opener + call for opener in self.section[0] for call in self.call)
        return tuple(
            dict.fromkeys(
                PLACEHOLDER.split(start.rpartition("$recipient")[2])[0] for start in starts
            )
        )

    @property
    def endings(self) -> tuple[tuple[str, str], ...]:
        """Each stop, as the markup that closes the turn and the token that ends it."""
        cuts = ([0, *(found.start() for found in MARKER.finditer(stop))][-1] for stop in self.stop)
        return tuple((stop[:cut], stop[cut:]) for stop, cut in zip(self.stop, cuts, strict=True))

    @property
    def markers(self) -> tuple[str, ...]:
        """Every stretch of fixed markup."""
        patterns = [*self.call, *self.stop]
        for part in (*self.section, self.reasoning, self.content, self.preamble):
            patterns += part or ()
        if isinstance(self.args, Tagged):
            patterns += [self.args.arg, self.args.sep]
        elif isinstance(self.args, Quoted):
            patterns.append(self.args.quote)
        pieces = (piece for pattern in patterns for piece in PLACEHOLDER.split(pattern))
        return tuple(dict.fromkeys(piece for piece in pieces if piece.strip()))

    def render_calls(self, calls: Iterable[tuple[str, Mapping[str, Any], str | int]]) -> str:
        """The canonical text of calls, each a name, its arguments, and its id or index."""
        openers, separators, closers = self.section
        texts = [render_call(self.call[0], self.args, *call) for call in calls]
        if separators is None and len(texts) > 1:
            raise ValueError(f"the {self.name} format holds one call in a turn, not {len(texts)}")
        return openers[0] + (separators or ("",))[0].join(texts) + closers[0]


def _texts(field: str, texts: Texts) -> tuple[str, ...]:
    result = tuple(texts) if isinstance(texts, list | tuple) else (texts,)
    if not result or not all(isinstance(text, str) for text in result):
        raise ValueError(f"{field} must be a string or a list of strings, not {texts!r}")
    return tuple(map(str, result))


def _block(
    field: str, ends: Sequence[str] | None, *, may_end_turn: bool = False
) -> tuple[str, str] | None:
    if ends is None:
        return None
    texts = _texts(field, ends)
    if len(texts) != 2 or not texts[0].strip() or not (texts[1].strip() or may_end_turn):
        raise ValueError(f"{field} must be an opener and a closer, not {ends!r}")
    return texts[0], texts[1]


def _encoding(args: str | Mapping[str, Any] | Tagged | Quoted) -> str | Tagged | Quoted:
    if isinstance(args, Mapping):
        try:
            return Quoted(**args) if "quote" in args else Tagged(**args)
        except TypeError:
            pass
    elif isinstance(args, Tagged | Quoted) or args in ("json", "python"):
        return args
    raise ValueError(f"args must be 'json', 'python', {{quote}} or {{arg, sep, types}}: {args!r}")
