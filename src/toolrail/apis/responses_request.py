"""A Responses request, read into a turn request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from toolrail.apis.functions import Declaration
from toolrail.apis.habits import TokenLimit, flat_tool, responses_choice
from toolrail.apis.offer import Offer
from toolrail.apis.parts import (
    Effort,
    JsonSchema,
    Typed,
    Unread,
    bad_field,
    refuse_fields,
    thinking_at,
)
from toolrail.apis.responses_input import InputReader
from toolrail.apis.responses_tools import Address, Catalog, read_choice
from toolrail.apis.wire import Json, Wire, unused_fields
from toolrail.chat.conversation import Conversation, Message, System
from toolrail.chat.errors import RequestError
from toolrail.chat.options import Options
from toolrail.chat.request import TurnRequest
from toolrail.constraint import JsonAnswer
from toolrail.schema.notes import Note

NO_LOGPROBS = "Chat Completions reports log-probabilities"
REFUSED_FIELDS = {
    "conversation": "Use previous_response_id",
    "prompt": "There are no stored prompts, so use instructions",
    "background": "Use stream for a long response",
    "moderation": "There is no moderation model",
    "top_logprobs": NO_LOGPROBS,
    "messages": "Use input",
    "response_format": "Use text.format",
    "structured_outputs": "Use text.format, a custom tool's grammar, or Chat Completions",
}


class TextFormat(Unread):
    type: Literal["text", "json_object", "json_schema"]


class TextOptions(Wire):
    format: TextFormat | None = None


class ReasoningOptions(Wire):
    effort: Effort = None


@dataclass(frozen=True, slots=True)
class Reading:
    """A turn request, and what its response has to know besides."""

    turn: TurnRequest
    addresses: Mapping[str, Address]
    notes: tuple[Note, ...]
    ignored: tuple[str, ...]


class ResponsesRequest(Wire):
    input: str | list[Json] | None = None
    previous_response_id: str | None = None
    model: str | None = None
    instructions: str | None = None
    tools: list[Annotated[Typed, BeforeValidator(flat_tool)]] | None = None
    tool_choice: Annotated[
        Literal["auto", "none", "required"] | Json | None, BeforeValidator(responses_choice)
    ] = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_output_tokens: TokenLimit | None = None
    cache_salt: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    stream: bool | None = None
    store: bool | None = None
    include: list[str] | None = None
    metadata: dict[str, str] | None = None
    toolrail: Options | None = None

    def items(self) -> list[Json]:
        given = self.input
        return [{"role": "user", "content": given}] if isinstance(given, str) else given or []

    def reading(self, earlier: Sequence[Json] = (), items: Sequence[Json] = ()) -> Reading:
        """A store supplies the `earlier` conversation, and `items` with references filled in."""
        refuse_fields(self, REFUSED_FIELDS)
        if self.previous_response_id and not earlier:
            raise bad_field("previous_response_id", "That conversation is not at hand.")
        if "message.output_text.logprobs" in (self.include or ()):
            raise RequestError(f"include can't ask for logprobs. {NO_LOGPROBS}.", param="include")
        options, catalog = self.toolrail or Options(), Catalog()
        messages: list[Message] = [System(self.instructions)] if self.instructions else []
        with unused_fields() as unused:
            tools = catalog.at_start(self.tools or (), "tools")
            reader = InputReader(catalog, Offer(tools, catalog.deferred))
            messages += reader.read(earlier, "previous_response_id")
            messages += reader.read(items or self.items())
            if len(messages) == bool(self.instructions):
                raise bad_field("input", "It holds no message, and refers to none that is stored.")
            choice, answer = read_choice(self.tool_choice), self._answer()
        effort = self.reasoning.effort if self.reasoning else None
        turn = TurnRequest(
            conversation=Conversation(tuple(messages), tuple(tools)),
            tool_choice=choice,
            parallel=self.parallel_tool_calls is not False,
            answer=answer,
            cache_salt=self.cache_salt or "",
            max_tokens=self.max_output_tokens,
            sampling=self.model_dump(include={"temperature", "top_p"}, exclude_none=True),
            thinking=thinking_at(effort, options.thinking, options.thinking_budget),
            options=options,
            deferral=catalog.deferral,
            program_tools=tuple(catalog.for_programs.values()),
        )
        asked = ["include"] if self.include else []
        ignored = (*self.unknown_paths(), *asked, *reader.ignored, *unused)
        return Reading(turn, catalog.addresses, (*catalog.notes, *reader.notes), ignored)

    def _answer(self) -> JsonAnswer | None:
        wanted = self.text.format if self.text else None
        if wanted is None:
            return None
        if wanted.type != "json_schema":
            wanted.read_as(Declaration, "text.format")
            return JsonAnswer({"type": "object"}) if wanted.type == "json_object" else None
        return wanted.read_as(JsonSchema, "text.format").answer()
