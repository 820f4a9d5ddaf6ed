"""A Chat Completions request, read into turn requests."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PrivateAttr

from toolrail import exact_json
from toolrail.apis.attachments import Attachments
from toolrail.apis.chat_messages import ChatMessage, RequestTool, read_messages, read_tool
from toolrail.apis.habits import TokenLimit, chat_choice, chat_tool, own_thinking
from toolrail.apis.offer import is_direct
from toolrail.apis.parts import Effort, JsonSchema, bad_field, refuse_fields, thinking_at
from toolrail.apis.wire import Json, Wire, read
from toolrail.chat.conversation import Conversation, Grammar
from toolrail.chat.errors import RequestError
from toolrail.chat.options import Options
from toolrail.chat.request import AnyAnswer, Deferral, Thinking, ToolChoice, TurnRequest
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer
from toolrail.schema.notes import Note

REFUSED_FIELDS = {
    "audio": "Only text is supported",
    "web_search_options": "There are no hosted tools",
    "moderation": "There is no moderation model",
    "functions": "Use tools",
    "function_call": "Use tool_choice",
    "grammar": "Use structured_outputs.grammar",
    "json_schema": "Use response_format",
    **{
        f"guided_{kind}": f"Use structured_outputs.{kind}"
        for kind in ("json", "regex", "choice", "grammar")
    },
}
SAMPLING_FIELDS = {
    "temperature",
    "top_p",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "seed",
}


class Name(Wire):
    name: str


class NamedTool(Wire):
    type: Literal["function", "custom"]
    function: Name | None = None
    custom: Name | None = None


class AllowedTools(Wire):
    mode: Literal["auto", "required"]
    tools: list[NamedTool]


class ResponseFormat(Wire):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema_: Json | None = Field(None, alias="schema")


class StructuredOutputs(Wire):
    json_: Json | str | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = Field(None, min_length=1)
    grammar: str | None = None


class StreamOptions(Wire):
    include_usage: bool | None = None


class ThinkingSwitch(Wire):
    type: Literal["enabled", "adaptive", "auto", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)
    effort: Effort = None


class ChatRequest(Wire):
    messages: list[ChatMessage] = Field(min_length=1)
    model: str | None = None
    tools: list[Annotated[RequestTool, BeforeValidator(chat_tool)]] | None = None
    tool_choice: Annotated[str | Json | None, BeforeValidator(chat_choice)] = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    stop: str | Annotated[list[str], Field(max_length=64)] | None = None
    n: int | None = Field(None, ge=1, le=128)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    cache_salt: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    reasoning_effort: Effort = None
    thinking: Annotated[ThinkingSwitch | None, BeforeValidator(own_thinking)] = None
    chat_template_kwargs: Json | None = None
    modalities: list[Literal["text"]] | None = None
    toolrail: Options | None = None
    _notes: list[Note] = PrivateAttr(default_factory=list)

    def notes(self) -> tuple[Note, ...]:
        """What reading it into turn requests has shown."""
        return tuple(self._notes)

    def ignored_fields(self) -> list[str]:
        # A result's name only repeats its call's.
        named = any(m.role != "tool" and "name" in m.unknown_fields() for m in self.messages)
        return [path for path in self.unknown_paths() if named or path != "messages.name"]

    def turn_requests(self) -> list[TurnRequest]:
        """One request for each of the `n` choices."""
        first = self._turn_request()
        if self.seed is None:
            return [first] * (self.n or 1)
        seeds = [(self.seed + i) % 2**63 for i in range(self.n or 1)]
        return [replace(first, sampling={**first.sampling, "seed": seed}) for seed in seeds]

    def _turn_request(self) -> TurnRequest:
        refuse_fields(self, REFUSED_FIELDS, lambda value: value not in (None, []))
        options = self.toolrail or Options()
        pairs = [(read_tool(each, f"tools.{i}"), each) for i, each in enumerate(self.tools or ())]
        direct = [(tool, entry) for tool, entry in pairs if is_direct(entry.allowed_callers)]
        deferred = (tool.name for tool, entry in direct if entry.defer_loading)
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        attachments = Attachments("messages", [message.role for message in self.messages])
        self._notes = attachments.notes
        messages = read_messages(self.messages, attachments)
        conversation = Conversation(messages, tuple(tool for tool, _ in direct))
        return TurnRequest(
            conversation=conversation,
            deferral=Deferral.unreported(deferred, conversation),
            program_tools=tuple(t for t, entry in pairs if not is_direct(entry.allowed_callers)),
            tool_choice=_tool_choice(self.tool_choice),
            parallel=self.parallel_tool_calls is not False,
            answer=self._answer(),
            cache_salt=self.cache_salt or "",
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=tuple(filter(None, stop)),
            sampling=self._sampling(),
            thinking=self._thinking(options),
            template_options=self.chat_template_kwargs or {},
            options=options,
        )

    def _answer(self) -> AnyAnswer | None:
        answers = [*_format_answer(self.response_format), *_structured(self.structured_outputs)]
        if len(answers) > 1:
            message = "Give only one constraint among response_format and structured_outputs."
            raise RequestError(message, param="structured_outputs")
        return answers[0] if answers else None

    def _sampling(self) -> Json:
        sampling = self.model_dump(include=SAMPLING_FIELDS, exclude_none=True)
        if self.top_k is not None:  # Even when off, as it overrides a server's default.
            sampling["top_k"] = self.top_k if self.top_k > 0 else None
        if self.logit_bias:
            if not all(key.isdecimal() and len(key) < 10 for key in self.logit_bias):
                raise RequestError("The keys of logit_bias must be token ids.", param="logit_bias")
            sampling["logit_bias"] = {int(key): bias for key, bias in self.logit_bias.items()}
        if self.logprobs:
            sampling["top_logprobs"] = self.top_logprobs or 0
        elif self.top_logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", param="top_logprobs")
        return sampling

    def _thinking(self, options: Options) -> Thinking:
        enabled, budget, effort = options.thinking, options.thinking_budget, self.reasoning_effort
        if self.thinking:
            effort = effort or self.thinking.effort
            enabled = self.thinking.type != "disabled" if enabled is None else enabled
            budget = self.thinking.budget_tokens if budget is None else budget
        return thinking_at(effort, enabled, budget)


def read_chat(body: Json) -> tuple[ChatRequest, list[TurnRequest]]:
    request = read(ChatRequest, body)
    return request, request.turn_requests()


def _tool_choice(choice: str | Json | None) -> ToolChoice:
    match choice:
        case None | "auto" | "none" | "required":
            return ToolChoice(choice or "auto")
        case dict() if choice.get("type") == "allowed_tools":
            allowed = read(AllowedTools, choice.get("allowed_tools"), "tool_choice.allowed_tools")
            return ToolChoice(allowed.mode, tuple(_tool_name(tool) for tool in allowed.tools))
        case dict():
            return ToolChoice("required", (_tool_name(read(NamedTool, choice, "tool_choice")),))
    message = f"tool_choice must be 'auto', 'none', 'required' or an object, not {choice!r}."
    raise RequestError(message, param="tool_choice")


def _tool_name(tool: NamedTool) -> str:
    named = tool.function if tool.type == "function" else tool.custom
    if named is None:
        raise RequestError(f"tool_choice needs {tool.type}.name.", param="tool_choice")
    return named.name


def _format_answer(wanted: ResponseFormat | None) -> list[AnyAnswer]:
    if wanted is None:
        return []
    # Some servers take the schema beside `json_object`, so clients send it there.
    schema = wanted.json_schema.schema_ if wanted.json_schema else wanted.schema_
    place = "response_format.json_schema"
    if wanted.type == "json_schema" and wanted.json_schema is None:
        raise bad_field(place)
    if wanted.type != "text":
        unnamed = JsonAnswer({"type": "object"} if schema is None else schema)
        return [wanted.json_schema.answer() if wanted.json_schema else unnamed]
    if schema is not None:
        raise RequestError("A response_format of type 'text' takes no schema.", param=place)
    return []


def _structured(wanted: StructuredOutputs | None) -> list[AnyAnswer]:
    if wanted is None:
        return []
    answers: list[AnyAnswer] = []
    if wanted.json_ is not None:
        answers.append(JsonAnswer(_schema(wanted.json_)))
    if wanted.json_object:
        answers.append(JsonAnswer({"type": "object"}))
    if wanted.regex is not None:
        answers.append(RegexAnswer(wanted.regex))
    if wanted.choice is not None:
        answers.append(ChoiceAnswer(tuple(dict.fromkeys(wanted.choice))))
    if wanted.grammar is not None:
        answers.append(Grammar("lark", wanted.grammar))
    if not answers or any((wanted.model_extra or {}).values()):
        message = "structured_outputs takes one of json, json_object, regex, choice and grammar."
        raise RequestError(message, param="structured_outputs")
    return answers


def _schema(schema: Json | str) -> Any:
    try:
        return exact_json.loads_verbatim(schema) if isinstance(schema, str) else schema
    except (ValueError, RecursionError) as error:
        place = "structured_outputs.json"
        raise RequestError(f"{place} is not valid JSON: {error}.", param=place) from None
