"""A rough reading of the calls in an unfinished output, whatever their format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from toolrail.runtimes.drafts.message import VALUE_KINDS, Message, Word, utf8
from toolrail.runtimes.drafts.parameters import Parameter, parameters_of
from toolrail.schema import Tool

MAX_UNUSED = 64

# A name, and what may part a key from its value: `": `, `=`, or the rest of some tags.
_NAME = re.compile(rb"""(?:functions\.)?([\w.-]+)("?: ?|=|>\n|"(?: \w+="\w+")?>|</\w+>\s*<\w+>)?""")
_ITEM = re.compile(
    rb"""[\[ ]* (?: (?P<quote>"|<\|"\|>) (?P<quoted>(?:(?!(?P=quote)).)*) (?P<closed>(?P=quote))?
                  | (?P<bare>[^,"<\n\]{})]*) )""",
    re.VERBOSE | re.DOTALL,
)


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
                call.arguments[name] = Argument(call.parameters[name])
                end = self._read_value(output, end, call.arguments[name], progress)
            elif match.end(1) == len(output):
                progress.written = name
            elif name in self.tools:
                progress.calls.append(Call(name, self.parameters(name)))
        return progress

    def _read_value(self, output: bytes, start: int, argument: Argument, progress: Progress) -> int:
        """Returns where it ends."""
        is_list = output.startswith(b"[", start)
        while item := _ITEM.match(output, start):
            text, start = item["quoted"] or item["bare"] or b"", item.end()
            if start == len(output) and not item["closed"]:
                progress.argument, progress.written = argument, text
                break
            argument.items.append(text)
            if words := self._message.source_of(text, progress.used, progress.place):
                argument.words += words
                progress.used.update(words)
                progress.place = words[-1].place
            if not (is_list and output.startswith(b",", start)):
                break
            start += 1
        return start
