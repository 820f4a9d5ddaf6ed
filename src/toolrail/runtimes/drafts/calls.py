"""A rough reading of the calls in an unfinished output, whatever their format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from toolrail.runtimes.drafts.message import VALUE_KINDS, Message, Word, utf8
from toolrail.runtimes.drafts.parameters import Parameter, parameters_of
from toolrail.schema import Tool

MAX_UNUSED = 32
MAX_TRACED = 16  # Of a list's items, which are looked for in the message at every guess.

# A name, and what may part a key from its value: `": `, `=`, or the rest of some tags.
_NAME = re.compile(rb"""(?:functions\.)?([\w.-]+)("?: ?|=|>\n|"(?: \w+="\w+")?>|</\w+>\s*<\w+>)?""")
_ITEM = re.compile(
    rb"""[\[ ]*
    (?: (?P<quote>"|<\|"\|>) (?P<quoted>(?:\\.|(?!(?P=quote)).)*) (?P<closed>(?P=quote))?
      | (?P<bare>[^,"<\n\]{})]*) )""",
    re.VERBOSE | re.DOTALL,
)
_BETWEEN_TAGS = re.compile(rb"(?![\[{])[^<\n]*")


@dataclass(slots=True)
class Argument:
    parameter: Parameter
    items: list[bytes] = field(default_factory=list)
    """Its value, or a list's values, as far as they are finished."""
    words: list[Word] = field(default_factory=list)
    """Where the message has them."""


@dataclass(slots=True)
class Call:
    tool: bytes
    parameters: dict[bytes, Parameter]
    arguments: dict[bytes, Argument] = field(default_factory=dict)

    @property
    def last(self) -> Argument | None:
        return next(reversed(self.arguments.values()), None)

    @property
    def missing(self) -> list[Parameter]:
        return [each for key, each in self.parameters.items() if key not in self.arguments]


@dataclass
class Progress:
    """How far the calls have got."""

    message: Message
    calls: list[Call] = field(default_factory=list)
    argument: Argument | None = None
    """The one whose value is being written."""
    written: bytes = b""
    """The start of that value, or else of what may be a tool's name or a key."""
    closer: bytes = b""
    """The markup that would end that value, if it is not JSON's."""
    used: set[Word] = field(default_factory=set)
    place: int = -1
    """Of the message's word that was used last."""

    @cached_property
    def earlier(self) -> list[Call]:
        """The other calls to the present tool, the latest first."""
        return [call for call in self.calls[-2::-1] if call.tool == self.calls[-1].tool]

    @cached_property
    def unused(self) -> list[Word]:
        """The message's words that look like values, and that no call has taken."""
        values = (word for word in self.message.words if word.kind in VALUE_KINDS)
        return [word for word in values if word not in self.used][:MAX_UNUSED]

    @cached_property
    def unused_stems(self) -> set[bytes]:
        return {word.stem for word in self.message.words if word not in self.used}

    def earlier_arguments(self, parameter: Parameter) -> list[Argument]:
        key = parameter.key
        return [call.arguments[key] for call in self.earlier if key in call.arguments]

    def finish_item(self, argument: Argument, text: bytes) -> None:
        argument.items.append(text)
        is_traced = len(argument.items) <= MAX_TRACED
        if is_traced and (words := self.message.source_of(text, self.used, self.place)):
            argument.words += words
            self.used.update(words)
            self.place = words[-1].place


class CallReader:
    def __init__(self, tools: Sequence[Tool], message: Message) -> None:
        self.tools = {utf8(tool.name): tool for tool in tools}
        self._message = message
        self._parameters: dict[bytes, dict[bytes, Parameter]] = {}

    def parameters(self, tool: bytes) -> dict[bytes, Parameter]:
        if tool not in self._parameters:
            self._parameters[tool] = parameters_of(self.tools[tool].parameters)
        return self._parameters[tool]

    def read(self, output: bytes) -> Progress:
        progress, end = Progress(self._message), 0
        while self.tools and (match := _NAME.search(output, end)):
            name, end = match[1], match.end()
            call = progress.calls[-1] if progress.calls else None
            if call and match[2] and name in call.parameters:
                argument = call.arguments[name] = Argument(call.parameters[name])
                for text, stop, closer in _items(output, match):
                    end = stop
                    if closer is None:
                        progress.finish_item(argument, text)
                    else:
                        progress.argument, progress.written = argument, text
                        progress.closer = closer
            elif match.end(1) == len(output):
                progress.written = name
            elif name in self.tools:
                progress.calls.append(Call(name, self.parameters(name)))
        return progress


def _items(output: bytes, key: re.Match[bytes]) -> Iterator[tuple[bytes, int, bytes | None]]:
    """A key's value, or each in its list: the text, its end and, while it is open, its closer."""
    start, separator = key.end(), key[2]
    if b">" in separator and (raw := _BETWEEN_TAGS.match(output, start)):
        closer = b"\n</" if separator.endswith(b"\n") else b"</"
        yield raw[0], raw.end(), closer if raw.end() == len(output) else None
        return
    is_list = output.startswith(b"[", start)
    while item := _ITEM.match(output, start):
        is_open = item.end() == len(output) and not item["closed"]
        closer = (item["quote"] or b"").removeprefix(b'"')
        yield item["quoted"] or item["bare"] or b"", item.end(), closer if is_open else None
        if not (is_list and output.startswith(b",", item.end())):
            return
        start = item.end() + 1
