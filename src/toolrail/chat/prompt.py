"""From a conversation to the tokens that a model reads."""

from __future__ import annotations

import functools
import inspect
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from toolrail.chat.controls import Encoder, readable
from toolrail.chat.conversation import Conversation
from toolrail.chat.errors import RequestError
from toolrail.chat.request import Thinking
from toolrail.chat.template import ASK, EFFORTS, Abilities, Json, Template, TemplateError
from toolrail.chat.transcript import Transcript
from toolrail.formats import Format, get_format
from toolrail.formats.detection import detect_format
from toolrail.pacing import pace
from toolrail.vocabulary import Vocabulary

TAIL_LENGTH = 256
# A tokenizer needs some 200 bytes for each character, so a text that is unlikely to fit is first
# measured in pieces.
PIECE_LENGTH = 2**16
CHARACTERS_A_TOKEN = 6
TOKENS_A_CUT = 64  # More than cutting a word or a control token can add.
REASONING_WORDS = re.compile("think|thought|reasoning|analysis", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: list[int]
    tail: str
    """Its last characters, which tell whether reasoning is open."""


class TooLong(RequestError):
    def __init__(self, tokens: int | str, context_length: int) -> None:
        message = (
            f"The prompt is too long: {tokens} tokens, "
            f"and the model's maximum context length is {context_length} tokens."
        )
        super().__init__(message, param="messages", code="context_length_exceeded")


class FarTooLong(TooLong):
    """Found before the whole prompt was measured."""

    def __init__(self, counted: int, rest: Iterator[int], context_length: int) -> None:
        super().__init__(f"over {context_length}", context_length)
        self._counted, self._rest = counted, rest

    def count_tokens(self) -> int:
        """The sum of its pieces, which is a token or two more for each."""
        return self._counted + sum(self._rest)


class Prompter:
    """Renders prompts for one model. Safe to share between threads."""

    def __init__(
        self,
        tokenizer: Any,
        vocabulary: Vocabulary,
        *,
        format: str | Format | None = None,
        encoder: Encoder | None = None,
        fallback_format: str | None = None,
    ) -> None:
        self._template = Template(tokenizer)
        self.encoder = encoder or Encoder(tokenizer.backend_tokenizer, vocabulary)
        self.format = get_format(format or self._detect_format(tokenizer, fallback_format))
        self._long_encodings = threading.Semaphore(2)
        self.knows_reasoning = bool(REASONING_WORDS.search(self._template.source))
        # A client's options are variables for the template, never arguments for the tokenizer.
        self._reserved = {
            *inspect.signature(tokenizer.apply_chat_template).parameters,
            *tokenizer.special_tokens_map,
            *("messages", "conversations"),
        }

    def _detect_format(self, tokenizer: Any, fallback: str | None) -> str | Format:
        """A template that writes calls in some unknown way would contradict any fallback."""
        try:
            return detect_format(
                self._template.source,
                added_tokens=list(tokenizer.get_added_vocab()),
                model_name=tokenizer.name_or_path,
                probe=self._template.probe_calls(),
                response_template=getattr(tokenizer, "response_template", None),
                end_token=tokenizer.eos_token or "",
            )
        except ValueError:
            if fallback is None or self._template.abilities.arguments:
                raise
            return fallback

    def prompt(
        self,
        conversation: Conversation,
        thinking: Thinking | None = None,
        options: Mapping[str, Any] | None = None,
        context_length: int | None = None,
    ) -> Prompt:
        """Raises `FarTooLong` for a prompt that is plainly over `context_length`."""
        if refused := sorted(self._reserved.intersection(options or ())):
            message = f"chat_template_kwargs can't set {', '.join(refused)}."
            raise RequestError(message, param="chat_template_kwargs")
        variables = self._thinking_variables(thinking or Thinking())
        text = self._render(conversation, variables | self.encoder.shield(dict(options or {})))
        if context_length and len(text) > max(PIECE_LENGTH, CHARACTERS_A_TOKEN * context_length):
            self._check_length(text, context_length)
        pace()
        with self._long_encodings if len(text) > PIECE_LENGTH else nullcontext():
            return Prompt(self.encoder.encode(text), readable(text)[-TAIL_LENGTH:])

    def _check_length(self, text: str, context_length: int) -> None:
        counts, counted = self._piece_counts(text), 0
        for pieces, count in enumerate(counts, 1):
            if (counted := counted + count) - pieces * TOKENS_A_CUT > context_length:
                raise FarTooLong(counted, counts, context_length)

    def _piece_counts(self, text: str) -> Iterator[int]:
        for start in range(0, len(text), PIECE_LENGTH):
            pace()
            yield len(self.encoder.encode(text[start : start + PIECE_LENGTH]))

    def _render(self, conversation: Conversation, variables: Json) -> str:
        errors = []
        for messages, tools in self._inputs(conversation):
            try:
                return self._template.render(messages, tools, variables)
            except TemplateError as error:
                errors.append(error)
        message = f"The model's chat template can't render this conversation: {errors[0]}"
        raise RequestError(message, param="messages")

    def _inputs(self, conversation: Conversation) -> Iterator[tuple[list[Json], list[Json]]]:
        """The template's input, then versions that ask less and less of it.

        Templates break on much that clients send: a tool without a description, a boolean schema,
        a history that starts with the assistant. None of that should lock a conversation.
        """
        able = self._template.abilities
        usual = Transcript(conversation, able, self.format, self.encoder.shield)
        yield usual.messages, usual.tools
        yield usual.messages, [_with_description(tool) for tool in usual.tools]
        strict = replace(able, late_system=False, repeated_roles=False, added_tools=False)
        for lesser in (
            replace(able, tools=False),
            strict,
            replace(strict, tools=False),
            Abilities(system=able.system),
        ):
            transcript = Transcript(conversation, lesser, self.format, self.encoder.shield)
            yield transcript.messages, transcript.tools

    def _thinking_variables(self, thinking: Thinking) -> Json:
        """The switch under each of the names that templates give it."""
        variables: Json = {}
        if thinking.enabled is not None:
            variables = {
                "enable_thinking": thinking.enabled,
                "thinking": thinking.enabled,
                "thinking_mode": "thinking" if thinking.enabled else "chat",
            }
        if effort := self._effort(thinking):
            variables["reasoning_effort"] = effort
        return variables

    def _effort(self, thinking: Thinking) -> str | None:
        """The nearest effort that the template takes."""
        efforts = self._efforts
        if thinking.enabled is False or not efforts:
            return None
        wanted = thinking.effort or ("high" if thinking.enabled and self._off_by_effort() else None)
        if wanted not in EFFORTS:
            return None
        return min(reversed(efforts), key=lambda e: abs(EFFORTS.index(e) - EFFORTS.index(wanted)))

    @functools.cached_property
    def _efforts(self) -> list[str]:
        """Without those that open the reasoning with a marker that the format lacks."""
        template, markers = self._template, self.format.reasoning or ("",)

        def ends_in_marker(**options: str) -> bool:
            tail = template.render([ASK], options=options).rstrip()
            return tail.endswith(tuple(marker.strip() for marker in markers))

        efforts = [effort for effort in template.efforts if effort != "none"]
        if not efforts or not ends_in_marker():
            return efforts
        return [effort for effort in efforts if ends_in_marker(reasoning_effort=effort)]

    def _off_by_effort(self) -> bool:
        """Whether the template's switch is an effort that defaults to none, as Mistral's is."""
        if "none" not in self._template.efforts or len(self._template.efforts) == len(EFFORTS):
            return False
        render = self._template.render
        return render([ASK]) == render([ASK], options={"reasoning_effort": "none"})


def _with_description(tool: Json) -> Json:
    function = tool["function"]
    return {**tool, "function": {"name": function["name"], "description": "", **function}}
