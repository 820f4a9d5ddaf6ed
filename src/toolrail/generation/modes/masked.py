"""The usual mode: a matcher masks each token, and its marks are the parse."""

from __future__ import annotations

from toolrail.chat.errors import RequestError
from toolrail.constraint import Constraint, JsonAnswer, Matcher, TurnReader
from toolrail.constraint.events import Event
from toolrail.errors import SchemaError
from toolrail.generation.modes.mode import Mode, TurnSetting
from toolrail.runtimes.interface import Recipe


class MaskedReader(TurnReader):
    def finish(self) -> list[Event]:
        return []  # What a matcher holds back is half a character, or half a marker.

    def job_matcher(self) -> Matcher:
        return self.matcher.fork()


def masked_mode(setting: TurnSetting, constraint: Constraint) -> Mode:
    budget = _budget(setting, constraint) if setting.closes else None
    notes = tuple(constraint.notes)
    return Mode(
        lambda: MaskedReader(constraint, budget),
        setting.max_tokens,
        frozenset(constraint.end_tokens),
        notes,
        unchecked=frozenset(note.tool for note in notes if note.kind == "unenforced"),
        recipe=Recipe(setting.source, budget),
    )


def compile_source(setting: TurnSetting) -> Constraint:
    answer = setting.source.answer
    try:
        return setting.source.compile(setting.vocabulary)
    except SchemaError as error:
        if error.tool is None and answer:
            message = f"The answer's format can't be used: {error}"
            param = "response_format" if isinstance(answer, JsonAnswer) else "structured_outputs"
            raise RequestError(message, param=param, code="invalid_schema") from None
        raise


def _budget(setting: TurnSetting, constraint: Constraint) -> int:
    if (max_tokens := setting.max_tokens) < constraint.min_tokens:
        cause = "max_tokens" if max_tokens == setting.request.max_tokens else "The prompt"
        message = (
            f"{cause} leaves {max_tokens} tokens, but on_budget is 'close' and the shortest "
            f"valid turn needs {constraint.min_tokens}."
        )
        raise RequestError(message, param="max_tokens", code="budget_too_small")
    return max_tokens
