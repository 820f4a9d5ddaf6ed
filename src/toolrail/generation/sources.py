"""All that a turn's masks are made from, as data that can cross into another process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from toolrail.chat.conversation import AnyTool, Grammar, as_function
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import (
    ChoiceAnswer,
    Constraint,
    JsonAnswer,
    RegexAnswer,
    TurnReader,
    compile_turn,
)
from toolrail.constraint.caching import KeyOrder
from toolrail.constraint.syntax.turns import Choice
from toolrail.formats import Format
from toolrail.generation.grammar import Mask
from toolrail.generation.grammar_spans import PLACEHOLDER, GrammarSpanReader, GrammarSpans
from toolrail.runtimes.interface import RollbackMatcher
from toolrail.runtimes.sampler import allows
from toolrail.schema import Tool
from toolrail.vocabulary import Vocabulary

ANSWERS = {kind.__name__: kind for kind in (JsonAnswer, RegexAnswer, ChoiceAnswer, Grammar)}


@dataclass(frozen=True)
class TurnSource:
    format: Format
    tools: Sequence[Tool] = ()
    choice: Choice = "none"
    parallel: bool = True
    prompt: str = ""
    answer: AnyAnswer | None = None
    key_order: KeyOrder = "any"
    reasoning: bool = True
    grammars: Mapping[str, Grammar] = field(default_factory=dict)
    """By the name of the custom tool whose input each describes."""
    open_tools: Sequence[str] | None = None
    """For the open constraint, the tools that take any arguments."""
    any_name: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.tools or self.answer)

    def opened(self, tools: Sequence[AnyTool], *, any_name: bool) -> TurnSource:
        """The source of the open constraint. A custom tool still takes just its one string."""
        is_json = isinstance(self.answer, JsonAnswer)
        return replace(
            self,
            tools=[Tool(t.name) if isinstance(t, Tool) else as_function(t) for t in tools],
            answer=self.answer and (JsonAnswer({}) if is_json else RegexAnswer(r"[\s\S]*")),
            grammars={},
            open_tools=[tool.name for tool in tools if isinstance(tool, Tool)],
            any_name=any_name,
        )

    def compile(self, vocabulary: Vocabulary) -> Constraint:
        answer = self.answer
        return compile_turn(
            self.tools,
            vocabulary,
            self.format,
            choice=self.choice,
            parallel=self.parallel,
            prompt=self.prompt,
            answer=ChoiceAnswer((PLACEHOLDER,)) if isinstance(answer, Grammar) else answer,
            key_order=self.key_order,
            relax=True,
            reasoning=self.reasoning,
            open_tools=self.open_tools,
            any_name=self.any_name,
        )

    def spans(self, vocabulary: Vocabulary) -> GrammarSpans | None:
        grammars: dict[str | None, Grammar] = dict(self.grammars.items())
        if isinstance(self.answer, Grammar):
            grammars[None] = self.answer
        return GrammarSpans.compile(grammars, vocabulary, self.format) if grammars else None

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "format": asdict(self.format),
            "tools": [[tool.name, None, tool.parameters, tool.strict] for tool in self.tools],
            "answer": self.answer and [type(self.answer).__name__, asdict(self.answer)],
            "grammars": {name: asdict(grammar) for name, grammar in self.grammars.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> TurnSource:
        answer = data["answer"]
        typed = {
            "format": Format(**data["format"]),
            "tools": [Tool(*fields) for fields in data["tools"]],
            "answer": answer and ANSWERS[answer[0]](**answer[1]),
            "grammars": {name: Grammar(**fields) for name, fields in data["grammars"].items()},
        }
        return cls(**{**data, **typed})


def rebuild_matcher(
    data: Mapping[str, Any], vocabulary: Vocabulary, budget: int | None
) -> RollbackMatcher:
    """A matcher at the start of the turn that `TurnSource.as_json` described."""
    source = TurnSource.from_json(data)
    constraint = source.compile(vocabulary)
    if spans := source.spans(vocabulary):
        return _GrammarSpanMatcher(
            GrammarSpanReader(TurnReader(constraint), spans), constraint.new_mask()
        )
    return constraint.matcher(budget)


class _GrammarSpanMatcher:
    """Gives a `GrammarSpanReader` what drafts need: refusing a token, and taking tokens back."""

    MAX_ROLLBACK = 256  # Far more than any draft.

    def __init__(self, reader: GrammarSpanReader, mask: Mask) -> None:
        self._readers = [reader]
        self._mask = mask
        self._masked: GrammarSpanReader | None = None

    @property
    def finished(self) -> bool:
        return self._readers[-1].finished

    def fill_mask(self, mask: Mask) -> None:
        mask[:] = self._current_mask()

    def accept(self, token: int) -> bool:
        if not allows(self._current_mask(), token):
            return False
        (reader := self._readers[-1].job_matcher()).accept(token)
        self._readers = [*self._readers[-self.MAX_ROLLBACK :], reader]
        return True

    def fork(self) -> _GrammarSpanMatcher:
        return _GrammarSpanMatcher(self._readers[-1].job_matcher(), self._mask.copy())

    def rollback(self, n: int = 1) -> None:
        del self._readers[len(self._readers) - n :]

    def _current_mask(self) -> Mask:
        if self._masked is not self._readers[-1]:
            self._readers[-1].fill_mask(self._mask)
            self._masked = self._readers[-1]
        return self._mask
