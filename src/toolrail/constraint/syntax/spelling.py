"""What each format can write in a key or string. Raw text can't hold what would end it."""

from __future__ import annotations

import functools
import re

from toolrail.constraint.syntax.markup import escaped, regex
from toolrail.formats import Format, Quoted, Tagged
from toolrail.formats.arguments import CDATA, PLACEHOLDER
from toolrail.formats.format import MARKER
from toolrail.schema import Spelling
from toolrail.schema.patterns import Dfa, without

_ANY_KEY = r"[^\n<>]*"
_ANY_TEXT = r"[\s\S]*"


@functools.lru_cache(maxsize=64)
def spelling_of(format: Format, keys: frozenset[str] | None = None) -> Spelling | None:
    """`keys` are those whose opening tag ends a raw value. For masks, any key's does: with one
    automaton for all tools, they share their cached masks and compile quickly."""
    encoding = format.args
    if isinstance(encoding, Tagged):
        after_key = PLACEHOLDER.split(encoding.arg)[1]
        return Spelling(without(_first_tag(after_key), "\n"), _raw_values(format, encoding, keys))
    if isinstance(encoding, Quoted):
        bare = regex(r"[^:,{}\[\]\x00-\x20][^:,{}\[\]\x00-\x1f]*") & without(encoding.quote)
        return Spelling(bare, without(encoding.quote), bare, without(encoding.quote))
    if encoding == "python":
        return Spelling(top_key=regex(r"""[^=,(){}\[\]"'\x00-\x20]+"""))
    return None


def opened_keys(text: str, encoding: Tagged) -> set[str]:
    """The key of each argument's opening tag, wherever in the text it stands."""
    return set(re.findall(_opener(encoding, f"({_ANY_KEY}?)"), text))


def arguments_closer(call: str) -> str:
    """The tag of a call's pattern which shows that no further argument follows."""
    return _first_tag(call.partition("$args")[2].lstrip())


def _raw_values(format: Format, encoding: Tagged, keys: frozenset[str] | None) -> Dfa:
    """The closer alone is text. It ends a value when whole, on a line of its own, or before more
    markup. A line that opens an argument ends one too, or a forgotten closer would swallow it."""
    before_key, after_key, *_, after_value = PLACEHOLDER.split(encoding.arg)
    line_start = rf"(?:{_ANY_TEXT}\n)" + "?" * after_key.endswith("\n")
    line_end = rf"(?:\n{_ANY_TEXT})" + "?" * after_value.startswith("\n")
    closer = escaped(after_value.strip())
    markup = filter(None, (before_key, *map(arguments_closer, format.call)))
    ends = [
        rf"{line_start}{closer}[ \t\r]*{line_end}",
        rf"{_ANY_TEXT}{closer}[ \t\r\n]*(?:{'|'.join(map(escaped, markup))}){_ANY_TEXT}",
    ]
    if keys is None or keys:
        key = _ANY_KEY if keys is None else f"(?:{'|'.join(map(escaped, sorted(keys)))})"
        start = rf"{line_start}[ \t]*" if encoding.has_lines else _ANY_TEXT
        ends.append(start + _opener(encoding, key) + _ANY_TEXT)
    values = without(after_value, *(CDATA[:1] if encoding.cdata else ()))
    for end in ends:
        values -= regex(end)
    return values


def _opener(encoding: Tagged, key: str) -> str:
    before_key, after_key, *_ = PLACEHOLDER.split(encoding.arg)
    return escaped(before_key) + key + escaped(after_key.partition("\n")[0] or after_key)


def _first_tag(markup: str) -> str:
    return found[0] if (found := MARKER.match(markup)) else markup[:1]
