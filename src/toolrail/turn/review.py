"""What is wrong with a call or an answer, as data. The loop and the verifier share it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from toolrail import exact_json
from toolrail.chat.conflicts import Conflict, Outcome
from toolrail.chat.conversation import INPUT_KEY, AnyTool, Grammar, ToolCall, as_function
from toolrail.chat.errors import RequestError
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import ChoiceAnswer, JsonAnswer, RegexAnswer
from toolrail.generation.grammar import grammar_error
from toolrail.generation.tool_admission import nests_over
from toolrail.schema import Built, Tool, build_shape
from toolrail.schema.patterns import PatternError, pattern_matches
from toolrail.schema.patterns.caching import cached
from toolrail.schema.unlisted_keys import unlisted_keys
from toolrail.schema.validation import Validator
from toolrail.schema.violations import NOT_JSON, UNKNOWN_KEY, Violation, shortened, shown

UNKNOWN_TOOL = "tools"
MALFORMED = "markup"
MAX_DEPTH = 200


@dataclass(frozen=True, slots=True)
class Problem:
    call: ToolCall | None
    """None stands for the answer, or for the turn as a whole."""
    violation: Violation
    meant_key: str | None = None
    """For an unknown key, the missing one that it stands for."""
    meant_value: Any = None
    """The same value, spelled so that it passes."""

    @property
    def name(self) -> str:
        path = shortened(".".join(map(str, self.violation.path)))
        return path or ("its input" if self.call else "the answer")

    def as_conflict(self, outcome: Outcome) -> Conflict:
        found, tool = self.violation, self.call.name if self.call else None
        return Conflict(tool, found.pointer, found.value, f"{found.keyword}: {found.rule}", outcome)

    def __str__(self) -> str:
        found, call = self.violation, self.call
        if found.keyword == MALFORMED:
            return found.rule
        if call and found.keyword == UNKNOWN_TOOL:
            return f"the name {shortened(call.name)} {found.rule}"
        states_value = found.keyword not in (NOT_JSON, "required", UNKNOWN_KEY)
        given = f", and {shown(found.value)} was given" if states_value else ""
        return f"{self.name} {found.rule}{given}"


def call_violations(
    call: ToolCall, tools: Mapping[str, AnyTool], *, closed: bool = True
) -> list[Violation]:
    """With `closed`, an object that lists its keys takes no others, just as under masks."""
    if (tool := tools.get(call.name)) is None:
        return [Violation((), UNKNOWN_TOOL, "is not among the tools", call.name, tuple(tools))]
    if isinstance(tool, Tool) or not call.custom:
        return _checker(as_function(tool).parameters, tool.name).violations(call.arguments, closed)
    return _text_violations(call.arguments, tool.grammar, INPUT_KEY) if tool.grammar else []


def answer_violations(text: str, answer: AnyAnswer) -> list[Violation]:
    if isinstance(answer, JsonAnswer):
        return _checker(answer.schema, None).violations(text, closed=False)
    return _text_violations(text, answer)


def holds_answer(text: str, answer: AnyAnswer) -> bool:
    """Whether an option, or a match of the answer's pattern, stands amid other words."""
    if isinstance(answer, ChoiceAnswer):
        options = "|".join(map(re.escape, answer.options))
        return re.search(rf"(?<!\w)(?:{options})(?!\w)", text, re.IGNORECASE) is not None
    if not isinstance(answer, RegexAnswer):
        return False
    # A match that runs on, as in `1.5` or `A-1-2`, is another value and not the answer.
    amid = RegexAnswer(rf"(?:[\s\S]*[\s\"'*(])?(?:{answer.pattern})[.,;!\"'*)]*(?:\s[\s\S]*)?")
    return not _text_violations(text, amid)


def _text_violations(
    text: str, wanted: ChoiceAnswer | RegexAnswer | Grammar, *path: str
) -> list[Violation]:
    if isinstance(wanted, ChoiceAnswer):
        rule = f"must be one of {shown(wanted.options)}"
        return (
            [] if text in wanted.options else [Violation(path, "enum", rule, text, wanted.options)]
        )
    if isinstance(wanted, Grammar):
        cause = grammar_error(wanted, text)
        return (
            [Violation(path, "grammar", f"must follow its grammar ({cause})", text)]
            if cause
            else []
        )
    rule = f"must match {shortened(wanted.pattern)}"
    try:
        if pattern_matches(f"^(?:{wanted.pattern})$", text):
            return []
    except PatternError as error:
        rule += f", which can't be checked ({error})"
    return [Violation(path, "pattern", rule, text, wanted.pattern)]


class _Checker:
    def __init__(self, schema_text: str, tool: str | None) -> None:
        self._schema_text, self._tool = schema_text, tool
        self._validator = Validator(exact_json.loads_verbatim(schema_text), tool=tool)

    def violations(self, text: str, closed: bool) -> list[Violation]:
        found = self._validator.violations(text)
        if any(each.keyword == NOT_JSON for each in found):
            return found
        if nests_over(value := exact_json.loads(text), MAX_DEPTH):
            return [Violation((), NOT_JSON, f"nests over {MAX_DEPTH} deep", text)]
        try:
            json.dumps(json.loads(text), ensure_ascii=False, allow_nan=bool(found)).encode()
        except ValueError:
            rule = "holds half of a surrogate pair, or a number too large for a double"
            return [Violation((), NOT_JSON, rule, text)]
        if not closed:
            return found
        known = {each.path for each in found if each.keyword == UNKNOWN_KEY}
        unlisted = unlisted_keys(_built(self._schema_text, self._tool).shape, value)
        return found + [each for each in unlisted if each.path not in known]


@cached
def _built(schema_text: str, tool: str | None) -> Built:
    return build_shape(exact_json.loads_verbatim(schema_text), tool=tool, relax=True)


_cached_checker = lru_cache(maxsize=4096)(_Checker)


def _checker(schema: object, tool: str | None) -> _Checker:
    try:
        return _cached_checker(exact_json.dumps(schema), tool)
    except RecursionError:
        raise RequestError("A schema nests too deeply.") from None
