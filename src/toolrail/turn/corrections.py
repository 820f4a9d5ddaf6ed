"""Whether a second attempt corrects the first, or asks for something else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolrail import exact_json
from toolrail.chat.conversation import INPUT_KEY, AnyTool, Assistant, ToolCall, as_function
from toolrail.chat.request import AnyAnswer
from toolrail.constraint import JsonAnswer
from toolrail.schema.validation import identity
from toolrail.schema.violations import UNKNOWN_KEY, Path, Violation
from toolrail.turn.provenance import Provenance
from toolrail.turn.review import UNKNOWN_TOOL, Problem
from toolrail.turn.spelling import has_same_words, is_respelled, words_of


def was_asked_for(violation: Violation, sources: Provenance, *, strict: bool = False) -> bool:
    """Whether giving up what the model wrote here could lose something that the client wanted."""
    if violation.keyword == UNKNOWN_KEY:
        # No message spells out a switch such as `dry_run: true`, and yet it may be all-important.
        is_switch = isinstance(violation.value, bool)
        is_named = violation.value is not None and sources.has(
            " ".join(words_of(str(violation.path[-1])))
        )
        return sources.has(violation.value) or (not strict and (is_switch or is_named))
    if violation.keyword == "grammar" and len(violation.value.split()) > 1:
        return False  # A query or a patch is the model's own work, though it quotes the client.
    return violation.keyword == UNKNOWN_TOOL or sources.has(violation.value)


def corrected(
    first: Assistant,
    problems: Sequence[Problem],
    second: Assistant,
    *,
    tools: Mapping[str, AnyTool],
    answer: AnyAnswer | None,
    sources: Provenance,
) -> Assistant | None:
    """The first attempt with each refused part from the second, if the second has them all."""

    def comparison(call: ToolCall | None) -> _Comparison:
        own = [problem for problem in problems if problem.call == call]
        renames = {p.violation.path: p.meant_key for p in own if p.meant_key}
        return _Comparison([problem.violation for problem in own], renames, sources)

    if not first.calls:
        if second.calls:
            return None
        read = exact_json.loads if isinstance(answer, JsonAnswer) else str
        is_kept = comparison(None).keeps(read(first.text), read(second.text))
        return replace(first, text=second.text) if is_kept else None

    def corrects(new: ToolCall, old: ToolCall) -> bool:
        if old.name not in tools:
            return as_function(tools[new.name]).read_only
        return new.name == old.name and comparison(old).keeps(_arguments(old), _arguments(new))

    refused = {problem.call for problem in problems}
    # The model may repeat the calls that passed, and those correct nothing.
    passed = [(call.name, _arguments(call)) for call in first.calls if call not in refused]
    offered = [call for call in second.calls if (call.name, _arguments(call)) not in passed]
    calls = []
    for call in first.calls:
        if call in refused:
            if (new := next((new for new in offered if corrects(new, call)), None)) is None:
                return None
            offered.remove(new)
            call = replace(new, id=call.id)
        calls.append(call)
    return replace(first, calls=tuple(calls))


def _arguments(call: ToolCall) -> Any:
    return {INPUT_KEY: call.arguments} if call.custom else exact_json.loads(call.arguments)


@dataclass(frozen=True, slots=True)
class _Comparison:
    violations: Sequence[Violation]
    renames: Mapping[Path, str]
    sources: Provenance

    def keeps(self, old: Any, new: Any, path: Path = ()) -> bool:
        """Whether `new` still says all that the client asked for in `old`."""
        if identity(old) == identity(new):
            return True
        if isinstance(old, dict) and isinstance(new, dict):
            return self._keeps_members(old, new, path)
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            pairs = enumerate(zip(old, new, strict=True))
            return all(self.keeps(*pair, (*path, index)) for index, pair in pairs)
        patterns = (each.limit for each in self._at(path) if each.keyword == "pattern")
        return is_respelled(old, new, next(patterns, "")) or not self._matters(old, path)

    def _keeps_members(self, old: dict[str, Any], new: dict[str, Any], path: Path) -> bool:
        names = {key: self._new_name(key, new, path) for key in old}
        for key in new.keys() - names.values():
            # A required value that the model left out is the user's to give, not its to invent.
            if self._at((*path, key)) and not self._may_be_given(new[key]):
                return False
        return all(
            self.keeps(value, new[name], (*path, key))
            if (name := names[key]) in new
            else not self._matters(value, (*path, key))
            for key, value in old.items()
        )

    def _new_name(self, key: str, new: dict[str, Any], path: Path) -> str:
        alike = (name for name in new if key not in new and has_same_words(key, name))
        return self.renames.get((*path, key)) or next(alike, key)

    def _matters(self, value: Any, path: Path) -> bool:
        if refused := self._at(path):
            return any(was_asked_for(violation, self.sources) for violation in refused)
        return self._may_be_given(value)

    def _may_be_given(self, value: Any) -> bool:
        return isinstance(value, bool) or self.sources.has(value)

    def _at(self, path: Path) -> list[Violation]:
        return [violation for violation in self.violations if violation.path == path]
