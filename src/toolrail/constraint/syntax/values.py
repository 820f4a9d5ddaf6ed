"""The four ways to write arguments: JSON, Python literals, quoted and tagged raw strings.

JSON is copied to the caller as written. The others carry marks that translate them into it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntFlag

from toolrail._native import Codec, Escapes, Op
from toolrail.constraint.marks import Mark, Mode
from toolrail.constraint.syntax.assembly import (
    DONE,
    MORE,
    Do,
    Rule,
    Run,
    Several,
    Text,
    either,
    optional,
)
from toolrail.constraint.syntax.markup import read_pattern, regex, spacing
from toolrail.formats import Format, Quoted, Tagged
from toolrail.formats.arguments import CDATA, PLACEHOLDER


class Kind(IntFlag):
    """As in native/shapes.hpp."""

    NULL, TRUE, FALSE, NUMBER, STRING, ARRAY, OBJECT = 1, 2, 4, 8, 16, 32, 64


_JSON_LITERALS = {Kind.NULL: "null", Kind.TRUE: "true", Kind.FALSE: "false"}
_PYTHON_LITERALS = {Kind.NULL: "None", Kind.TRUE: "True", Kind.FALSE: "False"}
_TYPE_NAMES = {
    "null": Kind.NULL,
    "boolean": Kind.TRUE | Kind.FALSE,
    "number": Kind.NUMBER,
    "array": Kind.ARRAY,
    "object": Kind.OBJECT,
}
_NOT_STRING = Kind(127) & ~Kind.STRING
_ANY_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"

# Where a value is due, a model may write an expression, of which masks would keep the first part.
# One character of the rest is enough to show that, so `_REST` need not take all that may follow.
_INSIDE = r"[^(){}\[\]\n]"
_GROUP = rf"[({{\[](?:{_INSIDE}|[({{\[]{_INSIDE}*[)}}\]])*[)}}\]]"  # (x, f(y))
_REST = rf"(?:[^,(){{}}\[\]\n<]|<[ =]|{_GROUP})*"  # Up to a separator, a closer or markup.
_BARE_VALUE = rf"""(?![\s"'\[{{]|$){_REST}"""  # price * 2, 2027-03-04
_GOING_ON = rf"\s*(?=\S){_REST}"  # What follows the literal in "Hi " + name, or in [0] * 5.
_THOUSANDS = r"(?:, ?[0-9]+)+(?:\.[0-9]+)?"  # What follows the 1 in 1,250.
_MAX_BARE = 256


def _say(json: str) -> Mark:
    return Mark(Mode.MARKUP, json)


def _has(kinds: Kind) -> Do:
    return Do(Op.HAS, kinds)


def _as_string(mode: Mode, inside: Rule) -> Rule:
    return Mark(mode, '"'), inside, _say('"')


class Values:
    """The rules that write values. `lenient` ones are for reading what a model wrote freely.

    With `expressions`, a member of an object or list need not be a literal. It is copied as it is
    written, so the review finds that it isn't JSON.
    """

    def __init__(self, *, lenient: bool, expressions: bool = False) -> None:
        self._lenient, self._expressions = lenient, expressions
        self._in_tags = False  # There, a line break would let an unclosed quote swallow the tags.
        self._gap = spacing(lenient=lenient)
        self._space = spacing(" ", lenient=lenient)
        self._number: Rule = Text(regex(_ANY_NUMBER)) if lenient else Do(Op.NUMBER)
        self.rules: dict[str, Rule] = {"raw": Do(Op.STRING)}
        self._add_json()

    def arguments(self, format: Format) -> Rule:
        """What stands for `$args` in the format's calls."""
        encoding = format.args
        if encoding == "json":
            return Mark(Mode.JSON), Run(Op.VALUE, "json"), Mark()
        if isinstance(encoding, Quoted):
            self._add_quoted(encoding.quote)
            return Run(Op.VALUE, "quoted")
        members = self._tagged(encoding) if isinstance(encoding, Tagged) else self._python()
        self.rules["members"] = _say("{"), members, _say("}")
        self.rules["arguments"] = Run(Op.OBJECT, "members")
        return Run(Op.VALUE, "arguments")

    def _members(self, member: Rule, separator: Rule) -> Rule:
        return either(DONE, (MORE, Several(member, (MORE, separator)), DONE))

    def _member_value(self, name: str, *, after_key: bool) -> Rule:
        """By the rule of that name, and the gap after it."""
        literal = Run(Op.VALUE, name)
        if not self._expressions:
            return literal, self._gap

        def copied(pattern: str) -> Rule:
            text = Text(regex(pattern), _MAX_BARE)
            return text if name == "json" else (Mark(Mode.JSON), text, Mark())

        self.rules[f"bare {name}"] = _has(Kind.NUMBER), copied(_BARE_VALUE)
        ending = f"{_GOING_ON}|{_THOUSANDS}" if after_key else _GOING_ON
        written = either((literal, either((), copied(ending))), Run(Op.VALUE, f"bare {name}"))
        return written, self._gap

    def _json_value(self, kinds: Kind) -> Rule:
        quoted = '"', Do(Op.STRING, codec=self._codec(Escapes.JSON, '"')), '"'
        options: dict[Kind, Rule] = {
            Kind.STRING: (_has(Kind.STRING), quoted),
            Kind.NUMBER: (_has(Kind.NUMBER), self._number),
            Kind.OBJECT: (_has(Kind.OBJECT), Run(Op.OBJECT, "json object")),
            Kind.ARRAY: (_has(Kind.ARRAY), Run(Op.ARRAY, "json array")),
            **{kind: (Do(Op.LITERAL, kind), word) for kind, word in _JSON_LITERALS.items()},
        }
        return either(*(rule for kind, rule in options.items() if kind & kinds))

    def _codec(self, escapes: Escapes, quote: str) -> Codec:
        bare_controls = self._lenient or (escapes == Escapes.PYTHON and not self._in_tags)
        return Codec(escapes, ord(quote), bare_controls)

    def _add_json(self) -> None:
        gap, comma = self._gap, (",", self._space)
        item, value = (self._member_value("json", after_key=each) for each in (False, True))
        key = '"', Do(Op.KEY, codec=self._codec(Escapes.JSON, '"')), '"', gap, ":", self._space
        self.rules["json"] = self._json_value(_NOT_STRING | Kind.STRING)
        self.rules["json object"] = "{", gap, self._members((key, value), comma), "}"
        self.rules["json array"] = "[", gap, self._members(item, comma), "]"

    def _literals(self, *spellings: dict[Kind, str]) -> list[Rule]:
        return [
            (Do(Op.LITERAL, kind), _say(_JSON_LITERALS[kind]), word)
            for spelling in spellings
            for kind, word in spelling.items()
        ]

    def _add_translated(
        self, name: str, strings: Sequence[Rule], key: Rule, space: Rule, python: Kind
    ) -> None:
        """JSON's brackets around other strings and keys; `python` literals are allowed too."""
        gap, comma = self._gap, (_say(", "), ",", space)
        item = self._member_value(name, after_key=False)
        member = key, _say(": "), ":", space, self._member_value(name, after_key=True)
        objects, arrays = f"{name} object", f"{name} array"
        self.rules[objects] = _say("{"), "{", gap, self._members(member, comma), _say("}"), "}"
        self.rules[arrays] = _say("["), "[", gap, self._members(item, comma), _say("]"), "]"
        string = _has(Kind.STRING), either(*strings)
        self.rules[name] = either(string, *self._translated_values(name, python))

    def _translated_values(self, name: str, python: Kind) -> list[Rule]:
        """All but strings."""
        aliases = {kind: word for kind, word in _PYTHON_LITERALS.items() if kind & python}
        return [
            (_has(Kind.NUMBER), Mark(Mode.JSON), self._number, Mark()),
            (_has(Kind.OBJECT), Run(Op.OBJECT, f"{name} object")),
            (_has(Kind.ARRAY), Run(Op.ARRAY, f"{name} array")),
            *self._literals(aliases, _JSON_LITERALS),
        ]

    def _add_quoted(self, quote: str) -> None:
        string = quote, _as_string(Mode.RAW_STRING, Do(Op.STRING)), quote
        key = _as_string(Mode.RAW_STRING, Do(Op.KEY))
        self._add_translated("quoted", [string], key, self._gap, Kind.NULL)

    def _add_python(self) -> None:
        def quoted(op: Op) -> list[Rule]:
            codecs = {quote: self._codec(Escapes.PYTHON, quote) for quote in "\"'"}
            return [
                (quote, _as_string(Mode.PYTHON_STRING, Do(op, codec=codec)), quote)
                for quote, codec in codecs.items()
            ]

        key = either(*quoted(Op.KEY)), self._gap
        self._add_translated("python", quoted(Op.STRING), key, self._space, _NOT_STRING)

    def _python(self) -> Rule:
        self._add_python()
        gap = self._gap
        name = _as_string(Mode.KEY, Do(Op.KEY))
        member = name, gap, _say(": "), "=", gap, self._member_value("python", after_key=True)
        return gap, self._members(member, (_say(", "), ",", self._space))

    def _tagged(self, encoding: Tagged) -> Rule:
        before_key, after_key, *after_type, after_value = PLACEHOLDER.split(encoding.arg)
        closer = after_value.rstrip()
        self._in_tags = True
        raw = _as_string(Mode.RAW_STRING, Do(Op.STRING))
        if after_type:
            self.rules["tagged"] = self._self_typed(encoding, after_type[0], raw)
        elif self._lenient:
            text = either(self._json_value(Kind.ARRAY | Kind.OBJECT), Do(Op.STRING))
            self.rules["tagged"] = Mark(Mode.UNTYPED), text, Mark()
        else:
            # Text that reads as both a string and something else is the something else.
            self.rules["tagged"] = either(self._not_string(encoding), (_has(Kind.STRING), raw))
        if encoding.cdata:
            wrapped = _has(Kind.STRING), CDATA[0], raw, CDATA[1]
            self.rules["tagged"] = either(wrapped, self.rules["tagged"])
        # The whitespace that touches a raw value is exact, so that the value keeps its own.
        lead = after_key.rstrip()
        before_value: Rule = after_key[len(lead) :]
        closers = [closer]
        if self._lenient:
            before_value, closers = optional(before_value), [closer, closer.lstrip()]
        unclosed = (
            (before_key, _as_string(Mode.KEY, Do(Op.KEY)), _say(": ")),
            (self._between_tags(lead), before_value, Run(Op.VALUE, "tagged")),
        )
        member: Rule = unclosed, either(*closers), self._between_tags(after_value[len(closer) :])
        if self._lenient:  # A closer may be forgotten where the next argument opens.
            new_line = Text(regex(r"\r?\n[ \t]*")) if encoding.has_lines else ()
            member = either(member, (Several((unclosed, new_line, MORE, _say(", "))), member))
        members = self._members(member, (_say(", "), self._between_tags(encoding.sep)))
        return self._between_tags(""), members

    def _not_string(self, encoding: Tagged) -> Rule:
        if not encoding.python_literals:
            return Mark(Mode.JSON), self._json_value(_NOT_STRING), Mark()
        self._add_python()  # Its containers may be spelled as JSON too.
        return either(*self._translated_values("python", _NOT_STRING))

    def _self_typed(self, encoding: Tagged, after_type: str, raw: Rule) -> Rule:
        by_name = encoding.types == "type_name"
        others = _TYPE_NAMES if by_name else {"false": _NOT_STRING}

        def value(kinds: Kind) -> Rule:
            bare = [Text(regex(_BARE_VALUE), _MAX_BARE)] if self._expressions else []
            return Mark(Mode.JSON), either(self._json_value(kinds), *bare), Mark()

        return either(
            (_has(Kind.STRING), "string" if by_name else "true", after_type, raw),
            *((_has(kinds), label, after_type, value(kinds)) for label, kinds in others.items()),
        )

    def _between_tags(self, markup: str) -> Rule:
        if self._lenient and not markup.strip():
            return self._gap
        rules = read_pattern(markup, {}, lenient=self._lenient)
        # A raw value may follow, so no spacing is added at the end.
        return rules[:-1] if markup.strip() and isinstance(rules[-1], Text) else rules
