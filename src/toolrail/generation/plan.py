"""What is settled before a turn's first token: the prompt, the constraint, the checks."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from toolrail.chat.conversation import (
    AnyTool,
    Conversation,
    CustomTool,
    ToolChange,
    as_function,
)
from toolrail.chat.errors import RequestError
from toolrail.chat.history import without_failed_calls
from toolrail.chat.prompt import Prompt, Prompter
from toolrail.chat.request import OnBudget, PressureLimit, TurnRequest
from toolrail.constraint import Constraint, JsonAnswer, TurnReader, compile_turn
from toolrail.constraint.compiling import tool_graphs
from toolrail.errors import SchemaError
from toolrail.generation.canvas import Canvas, NoAutomatonError, check_request, grammar_refusal
from toolrail.generation.grammar_spans import GrammarSpanReader, GrammarSpans, placeholder_tool
from toolrail.generation.readers import FreeReader, MaskedReader, Reader
from toolrail.generation.sources import TurnSource
from toolrail.generation.tool_admission import admit_tools, is_too_deep
from toolrail.runtimes.interface import Recipe, Sampling
from toolrail.sampling.automaton_position import AutomatonPosition
from toolrail.schema import Tool
from toolrail.schema.notes import Note
from toolrail.schema.validation import Validator
from toolrail.vocabulary import Vocabulary

StrictLevel = Literal["off", "auto", "function", "parameter"]
Check = Callable[[str], str | None]
"""From a call's arguments or an answer to what is wrong with it, if anything."""

ANY_OBJECT = {"type": "object", "additionalProperties": True}


@dataclass(frozen=True, slots=True)
class Plan:
    prompt: Sequence[int]
    max_tokens: int
    end_tokens: frozenset[int]
    sampling: Sampling
    new_reader: Callable[[], Reader]
    checks: Mapping[str | None, Check]
    """For the tools, and for the answer under None, that masks alone don't make valid."""
    thinking_budget: int | None
    notes: tuple[Note, ...]
    compile_seconds: float
    recipe: Recipe | None = None
    pressure_limit: PressureLimit | None = None
    automaton_position: AutomatonPosition | None = None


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

    def prompt(self, request: TurnRequest, hidden: frozenset[str] = frozenset()) -> Prompt:
        conversation = request.conversation
        if request.clean_history:
            conversation = without_failed_calls(conversation)
        if request.tool_choice.mode == "none":
            conversation = _with_tools(conversation, lambda name: False)
        elif hidden := hidden.union(_too_deep(conversation)):
            conversation = _with_tools(conversation, lambda name: name not in hidden)
        try:
            return self.prompter.prompt(conversation, request.thinking, request.template_options)
        except RecursionError:
            raise RequestError("An old call's arguments nest too deeply.") from None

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
        source = self._source(request, tools, prompt)
        constraint = self._compile(source) if masked else self._plain(prompt)
        spans = source.spans(self.vocabulary) if masked else None
        automaton_position = (
            self.canvas.automaton_position(source, constraint) if self.canvas and masked else None
        )
        checks = _checks(request, tools, constraint.notes)
        compile_seconds = time.perf_counter() - started
        # A model that is shown a tool it can't call would be steered into calling another.
        if hidden := frozenset(note.tool for note in left_out if note.tool):
            prompt = self.prompt(request, hidden)
        max_tokens = min(self._room(prompt), request.max_tokens or self.context_length)
        closes = (request.on_budget or self.on_budget) == "close"
        if self.canvas:
            max_tokens = min(max_tokens, self.canvas.size)
        if self.canvas and automaton_position:
            closes = self.canvas.closes(request, constraint.min_tokens, max_tokens, asked=closes)
            automaton_position = replace(automaton_position, closes=closes)
        is_closed = closes and masked and not spans
        budget = _budget(constraint, request, max_tokens) if is_closed else None
        end_tokens = frozenset(constraint.end_tokens)

        def new_reader() -> Reader:
            if spans:
                return GrammarSpanReader(TurnReader(constraint), spans)
            if masked:
                return MaskedReader(constraint, budget)
            functions, format = [as_function(tool) for tool in tools], self.prompter.format
            plain = TurnReader(constraint)
            return FreeReader(plain, functions, format, self.vocabulary, prompt.tail, end_tokens)

        notes = (
            *left_out,
            *constraint.notes,
            *(self.canvas.notes(request, automaton_position) if self.canvas else ()),
            *_request_notes(request, masked, closes and budget is None),
        )
        thinking = 0 if request.thinking.enabled is False else request.thinking.budget
        return Plan(
            prompt=prompt.tokens,
            max_tokens=max_tokens,
            end_tokens=end_tokens,
            sampling=sampling,
            new_reader=new_reader,
            checks=checks,
            thinking_budget=thinking,
            notes=notes,
            compile_seconds=compile_seconds,
            recipe=Recipe(source, budget) if masked else None,
            pressure_limit=request.pressure_limit,
            automaton_position=automaton_position,
        )

    def _sampling(self, request: TurnRequest) -> Sampling:
        sampling = Sampling(**request.sampling)
        if (token := max(sampling.logit_bias, default=0)) >= len(self.vocabulary):
            message = f"logit_bias names token {token}, but the model has {len(self.vocabulary)}."
            raise RequestError(message, param="logit_bias")
        if self.canvas:
            check_request(request, sampling)
        return sampling

    def _room(self, prompt: Prompt) -> int:
        if len(prompt.tokens) >= self.context_length:
            message = (
                f"The prompt is too long: {len(prompt.tokens)} tokens, "
                f"and the model's maximum context length is {self.context_length} tokens."
            )
            raise RequestError(message, param="messages", code="context_length_exceeded")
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
        tool_graphs([enforced], format, request.key_order, True, needs_one=True)
        if isinstance(tool, CustomTool) and tool.grammar:
            if self.canvas:
                raise grammar_refusal("tools")
            GrammarSpans.compile({tool.name: tool.grammar}, self.vocabulary, format)
        if self.canvas:
            alone = TurnSource(format, [enforced], "required", False, key_order=request.key_order)
            self.canvas.admit(replace(alone, reasoning=False), self.vocabulary, builds=builds)

    def _source(self, request: TurnRequest, tools: Sequence[AnyTool], prompt: Prompt) -> TurnSource:
        return TurnSource(
            self.prompter.format,
            [self._as_enforced(tool) for tool in tools],
            choice=request.tool_choice.mode if tools else "none",
            parallel=request.parallel,
            prompt=prompt.tail,
            answer=request.answer,
            key_order=request.key_order,
            reasoning=self._may_reason(request),
            grammars={t.name: t.grammar for t in tools if isinstance(t, CustomTool) and t.grammar},
        )

    def _compile(self, source: TurnSource) -> Constraint:
        try:
            return source.compile(self.vocabulary)
        except SchemaError as error:
            if error.tool is None and source.answer:
                message = f"The answer's format can't be used: {error}"
                is_json = isinstance(source.answer, JsonAnswer)
                param = "response_format" if is_json else "structured_outputs"
                raise RequestError(message, param=param, code="invalid_schema") from None
            raise

    def _may_reason(self, request: TurnRequest) -> bool:
        """A model that never learnt to reason would use reasoning to escape a forced turn."""
        if request.thinking.enabled is not None:
            return request.thinking.enabled
        forced = request.tool_choice.mode == "required" or request.answer is not None
        return self.prompter.knows_reasoning or not forced

    def _plain(self, prompt: Prompt) -> Constraint:
        format = self.prompter.format
        return compile_turn([], self.vocabulary, format, choice="none", prompt=prompt.tail)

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


