"""What a client asks of one turn."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolrail.chat.conversation import AnyTool, Conversation, Grammar
from toolrail.chat.errors import RequestError
from toolrail.chat.options import Options
from toolrail.chat.rules import Rule
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer

AnyAnswer = JsonAnswer | RegexAnswer | ChoiceAnswer | Grammar
REDRAW_TEMPERATURES = (0.7, 0.9, 1.1, 1.3, 1.5)


@dataclass(frozen=True, slots=True)
class ToolChoice:
    """A named tool is `required` with one name; `names=None` allows every offered tool."""

    mode: Literal["auto", "required", "none"] = "auto"
    names: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Deferral:
    """Which of a conversation's `tools` stay out of the prompt until the server finds them."""

    names: frozenset[str]
    search_name: str
    by_pattern: bool = False
    is_reported: bool = False
    """Whether the client asked for the search, and so is sent each one."""

    @classmethod
    def unreported(cls, names: Iterable[str], conversation: Conversation) -> Deferral | None:
        if not (deferred := frozenset(names)):
            return None
        return cls(deferred, unused_search_name(conversation.offered_tools().keys() | deferred))

    @property
    def key(self) -> str:
        return "pattern" if self.by_pattern else "query"


def unused_search_name(taken: Container[str]) -> str:
    name = "tool_search"
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True, slots=True)
class Thinking:
    """None leaves each setting to the model's template."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """How the turn loop wants this attempt to differ from a first one."""

    kept: Sequence[Any] = ()
    """The start of an earlier attempt's `steps`, to go on from."""
    redraws: int = 0
    """How often the same context has been drawn from in vain."""
    masked: bool = False
    """Whether masks overrule the model. Otherwise it may finish a call that they refuse."""

    @property
    def least_temperature(self) -> float:
        """It rises with each redraw, so that even a greedy request can come out otherwise."""
        return REDRAW_TEMPERATURES[min(self.redraws, len(REDRAW_TEMPERATURES)) - 1]


@dataclass(frozen=True, slots=True)
class TurnRequest:
    conversation: Conversation
    tool_choice: ToolChoice = ToolChoice()
    parallel: bool = True
    answer: AnyAnswer | None = None
    """What the visible text must be, if the turn makes no call."""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `runtimes.interface.Sampling` that the client set."""
    thinking: Thinking = Thinking()
    template_options: Mapping[str, Any] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    attempt: Attempt = Attempt()
    streamed: bool = False
    """Whether events reach the client as they come, and so can't be taken back."""
    cache_salt: str = ""
    """Only requests with the same salt share a prefix cache."""
    rules: Sequence[Rule] = ()
    """The operator's. Those in `options` add to them."""
    deferral: Deferral | None = None
    """As the client marked its tools. `deferred_tools` applies `defer_tools` too."""
    program_tools: tuple[AnyTool, ...] = ()
    """Those that only a program may call. The model isn't offered them."""

    @property
    def all_rules(self) -> list[Rule]:
        return [*self.rules, *self.options.rules]

    def streams_eagerly(self, tool: str) -> bool:
        """Whether a call goes out as it is written. One that a rule covers must wait."""
        is_eager = self.streamed and self.options.stream_calls == "eager"
        return is_eager and not any(rule.covers(tool) for rule in self.all_rules)

    def deferred_tools(self) -> Deferral | None:
        tools, most, marked = self.conversation.tools, self.options.defer_tools, self.deferral
        if most is None or len(tools) <= most or (marked and marked.names):
            return marked
        names = frozenset(tool.name for tool in tools)
        if marked:
            return replace(marked, names=names)
        return Deferral.unreported(names, self.conversation)

    def callable_tools(self) -> list[AnyTool]:
        """The offered tools that `tool_choice` allows; refuses a choice that can't be met."""
        offered = self.conversation.offered_tools()
        names = offered if self.tool_choice.names is None else self.tool_choice.names
        for name in names:
            if name not in offered:
                message = f"tool_choice names {name!r}, which is not among the tools."
                raise RequestError(message, param="tool_choice")
        if self.tool_choice.mode == "required" and not names:
            message = "tool_choice requires a call, but there are no tools to call."
            raise RequestError(message, param="tool_choice")
        if self.tool_choice.mode == "none":
            return []
        return [offered[name] for name in dict.fromkeys(names)]
