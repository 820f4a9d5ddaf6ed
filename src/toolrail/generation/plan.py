"""What is settled before a turn's first token: the prompt, the sampling and the mode."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from toolrail.chat.conversation import (
    AnyTool,
    Conversation,
    CustomTool,
    ToolChange,
    as_function,
)
from toolrail.chat.errors import RequestError
from toolrail.chat.history import without_failed_calls
from toolrail.chat.options import OnBudget
from toolrail.chat.prompt import FarTooLong, Prompt, Prompter, TooLong
from toolrail.chat.request import TurnRequest
from toolrail.constraint.compiling import tool_graphs
from toolrail.generation.grammar_spans import GrammarSpans, placeholder_tool
from toolrail.generation.modes.canvas import (
    Canvas,
    NoAutomatonError,
    check_request,
    grammar_refusal,
)
from toolrail.generation.modes.free import free_mode
from toolrail.generation.modes.grammar import grammar_mode
from toolrail.generation.modes.masked import compile_source, masked_mode
from toolrail.generation.modes.mode import Mode, TurnSetting
from toolrail.generation.sources import TurnSource
from toolrail.generation.tool_admission import admit_tools, is_too_deep
from toolrail.runtimes.interface import Sampling
from toolrail.schema import Tool
from toolrail.schema.notes import Note
from toolrail.vocabulary import Vocabulary

StrictLevel = Literal["off", "auto", "function", "parameter"]

ANY_OBJECT = {"type": "object", "additionalProperties": True}


@dataclass(frozen=True, slots=True)
class Plan:
    prompt: Sequence[int]
    sampling: Sampling
    mode: Mode
    thinking_budget: int | None
    notes: tuple[Note, ...]
    compile_seconds: float
    watched: TurnSetting | None
    """What the open constraint is made from, if the turn has names or values to refuse."""
    cache_salt: str


@dataclass(frozen=True, slots=True)
class Planner:
    """Plans turns for one model. Its methods block, so they belong on a thread."""

    prompter: Prompter
    vocabulary: Vocabulary
    context_length: int
    on_budget: OnBudget = "length"
    strict_level: StrictLevel = "parameter"
    canvas: Canvas | None = None
    """For a runtime that fills one."""
    sampling_defaults: Mapping[str, Any] = field(default_factory=dict)
    """The model's own, for the fields that a request leaves out."""

    def prompt(self, request: TurnRequest, hidden: frozenset[str] = frozenset()) -> Prompt:
        conversation = request.conversation
        if request.options.clean_history:
            conversation = without_failed_calls(conversation)
        if request.tool_choice.mode == "none":
            conversation = _with_tools(conversation, lambda name: False)
        elif hidden := hidden.union(_too_deep(conversation)):
            conversation = _with_tools(conversation, lambda name: name not in hidden)
        try:
            return self.prompter.prompt(
                conversation, request.thinking, request.template_options, self.context_length
            )
        except RecursionError:
            raise RequestError("An old call's arguments nest too deeply.") from None

    def count_tokens(self, request: TurnRequest) -> int:
        try:
            return len(self.prompt(request).tokens)
        except FarTooLong as prompt:
            return prompt.count_tokens()

    def plan(self, request: TurnRequest) -> Plan:
        try:
            return self._plan(request, self._admit)
        except NoAutomatonError:  # One awkward tool may be the cause, and mustn't fail the others.
            return self._plan(request, partial(self._admit, builds=True))

    def _plan(self, request: TurnRequest, admit: Callable[[TurnRequest, AnyTool], None]) -> Plan:
        tools = request.callable_tools()
        sampling = self._sampling(request)
        prompt = self.prompt(request)
        self._room(prompt)  # An overlong request is refused before its tools are compiled.
        started = time.perf_counter()
        masked = self._is_masked(request, tools)
        tools, left_out = admit_tools(request, partial(admit, request)) if masked else (tools, [])
        # A model that is shown a tool it can't call would be steered into calling another.
        if hidden := frozenset(note.tool for note in left_out if note.tool):
            prompt = self.prompt(request, hidden)
        limits = (self._room(prompt), request.max_tokens, self.canvas.size if self.canvas else 0)
        closes = (request.options.on_budget or self.on_budget) == "close"
        source = self._source(request, tools, prompt)
        max_tokens = min(filter(None, limits))
        setting = TurnSetting(request, tools, source, self.vocabulary, max_tokens, closes)
        mode = self._masked_mode(setting) if masked else free_mode(setting)
        notes = (*left_out, *mode.notes, *self._request_notes(request))
        thinking = 0 if request.thinking.enabled is False else request.thinking.budget
        watched = setting if masked and (tools or request.answer) else None
        seconds = time.perf_counter() - started
        return Plan(
            prompt.tokens, sampling, mode, thinking, notes, seconds, watched, request.cache_salt
        )

    def _masked_mode(self, setting: TurnSetting) -> Mode:
        constraint = compile_source(setting)
        if self.canvas:
            return self.canvas.mode(setting, constraint)
        if spans := setting.source.spans(self.vocabulary):
            return grammar_mode(setting, constraint, spans)
        return masked_mode(setting, constraint)

    def _request_notes(self, request: TurnRequest) -> list[Note]:
        """Where the request's own fields have less effect than they say."""
        notes = self.canvas.notes(request) if self.canvas else []
        if request.stop and request.answer:
            how = "stop strings don't cut a constrained answer"
            notes.append(Note(None, "", "stop", how, "interpreted"))
        return notes

    def _sampling(self, request: TurnRequest) -> Sampling:
        defaults = self.sampling_defaults
        if self.canvas or request.options.sampler not in ("mask", "gcd"):
            # These refuse cut-offs and penalties, and the samplers refuse temperature 0 too.
            temperature = defaults.get("temperature", 1.0)
            defaults = {"temperature": temperature} if temperature or self.canvas else {}
        sampling = Sampling(**{**defaults, **request.sampling})
        if (token := max(sampling.logit_bias, default=0)) >= len(self.vocabulary):
            message = f"logit_bias names token {token}, but the model has {len(self.vocabulary)}."
            raise RequestError(message, param="logit_bias")
        if self.canvas:
            check_request(request, sampling)
        return sampling

    def _room(self, prompt: Prompt) -> int:
        if len(prompt.tokens) >= self.context_length:
            raise TooLong(len(prompt.tokens), self.context_length)
        return self.context_length - len(prompt.tokens)

    def _is_masked(self, request: TurnRequest, tools: Sequence[AnyTool]) -> bool:
        if request.answer or self.strict_level in ("function", "parameter"):
            return True
        if self.strict_level == "off":
            return False
        limits_calls = request.tool_choice.mode != "auto" or (bool(tools) and not request.parallel)
        return limits_calls or any(map(_is_strict, tools))

    def _admit(self, request: TurnRequest, tool: AnyTool, *, builds: bool = False) -> None:
        """Compile one tool, which the turn's constraint then finds in the cache."""
        format, enforced = self.prompter.format, self._as_enforced(tool)
        tool_graphs([enforced], format, request.options.key_order, True, needs_one=True)
        if isinstance(tool, CustomTool) and tool.grammar:
            if self.canvas:
                raise grammar_refusal("tools")
            GrammarSpans.compile({tool.name: tool.grammar}, self.vocabulary, format)
        if self.canvas:
            alone = TurnSource(
                format, [enforced], "required", False, key_order=request.options.key_order
            )
            self.canvas.admit(replace(alone, reasoning=False), self.vocabulary, builds=builds)

    def _source(self, request: TurnRequest, tools: Sequence[AnyTool], prompt: Prompt) -> TurnSource:
        return TurnSource(
            self.prompter.format,
            [self._as_enforced(tool) for tool in tools],
            choice=request.tool_choice.mode if tools else "none",
            parallel=request.parallel,
            prompt=prompt.tail,
            answer=request.answer,
            key_order=request.options.key_order,
            reasoning=self._may_reason(request),
            grammars={t.name: t.grammar for t in tools if isinstance(t, CustomTool) and t.grammar},
        )

    def _may_reason(self, request: TurnRequest) -> bool:
        """A model that never learnt to reason would use reasoning to escape a forced turn."""
        if request.thinking.enabled is not None:
            return request.thinking.enabled
        forced = request.tool_choice.mode == "required" or request.answer is not None
        return self.prompter.knows_reasoning or not forced

    def _as_enforced(self, tool: AnyTool) -> Tool:
        if isinstance(tool, CustomTool):
            return placeholder_tool(tool) if tool.grammar else as_function(tool)
        if tool.strict or self.strict_level == "parameter":
            return tool
        return replace(tool, parameters=ANY_OBJECT)


def _too_deep(conversation: Conversation) -> list[str]:
    return [name for name, tool in conversation.offered_tools().items() if is_too_deep(tool)]


def _is_strict(tool: AnyTool) -> bool:
    return tool.strict if isinstance(tool, Tool) else tool.grammar is not None


def _with_tools(conversation: Conversation, keep: Callable[[str], bool]) -> Conversation:
    def kept(tools: Sequence[AnyTool]) -> tuple[AnyTool, ...]:
        return tuple(tool for tool in tools if keep(tool.name))

    messages = tuple(
        ToolChange(kept(m.added), tuple(filter(keep, m.removed)))
        if isinstance(m, ToolChange)
        else m
        for m in conversation.messages
    )
    return Conversation(messages, kept(conversation.tools))
