"""A Messages request, read into a turn request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from toolrail.apis.habits import TokenLimit, messages_choice, messages_tool, own_thinking
from toolrail.apis.messages_content import Content, ContentReader, InputMessage
from toolrail.apis.messages_tools import Toolbox, ToolEntry
from toolrail.apis.parts import bad_field, refuse_fields
from toolrail.apis.wire import Json, Wire, unused_fields
from toolrail.chat.conversation import Assistant, Conversation
from toolrail.chat.errors import RequestError
from toolrail.chat.options import Options
from toolrail.chat.request import Thinking, ToolChoice, TurnRequest
from toolrail.constraint import JsonAnswer
from toolrail.schema.notes import Note

REFUSED_FIELDS = {
    "mcp_servers": "Connect to MCP servers in the client, and send their tools",
    "container": "There is no code execution",
    "response_format": "Use output_config.format",
    "structured_outputs": "Use output_config.format, or Chat Completions",
}


class Choice(Wire):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ThinkingOptions(Wire):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(default=None, ge=0)


class OutputFormat(Wire):
    type: Literal["json_schema"]
    schema_: Json = Field(alias="schema")


class OutputOptions(Wire):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: OutputFormat | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """A turn request, and what its response has to report besides."""

    turn: TurnRequest
    notes: tuple[Note, ...]
    ignored: tuple[str, ...]


class CountRequest(Wire):
    messages: list[InputMessage] = Field(min_length=1)
    model: str | None = None
    system: Content | None = None
    tools: list[Annotated[ToolEntry, BeforeValidator(messages_tool)]] | None = None
    tool_choice: Annotated[Choice | None, BeforeValidator(messages_choice)] = None
    thinking: Annotated[ThinkingOptions | None, BeforeValidator(own_thinking)] = None
    output_config: OutputOptions | None = None
    output_format: OutputFormat | None = None
    max_tokens: TokenLimit | None = None
    stop_sequences: list[str] | None = Field(None, max_length=64)
    cache_salt: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=0, lt=2**31)
    toolrail: Options | None = None

    def reading(self) -> Reading:
        self._refuse_unsupported()
        options, output = self.toolrail or Options(), self.output_config or OutputOptions()
        with unused_fields() as unused:
            toolbox = Toolbox(self.tools or ())
            reader = ContentReader(toolbox)
            messages = reader.read(self.system, self.messages)
        wanted = output.format or self.output_format
        turn = TurnRequest(
            conversation=Conversation(tuple(messages), tuple(toolbox.at_start)),
            tool_choice=_tool_choice(self.tool_choice),
            parallel=not (self.tool_choice and self.tool_choice.disable_parallel_tool_use),
            answer=JsonAnswer(wanted.schema_, strict=True) if wanted else None,
            cache_salt=self.cache_salt or "",
            max_tokens=self.max_tokens,
            stop=tuple(filter(None, self.stop_sequences or ())),
            sampling=self._sampling(),
            thinking=self._thinking(options, output.effort),
            options=options,
            deferral=toolbox.deferral,
            program_tools=tuple(toolbox.for_programs),
        )
        notes = (*toolbox.notes, *reader.attachments.notes)
        return Reading(turn, notes, (*self._ignored(), *reader.ignored, *unused))

    def _refuse_unsupported(self) -> None:
        refuse_fields(self, REFUSED_FIELDS)
        if (self.model_extra or {}).get("thread") not in (None, {"type": "create"}):
            # At this code, Anthropic's SDKs send the whole conversation by themselves.
            message = "This server stores no thread, so send the whole conversation."
            raise RequestError(message, param="thread", code="thread_not_found", status=404)

    def _ignored(self) -> list[str]:
        """The reader names a message's own fields, with its position."""
        return [path for path in self.unknown_paths() if not path.startswith("messages.")]

    def _sampling(self) -> Json:
        sampling = self.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        return sampling if self.top_k is None else {**sampling, "top_k": self.top_k or None}

    def _thinking(self, options: Options, effort: str | None) -> Thinking:
        """Off unless asked for: clients that don't ask expect text in the first block."""
        asked = self.thinking or ThinkingOptions(type="disabled")
        enabled = asked.type != "disabled" if options.thinking is None else options.thinking
        budget = asked.budget_tokens if options.thinking_budget is None else options.thinking_budget
        return Thinking(enabled, effort if enabled else None, budget)


class MessagesRequest(CountRequest):
    max_tokens: TokenLimit
    stream: bool | None = None

    def reading(self) -> Reading:
        reading = super().reading()
        match reading.turn.conversation.messages:
            case (*_, Assistant(text, calls=())) if text:
                raise RequestError(
                    "A last message from the assistant can't be continued. End with a user "
                    "message; output_config.format or tool_choice can fix the reply's form.",
                    param="messages",
                )
        return reading


def _tool_choice(choice: Choice | None) -> ToolChoice:
    if choice is None or choice.type == "auto":
        return ToolChoice()
    if choice.type != "tool":
        return ToolChoice("none" if choice.type == "none" else "required")
    if choice.name is None:
        raise bad_field("tool_choice.name")
    return ToolChoice("required", (choice.name,))