def _checks(
    request: TurnRequest, tools: Sequence[AnyTool], notes: Sequence[Note]
) -> dict[str | None, Check]:
    unenforced = {note.tool for note in notes if note.kind == "unenforced"}
    checks: dict[str | None, Check] = {
        tool.name: Validator(tool.parameters, tool=tool.name).error
        for tool in tools
        if isinstance(tool, Tool) and tool.name in unenforced
    }
    if isinstance(request.answer, JsonAnswer) and None in unenforced:
        checks[None] = Validator(request.answer.schema).error
    return checks


def _budget(constraint: Constraint, request: TurnRequest, max_tokens: int) -> int:
    if max_tokens < constraint.min_tokens:
        cause = "max_tokens" if max_tokens == request.max_tokens else "The prompt"
        message = (
            f"{cause} leaves {max_tokens} tokens, but on_budget is 'close' and the shortest "
            f"valid turn needs {constraint.min_tokens}."
        )
        raise RequestError(message, param="max_tokens", code="budget_too_small")
    return max_tokens


def _request_notes(request: TurnRequest, masked: bool, cannot_close: bool) -> list[Note]:
    """Where the request's own fields have less effect than they say."""
    notes = []
    if request.stop and request.answer:
        how = "stop strings don't cut a constrained answer"
        notes.append(Note(None, "", "stop", how, "interpreted"))
    if cannot_close:
        how = "a turn under a grammar, or without masks, is cut at the limit and not closed"
        notes.append(Note(None, "", "on_budget", how, "unenforced"))
    choice = request.tool_choice
    if not masked and (choice.mode == "required" or choice.names or not request.parallel):
        how = "this server's tool strict level leaves the turn unconstrained"
        notes.append(Note(None, "", "tool_choice", how, "unenforced"))
    return notes
