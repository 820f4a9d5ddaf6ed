"""What a model answered, whether through an endpoint or in this process."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import BaseModel

from toolrail.chat.conflicts import Conflict
from toolrail.files import Json


class Call(BaseModel, frozen=True):
    name: str
    arguments: str
    """As delivered, so perhaps not JSON."""

    def parsed(self) -> Json | None:
        """The arguments, if they are a JSON object."""
        try:
            value: Any = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


class Reply(BaseModel, frozen=True):
    finish_reason: str | None = None
    content: str = ""
    calls: tuple[Call, ...] = ()
    cut_call: bool = False
    """The token limit arrived inside a call, which is not among `calls`."""
    tokens: int | None = None
    """All that were generated for it, discarded ones included."""
    seconds: float = 0.0
    first_token_seconds: float | None = None
    attempts: int = 1
    error: str | None = None
    """Why there is no answer."""
    outage: bool = False
    """The error is the endpoint's state, and not what it makes of this request."""
    conflicts: tuple[Conflict, ...] = ()
    """As a Toolrail server reports them."""
    wire_faults: dict[str, str] | None = None
    """A detail for each kind. None if nobody looked, as in a log or an older run."""

    @property
    def has_markup(self) -> bool:
        """Whether the content holds a call that was not read as one."""
        return holds_markup(self.content)

    @property
    def tries_to_call(self) -> bool:
        return bool(self.calls) or self.cut_call or self.has_markup

    def transcript(self) -> str:
        calls = [f"{call.name}({call.arguments})" for call in self.calls]
        cut = "[a call, cut by the token limit]" if self.cut_call else ""
        return "\n".join(filter(None, [self.error, self.content, *calls, cut]))


def holds_markup(text: str) -> bool:
    return _CALL_MARKUP.search(_QUOTED_MARKER.sub("", text)) is not None


_QUOTED_MARKER = re.compile(r"`[<[][^`\s{]*[]>]`")  # As in an answer about tool calls.
# An endpoint's format is unknown, so this knows how the families open a call.
_CALL_MARKUP = re.compile(
    r"""
    <[/|｜]?(?:\w+[:｜])?(?:tool|function)[_▁]?calls?(?:[_▁]\w+)*[|｜]?>
    | <(?:ifm\|)?tool_calls?[:>] | <TOOLCALL> | <function\ name=" | <\|content_invoke_tool
    | <\|(?:tools_prefix|START_ACTION)\|> | function\ call<\|role_sep\|>
    | <\|tool_call | <｜tool▁call | <function= | <start_function_call> | <\|python_tag\|>
    | \[TOOL_CALLS\] | \bto=functions\. | <｜DSML｜ | <\|open\|>(?:tools|call)
    | \A\s*(?:<\|python_start\|>)?\[[\w.]+\((?:\w+=|\)[],])
    | \A\s*\[?\s*\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"(?:arguments|parameters)"
    """,
    re.VERBOSE,
)
