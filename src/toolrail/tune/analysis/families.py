"""Removing duplicates, and gathering the cases that must stay on one side of the split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from toolrail.chat.conversation import Assistant, User
from toolrail.chat.history import Round, in_rounds
from toolrail.evals.replies import Reply
from toolrail.tune.analysis.cases import Case, call_key, digest
from toolrail.tune.analysis.similarity import Neighbours, without_boilerplate, words
from toolrail.tune.analysis.sorting import Sorted
from toolrail.tune.analysis.traffic import reply_of

TELLING_WORDS = 12
"""A shorter question and answer, such as thanks, are in many unrelated conversations."""


class _Unions:
    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            self._parents[number] = self._parents[parent]
            number = parent
        return number

    def join(self, first: int, second: int) -> None:
        self._parents[self.root(first)] = self.root(second)


def families(cases: Sequence[Sorted], similarity: float) -> list[list[Sorted]]:
    """The cases less their duplicates. A family is a conversation's turns, and look-alikes."""
    # Of duplicates the first stays, so those that teach most come first.
    cases = sorted(cases, key=lambda c: (not c.labelled, not _has_reference(c), not c.pair))
    unions = _Unions(len(cases))
    seen: dict[str, int] = {}
    for number, each in enumerate(cases):
        for link in _links(each.case):
            unions.join(number, seen.setdefault(link, number))

    _join_similar([_opening(each.case) for each in cases], similarity, unions)
    kinds = [_kind(each) for each in cases]
    kept = _join_similar([_dialogue(each.case) for each in cases], similarity, unions, kinds)
    found: dict[int, list[Sorted]] = {}
    for number in kept:
        found.setdefault(unions.root(number), []).append(cases[number])
    return list(found.values())


def _join_similar(
    texts: Sequence[str], similarity: float, unions: _Unions, kinds: Sequence[str] = ()
) -> list[int]:
    """Returns the texts that are not similar to an earlier one of their kind."""
    neighbours, kept = Neighbours(without_boilerplate(texts), similarity), []
    seen: dict[str, int] = {}
    for number, text in enumerate(texts):
        if not kinds and seen.setdefault(text, number) != number:
            unions.join(number, seen[text])
            continue
        for other in neighbours.candidates(number):
            twin = bool(kinds) and kinds[other] == kinds[number]
            matters = twin or unions.root(number) != unions.root(other)
            if matters and neighbours.similar(number, other):
                unions.join(number, other)
                if twin:
                    break
        else:
            neighbours.add(number)
            kept.append(number)
    return kept


def _has_reference(each: Sorted) -> bool:
    return bool(each.item and each.item.reference)


def _kind(each: Sorted) -> str:
    """Similar prompts are duplicates only if they ask for the same, with the same tools."""
    request, item = each.case.request, each.item
    calls = item.reference.calls if item and item.reference else ()
    wanted = [part.model_dump() for part in (*calls, *(item.checks if item else ()))]
    tools = sorted(each.case.turn.conversation.offered_tools())
    return digest([each.stratum, bool(item), wanted, tools, len(request["messages"])])


def _opening(case: Case) -> str:
    start = takewhile(lambda m: not isinstance(m, Assistant), case.turn.conversation.messages)
    return "\n".join(m.text for m in start if isinstance(m, User)) or _dialogue(case)


def _dialogue(case: Case) -> str:
    """Without the system prompt, which is the same for much of the traffic, unless that is all."""
    messages = case.request["messages"]
    said = [m for m in messages if m["role"] != "system"] or messages
    return "\n".join(m["content"] or "" for m in said)


def _links(case: Case) -> Iterator[str]:
    """Each question with its answer. These join turns whose start a client has dropped."""
    entries = in_rounds(case.turn.conversation.messages)
    answered: list[tuple[object, Reply]] = [
        (asked, reply_of([answer.turn]))
        for asked, answer in pairwise(entries)
        if isinstance(answer, Round)
    ]
    answered += [(entries[-1], each.reply) for each in case.exchanges]
    for asked, reply in answered:
        if isinstance(asked, User):
            text = " ".join([asked.text, reply.content, *map(call_key, reply.calls)])
            if len(said := words(text)) >= TELLING_WORDS:
                yield digest(said)
