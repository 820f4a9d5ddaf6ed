"""A Responses request, read into a turn request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from toolrail.apis.functions import Declaration
from toolrail.apis.offer import Offer
from toolrail.apis.parts import Effort, JsonSchema, Typed, Unread, refuse_fields, thinking_at
from toolrail.apis.responses_input import STATELESS, InputReader
from toolrail.apis.responses_tools import Address, Catalog, read_choice
from toolrail.apis.wire import Json, Wire, unused_fields
from toolrail.chat.conversation import Conversation, Message, System, User
from toolrail.chat.errors import RequestError
from toolrail.chat.options import Options
from toolrail.chat.request import TurnRequest
from toolrail.constraint import JsonAnswer
from toolrail.schema.notes import Note

NO_LOGPROBS = "Chat Completions reports log-probabilities"
REFUSED_FIELDS = {
    "previous_response_id": STATELESS,
    "conversation": STATELESS,
    "prompt": STATELESS,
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
    effort: Effort | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """A turn request, and what its response has to know besides."""

    turn: TurnRequest
    addresses: Mapping[str, Address]
    notes: tuple[Note, ...]
    ignored: tuple[str, ...]


class ResponsesRequest(Wire):
    input: str | Annotated[list[Json], Field(min_length=1)]
    model: str | None = None
    instructions: str | None = None
    tools: list[Typed] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    parallel_tool_calls: bool | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    cache_salt: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    stream: bool | None = None
    store: bool | None = None
    include: list[str] | None = None
    metadata: dict[str, str] | None = None
    toolrail: Options | None = None

    def reading(self) -> Reading:
        refuse_fields(self, REFUSED_FIELDS)
        if "message.output_text.logprobs" in (self.include or ()):
            raise RequestError(f"include can't ask for logprobs. {NO_LOGPROBS}.", param="include")
        options, catalog = self.toolrail or Options(), Catalog()
        messages: list[Message] = [System(self.instructions)] if self.instructions else []
        with unused_fields() as unused:
            tools = catalog.at_start(self.tools or (), "tools")
            reader, given = InputReader(catalog, Offer(tools)), self.input
            messages += [User(given)] if isinstance(given, str) else reader.read(given)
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
        )
        asked = [name for name in ("store", "include") if getattr(self, name)]
        ignored = (*self.unknown_paths(), *asked, *reader.ignored, *unused)
        return Reading(turn, catalog.addresses, tuple(catalog.notes), ignored)

    def _answer(self) -> JsonAnswer | None:
        wanted = self.text.format if self.text else None
        if wanted is None:
            return None
        if wanted.type != "json_schema":
            wanted.read_as(Declaration, "text.format")
            return JsonAnswer({"type": "object"}) if wanted.type == "json_object" else None
        format = wanted.read_as(JsonSchema, "text.format")
        return JsonAnswer(format.schema_, bool(format.strict))
